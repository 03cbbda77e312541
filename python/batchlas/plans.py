"""`plan`: what a call would run, and why."""

from typing import Any

from . import calls
from .executable import Executable
from .policy import Policy
from .weights import PackedWeights


def is_packed(b: Any) -> bool:
    return isinstance(b[0] if isinstance(b, tuple | list) and b else b, PackedWeights)


def _shapes_and_types(*operands: Any) -> tuple[Any, ...]:
    return tuple((tuple(x.shape), x.dtype) for x in operands)


class Plan:
    """What a product of some arrays would do. Print it to see why, and call it to do that."""

    def __init__(self, a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> None:
        packed = is_packed(b)
        self._find: Any = calls.find_flatmm if packed else calls.find_matmul
        defaults = (calls.flatmm if packed else calls.matmul).__kwdefaults__ or {}
        if unknown := keywords.keys() - defaults.keys():
            raise TypeError(f"plan() got an unexpected keyword argument {unknown.pop()!r}")
        self._keywords = defaults | keywords
        planned, arrays, *_ = self._find(a, b, out, **self._keywords)
        self._planned, self._operands = planned, self._described(arrays, b)
        self.problem, self.device = planned.problem, planned.device
        self.policy: Policy = planned.choice.policy
        self.k_batch: int = planned.choice.k_batch
        self.reason: str = planned.choice.reason

    @staticmethod
    def _described(arrays: list[Any], b: Any) -> tuple[Any, ...]:
        return _shapes_and_types(
            arrays[0], *(calls.packed_operands(b) if is_packed(b) else arrays[1:2])
        )

    def __call__(self, a: Any, b: Any, out: Any = None, *, args: Any = None) -> Any:
        """Multiplies arrays of the planned shapes and types, with the planned policy."""
        keywords = self._keywords if args is None else self._keywords | {"args": args}
        call = self._find(a, b, out, **keywords)
        if call[0] is not self._planned:
            if (operands := self._described(call[1], b)) != self._operands:
                raise ValueError(f"the plan is for operands {self._operands}, not {operands}")
            if (call[0].choice.policy, call[0].choice.k_batch) != (self.policy, self.k_batch):
                call = self._find(
                    a, b, out, **keywords | {"policy": self.policy, "k_batch": self.k_batch}
                )
        return Executable.run(*call)

    def __repr__(self) -> str:
        program = self._planned.program
        launches = "; ".join(
            f"{x.groups} groups of {x.kernel.threads}, {x.kernel.lds_bytes} bytes of LDS"
            for x in program.launches[:2]
        )
        more = f"; {len(program.launches) - 2} more" if len(program.launches) > 2 else ""
        return (
            f"problem:  {self.problem.simplified()}\n"
            f"device:   {self.device.name}\n"
            f"policy:   {self.policy!r}\n"
            f"k_batch:  {self.k_batch} ({program.workspace_bytes} bytes of workspace)\n"
            f"launches: {launches or 'none'}{more}\n"
            f"reason:   {self.reason}"
        )


def plan(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Plan:
    """Plans `matmul`, or `flatmm` if `b` is packed, without compiling or running anything."""
    return Plan(a, b, out, keywords)
