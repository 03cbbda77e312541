"""`plan`: what a call would run, and why."""

from collections.abc import Callable, Sequence
from typing import Any

from . import calls, grouped
from .dispatch import Call
from .executable import Executable
from .launch import Launch
from .policy import Policy
from .ragged import ListProduct


class Plan:
    """What a product of some arrays would do. Print it to see why, and call it to do that."""

    def __init__(
        self, planned: Executable | ListProduct, launches: Sequence[Launch], workspace: int
    ) -> None:
        self._launches, self._workspace = launches, workspace
        self.problem, self.device = planned.problem, planned.device
        self.policy: Policy = planned.choice.policy
        self.k_batch: int = planned.choice.k_batch
        self.reason: str = planned.choice.reason

    def __call__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        """Multiplies arrays of the planned shapes and types, with the planned policy if it can.

        `args` and `group_sizes` may be given anew.
        """
        raise NotImplementedError

    def __repr__(self) -> str:
        launches = "; ".join(
            f"{x.groups} groups of {x.kernel.threads}, {x.kernel.lds_bytes} bytes of LDS"
            for x in self._launches[:2]
        )
        more = f"; {len(self._launches) - 2} more" if len(self._launches) > 2 else ""
        return (
            f"problem:  {self.problem.simplified()}\n"
            f"device:   {self.device.name}\n"
            f"policy:   {self.policy!r}\n"
            f"k_batch:  {self.k_batch} ({self._workspace} bytes of workspace)\n"
            f"launches: {launches or 'none'}{more}\n"
            f"reason:   {self.reason}"
        )


def _renewed(keywords: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if fixed := given.keys() - ({"args", "group_sizes"} & keywords.keys()):
        raise TypeError(f"a plan's call takes no keyword argument {fixed.pop()!r}")
    return keywords | given


def is_list(a: Any) -> bool:
    return isinstance(a, list | tuple) and len(a) > 0 and getattr(a[0], "ndim", 0) == 2


def finder(b: Any, keywords: dict[str, Any]) -> tuple[Callable[..., Call], dict[str, Any]]:
    """The `find_` function for a product of arrays, and all of its keywords."""
    if keywords.get("group_sizes") is not None:
        return grouped.find_row_groups, calls.with_defaults(grouped.grouped_matmul, keywords)
    if calls.is_packed(b):
        return calls.find_flatmm, calls.with_defaults(calls.flatmm, keywords)
    return calls.find_matmul, calls.with_defaults(calls.matmul, keywords)


class _ArrayPlan(Plan):
    def __init__(self, a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> None:
        self._find, self._keywords = finder(b, keywords)
        planned, arrays, *_ = self._find(a, b, out, **self._keywords)
        self._planned, self._operands = planned, self._described(arrays, b)
        super().__init__(planned, planned.program.launches, planned.program.workspace_bytes)

    @staticmethod
    def _described(arrays: list[Any], b: Any) -> tuple[Any, ...]:
        operands = (arrays[0], *(calls.packed_operands(b) if calls.is_packed(b) else arrays[1:2]))
        return tuple((tuple(x.shape), x.dtype) for x in operands)

    def __call__(self, a: Any, b: Any, out: Any = None, **keywords: Any) -> Any:
        keywords = _renewed(self._keywords, keywords) if keywords else self._keywords
        call = self._find(a, b, out, **keywords)
        if call[0] is not self._planned:
            if (operands := self._described(call[1], b)) != self._operands:
                raise ValueError(f"the plan is for operands {self._operands}, not {operands}")
            if (call[0].choice.policy, call[0].choice.k_batch) != (self.policy, self.k_batch):
                pinned = {"policy": self.policy, "k_batch": self.k_batch}
                held = self._find(a, b, out, **{x: pinned.get(x, keywords[x]) for x in keywords})
                # Hopper's policies need aligned rows, which other arrays may not have.
                call = held if held[0].is_possible else call
        return Executable.run(*call)


class _ListPlan(Plan):
    """It holds the arrays of its last call, and runs on those again if it is given none."""

    def __init__(self, a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> None:
        self._keywords = calls.with_defaults(grouped.grouped_matmul, keywords)
        del self._keywords["group_sizes"]
        tensors, _, self._request = grouped.list_arguments(a, b, out, **self._keywords)
        self._planned = ListProduct(a, b, out, tensors, self._request)
        super().__init__(self._planned, self._planned.launches, self._planned.workspace_bytes)

    def __call__(self, a: Any = None, b: Any = None, out: Any = None, **keywords: Any) -> Any:
        planned, again = self._planned, a is None and b is None and out is None
        if again:
            a, b, out = planned.arrays[:3]
        self._keywords = keywords = _renewed(self._keywords, keywords)
        tensors, scalars, request = grouped.list_arguments(a, b, out, **keywords)
        stale = request != self._request or not planned.is_pinned
        if stale or not planned.is_for(a, b, out, *tensors):
            pinned = request._replace(policy=self.policy, k_batch=self.k_batch)
            planned = ListProduct(a, b, out, tensors, pinned)
            if planned.products != self._planned.products:
                raise ValueError("the plan is for lists of other sizes")
            self._planned, self._request = planned, request
        if again and not planned.is_pinned:
            planned.pin()
        return planned.run(scalars)


def plan(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Plan:
    """Plans a product without compiling or running anything.

    It is `flatmm` if `b` is packed, `grouped_matmul` for lists of matrices or with `group_sizes`,
    and else `matmul`.
    """
    return (_ListPlan if is_list(a) else _ArrayPlan)(a, b, out, keywords)
