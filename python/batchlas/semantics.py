"""What `matmul` and `gemm` mean: from their arguments to a Problem, by NumPy's rules."""

import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, epilogue
from .dtypes import DType
from .layout import Layout
from .problem import Buffer, Operand, Problem


@dataclass(frozen=True)
class Product:
    problem: Problem
    #: `out`, or the array to allocate.
    result: Layout


class MatmulOptions(NamedTuple):
    dtype: Any
    casting: Any
    order: Any
    axes: tuple[tuple[int, ...], ...] | None

    def product(self, a: Layout, b: Layout, out: Layout | None) -> Product:
        dtype = None if self.dtype is None else dtypes.parse(self.dtype)
        np.can_cast(bool, bool, self.casting)  # rejects an unknown rule
        value = dtypes.product_type(a.dtype, b.dtype, dtype, self.casting)
        if out is not None:
            dtypes.check_cast(value, out.dtype, self.casting, "ufunc 'matmul' output")
        order: Any = "K" if self.order is None else self.order
        np.empty_like(0, order=order)  # rejects an unknown order
        fortran = order in "Ff" or (order in "Aa" and a.is_fortran and b.is_fortran)
        stored = value if out is None else out.dtype
        product = _arrange(a, b, out, value, stored, self.axes, fortran)
        problem = replace(product.problem, epilogue=epilogue.rounded_to(value, stored))
        return Product(problem, product.result)


class GemmOptions(NamedTuple):
    dtype: Any
    trans_a: Any
    trans_b: Any
    #: The types of alpha and beta, or None for one that drops out: an alpha of 1 with a beta of 0.
    alpha: type | None
    beta: type | None

    def product(self, a: Layout, b: Layout, c: Layout | None) -> Product:
        a, b = _apply_op(a, self.trans_a, "trans_a"), _apply_op(b, self.trans_b, "trans_b")
        if c is None and self.beta is not None:
            raise ValueError("beta is not zero, so gemm needs c")
        value = dtypes.product_type(a.dtype, b.dtype, None, "same_kind")
        factors = [_example(kind) for kind in (self.alpha, self.beta) if kind is not None]
        addend = [c.dtype] if c is not None and self.beta is not None else []
        widened = (dtypes.sum_type(t) for t in (value, *addend))
        work = np.result_type(*widened, *factors)

        keeps_type = dtypes.is_inexact(value) and dtypes.parts(value) == dtypes.parts(work)
        stored = c.dtype if c is not None else value if keeps_type else work
        if self.dtype is not None:
            stored = dtypes.parse(self.dtype)
            if c is not None and c.dtype != stored:
                raise TypeError(f"dtype is {stored}, but c has type {c.dtype}")
        # Sums of unsigned bytes are int32 only for want of room, and may go back to their kind.
        unsigned = stored.kind == "u" and value.kind == "u" and work.kind == "i"
        dtypes.check_cast(value if unsigned else work, stored, "same_kind", "the result")

        product = _arrange(a, b, c, value, stored, None, False)
        if not factors:
            return product
        kinds = tuple(work if np.iscomplexobj(x) else dtypes.real_part(work) for x in factors)
        problem = product.problem
        d = (problem.c,) if addend else ()
        scaled = replace(problem, epilogue=epilogue.scaled(work, kinds, stored), d=d)
        return Product(scaled, product.result)


def _example(kind: type) -> Any:
    """A scalar of this type, for NumPy to promote: weakly if it is one of Python's."""
    if issubclass(kind, np.generic):
        return dtypes.sum_type(dtypes.supported(np.dtype(kind), "alpha or beta")).type(0)
    for python_type in (bool, int, float, complex):
        if issubclass(kind, python_type):
            return python_type(0)
    raise TypeError(f"alpha and beta must be numbers, not {kind.__name__}")


def _apply_op(x: Layout, op: Any, name: str) -> Layout:
    if not isinstance(op, str) or op.upper() not in ("N", "T", "C"):
        raise ValueError(f"{name} must be 'N', 'T' or 'C', not {op!r}")
    if op.upper() != "N" and x.ndim > 1:
        x = x.with_last((-1, -2))
    return replace(x, conjugate=x.conjugate != (op.upper() == "C"))


def frozen_axes(axes: Any) -> tuple[tuple[int, ...], ...]:
    """`axes` in a form that can be a key, with NumPy's errors for what is not a list of axes."""
    if not isinstance(axes, list):
        raise TypeError("axes must be a list")
    entries = (entry if isinstance(entry, tuple) else (entry,) for entry in axes)
    return tuple(tuple(map(operator.index, entry)) for entry in entries)


def _check_axes(axes: tuple[tuple[int, ...], ...], arrays: tuple[Layout | None, ...]) -> None:
    """Lets NumPy judge `axes`, on one-element stand-ins."""
    stand_ins: list[Any] = [x and np.zeros((1,) * x.ndim, bool) for x in arrays]
    np.matmul(*stand_ins, axes=list(axes))  # type: ignore[arg-type]


def _arrange(
    a: Layout,
    b: Layout,
    out: Layout | None,
    value: DType,
    stored: DType,
    axes: tuple[tuple[int, ...], ...] | None,
    fortran: bool,
) -> Product:
    """Matches up the shapes: matrix axes, vectors, and the broadcast batch."""
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"operands need at least one dimension, but {shapes}")
    has_rows, has_cols = a.ndim > 1, b.ndim > 1
    out_axes: tuple[int, ...] = tuple(range(-has_rows - has_cols, 0))
    if axes is not None:
        _check_axes(axes, (a, b, out))
        a, b, out_axes = a.with_last(axes[0]), b.with_last(axes[1]), axes[2]
    a = a if has_rows else a.with_new_axis(0)
    b = b if has_cols else b.with_new_axis(1)
    (m, k), (b_rows, n) = a.shape[-2:], b.shape[-2:]
    if k != b_rows:
        raise ValueError(f"mismatch in the summed dimension ({k} and {b_rows}): {shapes}")
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ValueError(f"the batch dimensions cannot be broadcast together: {shapes}")

    core = (m,) * has_rows + (n,) * has_cols
    ndim = len(batch) + len(core)
    placed = {axis % ndim: extent for axis, extent in zip(out_axes, core, strict=True)}
    rest = iter(batch)
    shape = tuple(placed[axis] if axis in placed else next(rest) for axis in range(ndim))
    result = out or Layout.fresh(shape, stored, fortran)
    wrong_out = ValueError(f"non-broadcastable output: shape {result.shape} cannot hold {shape}")
    if result.ndim < len(core):
        raise wrong_out
    c = result.with_last(out_axes)
    c = c if has_cols else c.with_new_axis(c.ndim)
    c = c if has_rows else c.with_new_axis(c.ndim - 1)
    while c.ndim < len(batch) + 2:
        c = c.with_new_axis(0)
    # The operands are broadcast to a larger `out`, but `out` never is.
    if c.shape[-2:] != (m, n) or _broadcast(batch, c.shape[:-2]) != c.shape[:-2]:
        raise wrong_out
    if not result.writable or result.conjugate:
        raise ValueError("the output array is read-only or a lazily conjugated view")
    if result.may_overlap_itself():
        raise ValueError("elements of the output array may share memory: it is a broadcast view")

    def operand(buffer: Buffer, x: Layout) -> Operand:
        own = (s if n > 1 else 0 for n, s in zip(x.shape[:-2], x.strides[:-2], strict=True))
        steps = (0,) * (c.ndim - x.ndim) + tuple(own)
        conjugate = x.conjugate and x.dtype.kind == "c"
        row, col = x.strides[-2:]
        return Operand(buffer, x.dtype, row, col, steps, x.alignment, conjugate)

    operands = operand(Buffer.A, a), operand(Buffer.B, b), operand(Buffer.OUT, c)
    return Product(Problem(m, n, k, c.shape[:-2], *operands, value), result)


def _broadcast(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...] | None:
    # np.broadcast_shapes stops at 32 dimensions, and arrays may have 64.
    x, y = (1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y
    if any(i != j and 1 not in (i, j) for i, j in zip(x, y, strict=True)):
        return None
    return tuple(j if i == 1 else i for i, j in zip(x, y, strict=True))
