"""The public calls. Each remembers its plan, so a warm call only looks it up and launches."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from . import arrays
from .arrays import LIBRARIES
from .executable import Executable, Request
from .policy import Policy
from .semantics import GemmOptions, MatmulOptions, frozen_axes

REMEMBERED_PLANS = 4096
_plans: dict[Hashable, Executable] = {}
_remembering = threading.Lock()


def _find(a: Any, b: Any, out: Any, kind: type, options: tuple[Any, ...], *how: Any) -> Any:
    """The plan for a call, then the arguments to run it with."""
    library = LIBRARIES.get(type(a))
    if (
        library is None
        or LIBRARIES.get(type(b)) is not library
        or (out is not None and LIBRARIES.get(type(out)) is not library)
    ):
        library, a, b = arrays.adopt(a, b, out)
    inspect = library.inspect
    (at_a, a_key), (at_b, b_key) = inspect(a), inspect(b)
    at_out, out_key = (0, None) if out is None else inspect(out)
    key: Any = (library, a_key, b_key, out_key, options, how)
    try:
        found = _plans[key]
    except (KeyError, TypeError):  # planning names the keyword that cannot be hashed
        found = None
    if found is None:
        found = Executable(library, a, b, out, Request(kind(*options), *how))
        with _remembering:
            if len(_plans) >= REMEMBERED_PLANS:
                del _plans[next(iter(_plans))]
            _plans[key] = found
    return found, (a, b, out, at_a, at_b, at_out)


def _single(out: tuple[Any, ...]) -> Any:
    if len(out) != 1:
        raise ValueError(f"a tuple for out must hold one array, not {len(out)}")
    return out[0]


def matmul(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str | None = "K",
    axes: Sequence[Any] | None = None,
    k_batch: int | None = None,
    precision: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """The matrix product of two arrays, as `numpy.matmul` defines it.

    The operands are dpnp, NumPy, PyTorch or CuPy arrays, and the result is of their kind and on
    their device. `out`, `dtype`, `casting`, `order` and `axes` are NumPy's. `k_batch` is the number
    of split-K slices, `precision="tf32"` allows TF32 instructions, and `policy` forces a kernel.
    """
    if type(out) is tuple:
        out = _single(out)
    options = (dtype, casting, order, None if axes is None else frozen_axes(axes))
    found, arguments = _find(a, b, out, MatmulOptions, options, k_batch, precision, policy)
    return found(*arguments, ())


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    trans_a: str = "N",
    trans_b: str = "N",
    dtype: Any = None,
    k_batch: int | None = None,
    precision: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """Sets `c` to `alpha * op(a) @ op(b) + beta * c`, and returns it.

    `trans_a` and `trans_b` are "N", "T" (transpose) or "C" (conjugate transpose). With a `beta` of
    0, `c` is not read and may be None. `dtype` is the type to store. The rest is as for `matmul`.
    """
    alpha, beta = _number(alpha, "alpha"), _number(beta, "beta")
    beta_type = None if beta == 0 else type(beta)
    alpha_type = None if beta_type is None and type(alpha) is int and alpha == 1 else type(alpha)
    options = (dtype, trans_a, trans_b, alpha_type, beta_type)
    found, arguments = _find(a, b, c, GemmOptions, options, k_batch, precision, policy)
    return found(*arguments, (alpha, beta) if alpha_type else ())


def _number(x: Any, name: str) -> Any:
    if isinstance(x, (int, float, complex, np.generic)):
        return x
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return x[()]
    raise TypeError(f"{name} must be a Python or NumPy number, not {type(x).__name__}")


_MATMUL_DEFAULTS: dict[str, Any] = matmul.__kwdefaults__ or {}


class Plan:
    """What `matmul` would do with some arrays. Print it to see why, and call it to do that."""

    def __init__(self, a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> None:
        bound = _MATMUL_DEFAULTS | keywords
        if unknown := keywords.keys() - _MATMUL_DEFAULTS.keys():
            raise TypeError(f"plan() got an unexpected keyword argument {unknown.pop()!r}")
        axes = None if bound["axes"] is None else frozen_axes(bound["axes"])
        self._options = (bound["dtype"], bound["casting"], bound["order"], axes)
        self._how = (bound["k_batch"], bound["precision"], bound["policy"])
        planned, (a, b, *_) = _find(a, b, out, MatmulOptions, self._options, *self._how)
        self._planned, self._operands = planned, _shapes_and_types(a, b)
        self.problem, self.device = planned.problem, planned.device
        self.policy: Policy = planned.choice.policy
        self.k_batch: int = planned.choice.k_batch
        self.reason: str = planned.choice.reason

    def __call__(self, a: Any, b: Any, out: Any = None) -> Any:
        """Multiplies arrays of the planned shapes and types, with the planned policy."""
        found, arguments = _find(a, b, out, MatmulOptions, self._options, *self._how)
        if found is not self._planned:
            if (operands := _shapes_and_types(*arguments[:2])) != self._operands:
                raise ValueError(f"the plan is for operands {self._operands}, not {operands}")
            if (found.choice.policy, found.choice.k_batch) != (self.policy, self.k_batch):
                how = (self.k_batch, self._how[1], self.policy)
                found, arguments = _find(a, b, out, MatmulOptions, self._options, *how)
        return found(*arguments, ())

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


def _shapes_and_types(a: Any, b: Any) -> tuple[Any, ...]:
    return (tuple(a.shape), a.dtype), (tuple(b.shape), b.dtype)


def plan(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Plan:
    """Plans `matmul(a, b, out, **keywords)` without compiling or running anything."""
    return Plan(a, b, out, keywords)
