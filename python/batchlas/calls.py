"""The public products. Each `find_` function takes its call's arguments, and runs nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dispatch import Call, find
from .executable import Executable
from .policy import PackedPolicy, Policy
from .semantics import FlatmmOptions, GemmOptions, MatmulOptions
from .shapes import frozen_axes
from .tracing import Tape, Trace
from .weights import PackedWeights

type Function = Callable[..., Any]


def with_defaults(call: Function, keywords: dict[str, Any]) -> dict[str, Any]:
    defaults = call.__kwdefaults__ or {}
    if unknown := keywords.keys() - defaults.keys():
        raise TypeError(f"{call.__name__}() takes no keyword argument {unknown.pop()!r}")
    return defaults | keywords


def _single(out: tuple[Any, ...]) -> Any:
    if len(out) != 1:
        raise ValueError(f"a tuple for out must hold one array, not {len(out)}")
    return out[0]


def traced(
    epilogue: Function | None, sums: int, args: Sequence[Any]
) -> tuple[Tape | None, Sequence[Any], Sequence[Any]]:
    """The tape, and the arrays and scalars that it reads."""
    if epilogue is not None:
        trace = Trace(epilogue, sums, args)
        return trace.tape, trace.tensors, trace.scalars
    if sums > 1:
        raise ValueError("two weight matrices need an epilogue that combines their products")
    if not isinstance(args, tuple | list) or args:
        raise ValueError("args are for an epilogue, and there is none")
    return None, (), ()


def find_matmul(
    a: Any,
    b: Any,
    out: Any,
    dtype: Any,
    casting: Any,
    order: Any,
    axes: Any,
    epilogue: Any,
    args: Any,
    k_batch: Any,
    precision: Any,
    policy: Any,
) -> Call:
    if type(out) is tuple:
        out = _single(out)
    tape, tensors, scalars = traced(epilogue, 1, args)
    options = (dtype, casting, order, None if axes is None else frozen_axes(axes), tape)
    return find(a, b, out, tensors, scalars, MatmulOptions, options, (k_batch, precision, policy))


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
    epilogue: Function | None = None,
    args: Sequence[Any] = (),
    k_batch: int | None = None,
    precision: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """The matrix product of two arrays, as `numpy.matmul` defines it.

    The operands are dpnp, NumPy, PyTorch or CuPy arrays, and the result is of their kind and on
    their device. `out`, `dtype`, `casting`, `order` and `axes` are NumPy's. With an `epilogue`, the
    kernel stores `epilogue(sums, *args)` instead, and `dtype` is the type to store. `k_batch` is
    the number of split-K slices, `precision="tf32"` allows TF32 instructions, and `policy` forces a
    kernel.
    """
    return Executable.run(
        *find_matmul(
            a, b, out, dtype, casting, order, axes, epilogue, args, k_batch, precision, policy
        )
    )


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
    scalars, how = (alpha, beta) if alpha_type else (), (k_batch, precision, policy)
    return Executable.run(*find(a, b, c, (), scalars, GemmOptions, options, how))


def _number(x: Any, name: str) -> Any:
    if isinstance(x, (int, float, complex, np.generic)):
        return x
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return x[()]
    raise TypeError(f"{name} must be a Python or NumPy number, not {type(x).__name__}")


def is_packed(b: Any) -> bool:
    return isinstance(b[0] if isinstance(b, tuple | list) and b else b, PackedWeights)


def packed_operands(w: Any) -> tuple[PackedWeights, ...]:
    """One matrix, or two that are alike."""
    weights = tuple(w) if isinstance(w, tuple | list) else (w,)
    for x in weights:
        if not isinstance(x, PackedWeights):
            raise TypeError(f"weights must come from batchlas.pack, not be a {type(x).__name__}")
    if len(weights) not in (1, 2):
        raise ValueError(f"there can be one or two weight matrices, not {len(weights)}")
    if (weights[0].shape, weights[0].layout) != (weights[-1].shape, weights[-1].layout):
        raise ValueError(f"two weight matrices must have one shape and layout, unlike {weights}")
    return weights


def packed_arguments(
    w: Any, dtype: Any, epilogue: Any, args: Any, may_be_plain: bool = False
) -> tuple[Any, tuple[Any, ...], Sequence[Any], Sequence[Any]]:
    """B's buffer, the members of `FlatmmOptions`, the further arrays, and the scalars."""
    first, *second = weights = packed_operands(w)
    tape, tensors, scalars = traced(epilogue, len(weights), args)
    options = (dtype, first.layout, first.shape, len(weights), tape)
    if may_be_plain and first._columns is not None and not second:
        return first._columns, (*options, True), tensors, scalars
    return first._buffer, options, (*tensors, second[0]._buffer) if second else tensors, scalars


def find_flatmm(
    a: Any, w: Any, out: Any, dtype: Any, epilogue: Any, args: Any, k_batch: Any, policy: Any
) -> Call:
    may_be_plain = policy is None or not isinstance(policy, PackedPolicy)
    b, options, extras, scalars = packed_arguments(w, dtype, epilogue, args, may_be_plain)
    return find(a, b, out, extras, scalars, FlatmmOptions, options, (k_batch, None, policy))


def flatmm(
    a: Any,
    w: PackedWeights | Sequence[PackedWeights],
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    epilogue: Function | None = None,
    args: Sequence[Any] = (),
    k_batch: int | None = None,
    policy: Policy | None = None,
) -> Any:
    """`a` times weights from `pack`, with the shapes of `matmul`.

    With a pair of weights, `a` is read once and the epilogue takes both products. `dtype` is the
    type to store.
    """
    return Executable.run(*find_flatmm(a, w, out, dtype, epilogue, args, k_batch, policy))
