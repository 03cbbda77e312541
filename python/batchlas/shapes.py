"""Matches up the shapes of a call's arrays by NumPy's rules: matrix axes, vectors, the batch."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import DType
from .layout import Layout
from .problem import Buffer, Operand, Problem


@dataclass(frozen=True)
class Product:
    problem: Problem
    #: `out`, or the array to allocate.
    result: Layout


def frozen_axes(axes: Any) -> tuple[tuple[int, ...], ...]:
    """`axes` in a form that can be a key, with NumPy's errors for what is not a list of axes."""
    if not isinstance(axes, list):
        raise TypeError("axes must be a list")
    entries = (entry if isinstance(entry, tuple) else (entry,) for entry in axes)
    return tuple(tuple(map(operator.index, entry)) for entry in entries)


def _check_axes(axes: tuple[tuple[int, ...], ...], arrays: tuple[Layout | None, ...]) -> None:
    """Lets NumPy judge `axes`, on one-element stand-ins."""
    stand_ins: list[Any] = [x and np.zeros((1,) * x.ndim, bool) for x in arrays]
    np.matmul(*stand_ins, axes=list(axes))


def arrange(
    a: Layout,
    b: Layout,
    out: Layout | None,
    value: DType,
    stored: DType,
    tensors: Sequence[Layout] = (),
    axes: tuple[tuple[int, ...], ...] | None = None,
    fortran: bool = False,
) -> Product:
    """`tensors` are the epilogue's arrays, which are the first of the call's further ones."""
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

    def as_matrices(x: Layout) -> Layout:
        x = x.with_last(out_axes)
        x = x if has_cols else x.with_new_axis(x.ndim)
        x = x if has_rows else x.with_new_axis(x.ndim - 1)
        while x.ndim < len(batch) + 2:
            x = x.with_new_axis(0)
        return x

    c = as_matrices(result)
    # The operands are broadcast to a larger `out`, but `out` never is.
    if c.shape[-2:] != (m, n) or _broadcast(batch, c.shape[:-2]) != c.shape[:-2]:
        raise wrong_out
    if not result.writable:
        raise ValueError("the output array is read-only")
    if result.may_overlap_itself():
        raise ValueError("elements of the output array may share memory: it is a broadcast view")

    def operand(buffer: int, x: Layout) -> Operand:
        own = (s if n > 1 else 0 for n, s in zip(x.shape[:-2], x.strides[:-2], strict=True))
        steps = (0,) * (c.ndim - x.ndim) + tuple(own)
        row, col = x.strides[-2:]
        return Operand(buffer, x.dtype, row, col, steps, x.alignment, x.view.conjugate)

    d = []
    for buffer, x in enumerate(tensors, Buffer.EXTRA):
        if _broadcast(x.shape, result.shape) != result.shape:
            raise ValueError(
                f"an epilogue's array of shape {x.shape} does not broadcast to the output's "
                f"{result.shape}"
            )
        d.append(
            operand(Buffer.OUT if x == out else buffer, as_matrices(x.broadcast_to(result.shape)))
        )
    operands = operand(Buffer.A, a), operand(Buffer.B, b), operand(Buffer.OUT, c)
    return Product(Problem(m, n, k, c.shape[:-2], *operands, value, d=tuple(d)), result)


def _broadcast(x: tuple[int, ...], y: tuple[int, ...]) -> tuple[int, ...] | None:
    # np.broadcast_shapes stops at 32 dimensions, and arrays may have 64.
    x, y = (1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y
    if any(i != j and 1 not in (i, j) for i, j in zip(x, y, strict=True)):
        return None
    return tuple(j if i == 1 else i for i, j in zip(x, y, strict=True))
