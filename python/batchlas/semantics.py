"""What each call means: from its keywords and arrays' layouts to types and a Problem."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import dtypes, epilogue
from .dtypes import DType
from .epilogue import Builder, View
from .layout import Layout
from .packing import PANEL, Packing
from .problem import Buffer, Ragged
from .shapes import Product, arrange
from .tracing import Tape, Trace


class Options(Hashable, Protocol):
    def product(self, a: Layout, b: Layout, out: Layout | None, *extras: Layout) -> Product: ...


def _builder(tape: Tape, value: DType, a: Layout, b: Layout, tensors: Sequence[Layout]) -> Builder:
    sums = View(dtypes.sum_type(value), negative=a.negative != b.negative)
    return Builder(tape, sums, [x.view for x in tensors])


def _finished(product: Product, builder: Builder, **changes: Any) -> Product:
    stored = builder.stored_as(product.result.view)
    return replace(product, problem=replace(product.problem, epilogue=stored, **changes))


def _exact_value(a: DType, b: DType) -> DType:
    """The operands' promoted type, except that all 8-bit integers are summed in int32."""
    value = dtypes.product_type(a, b, None, "same_kind")
    return dtypes.int32 if value == dtypes.int16 and a.itemsize == b.itemsize == 1 else value


def _stored_type(dtype: Any, out: Layout | None, natural: DType, result: DType) -> DType:
    """Where `dtype` is the type to store. `natural` is the operands' type."""
    keeps_type = dtypes.is_inexact(natural) and dtypes.parts(natural) >= dtypes.parts(result)
    stored = out.dtype if out is not None else natural if keeps_type else result
    if dtype is not None:
        stored = dtypes.parse(dtype)
        if out is not None and out.dtype != stored:
            raise TypeError(f"dtype is {stored}, but the output has type {out.dtype}")
    if dtypes.parts(result) > dtypes.parts(stored):
        dtypes.check_cast(result, stored, "same_kind", "the result")
    return stored


_PLAIN_SUM: Tape = (("sum", 0),)


class MatmulOptions(NamedTuple):
    dtype: Any = None
    casting: Any = "same_kind"
    order: Any = "K"
    axes: tuple[tuple[int, ...], ...] | None = None
    tape: Tape | None = None

    def product(self, a: Layout, b: Layout, out: Layout | None, *tensors: Layout) -> Product:
        np.can_cast(bool, bool, self.casting)  # rejects an unknown rule
        if self.tape is None:
            dtype = None if self.dtype is None else dtypes.parse(self.dtype)
            value = dtypes.product_type(a.dtype, b.dtype, dtype, self.casting)
            stored = value if out is None else out.dtype
            dtypes.check_cast(value, stored, self.casting, "ufunc 'matmul' output")
            # NumPy rounds to the operands' type even when `out` is wider.
            rounding = (("astype", 0, value),) * (value != stored)
            builder = _builder(_PLAIN_SUM + rounding, value, a, b, ())
        else:
            promoted = dtypes.product_type(a.dtype, b.dtype, None, self.casting)
            value = _exact_value(a.dtype, b.dtype)
            builder = _builder(self.tape, value, a, b, tensors)
            stored = _stored_type(self.dtype, out, promoted, builder.result_type)
        order: Any = "K" if self.order is None else self.order
        np.empty_like(0, order=order)  # rejects an unknown order
        fortran = order in "Ff" or (order in "Aa" and a.is_fortran and b.is_fortran)
        return _finished(arrange(a, b, out, value, stored, tensors, self.axes, fortran), builder)


class GemmOptions(NamedTuple):
    dtype: Any
    trans_a: Any
    trans_b: Any
    #: The types of alpha and beta, or None for one that drops out: an alpha of 1 with a beta of 0.
    alpha: type | None
    beta: type | None

    def product(self, a: Layout, b: Layout, c: Layout | None, *_: Layout) -> Product:
        a, b = _apply_op(a, self.trans_a, "trans_a"), _apply_op(b, self.trans_b, "trans_b")
        if c is None and self.beta is not None:
            raise ValueError("beta is not zero, so gemm needs c")
        value = _exact_value(a.dtype, b.dtype)
        kinds = [kind for kind in (self.alpha, self.beta) if kind is not None]
        addend = [c] if c is not None and self.beta is not None else []
        sums = (dtypes.sum_type(t) for t in (value, *(x.dtype for x in addend)))
        work = epilogue.common_type(*sums, *map(epilogue.scalar_type, kinds))
        # Each call passes its own factors: these give only the types.
        factors = [
            (
                work if issubclass(kind, complex | np.complexfloating) else dtypes.real_part(work)
            ).type(0)
            for kind in kinds
        ]

        def scaled(total: Any, *old: Any) -> Any:
            terms = [
                factor * x.astype(work) for factor, x in zip(factors, (total, *old), strict=False)
            ]
            return sum(terms[1:], terms[0]) if terms else total

        builder = _builder(
            Trace(scaled, 1, [np.empty(1) for _ in addend]).tape, value, a, b, addend
        )
        stored = _stored_type(self.dtype, c, value, work)
        # Sums of unsigned bytes are int32 only for want of room, and may go back to their kind.
        unsigned = stored.kind == "u" and value.kind == "u" and work.kind == "i"
        dtypes.check_cast(value if unsigned else work, stored, "same_kind", "the result")
        return _finished(arrange(a, b, c, value, stored, addend), builder)


class FlatmmOptions(NamedTuple):
    dtype: Any
    packing: Packing
    #: Of the plain weights.
    shape: tuple[int, ...]
    #: One for each weight matrix. The buffer of a second follows the epilogue's arrays.
    sums: int
    tape: Tape | None
    #: Whether B is a plain copy of the weights, and not their packed bytes.
    plain: bool = False

    def product(self, a: Layout, b: Layout, out: Layout | None, *extras: Layout) -> Product:
        tensors = extras[: len(extras) + 1 - self.sums]
        packing = None if self.plain else self.packing
        b = weights_layout(packing, self.shape) if packing else b
        natural = self._operand_type(a.dtype)
        # 8-bit integers are exact in bfloat16, whose sums take scales.
        scaled = self.packing.scale_dtype is not None and not dtypes.is_inexact(natural)
        value = dtypes.bfloat16 if scaled else natural
        builder = _builder(self.tape or _PLAIN_SUM, value, a, b, tensors)
        stored = _stored_type(self.dtype, out, natural, builder.result_type)
        if self.tape is None and self.dtype is None:
            dtypes.check_cast(builder.result_type, stored, "same_kind", "the result")
        second_b = Buffer.EXTRA + len(tensors) if self.sums == 2 else None
        product = arrange(a, b, out, value, stored, tensors)
        return _finished(product, builder, packing=packing, second_b=second_b)

    def _operand_type(self, a: DType) -> DType:
        if not dtypes.is_byte_integer(a) and dtypes.computed_as(a) != dtypes.float32:
            raise TypeError(
                f"a has type {a}; flatmm takes float16, bfloat16, float32, and 8-bit and 4-bit "
                "integers"
            )
        weights = self.packing.dtype
        if dtypes.is_byte_integer(a) != dtypes.is_byte_integer(weights):
            return a if dtypes.is_inexact(a) else weights
        return _exact_value(a, weights)


class RowGroupOptions(NamedTuple):
    #: For the product with any one of the matrices. The groups' sizes follow its arrays.
    each: MatmulOptions | FlatmmOptions

    def product(self, a: Layout, b: Layout, out: Layout | None, *extras: Layout) -> Product:
        *tensors, sizes = extras
        each = self.each
        if isinstance(each, FlatmmOptions):
            b, each = weights_layout(each.packing, each.shape), each._replace(shape=each.shape[1:])
        if (a.ndim, b.ndim, sizes.shape) != (2, 3, b.shape[:1]) or (out and out.ndim != 2):
            raise ValueError(
                "with group_sizes, the shapes are (T, K), (G, K, N) and (G,), and the result's is "
                f"(T, N), not {a.shape}, {b.shape} and {sizes.shape}"
            )
        if sizes.dtype.kind not in "iu" or sizes.negative:
            raise TypeError(f"group_sizes must hold plain integers, not {sizes.dtype}")
        one = replace(b, shape=b.shape[1:], strides=b.strides[1:])
        product = each.product(a, one, out, *tensors)
        # Tiles start at any row, so a step of one row bounds their alignment.
        p = product.problem.mapped(lambda x: replace(x, batch=(x.row,)), (1,))
        ragged = Ragged(Buffer.EXTRA + len(tensors), b.shape[0], sizes.dtype, sizes.strides[0])
        return replace(
            product, problem=replace(p, b=replace(p.b, batch=b.strides[:1]), ragged=ragged)
        )


def weights_layout(packing: Packing, shape: tuple[int, ...]) -> Layout:
    """The matrices of a packed buffer. Only whole panels and matrices lie at these strides."""
    *batch, k, n = shape
    size = packing.dtype.itemsize
    matrices = Layout.fresh((*batch, packing.matrix_bytes(k, n) // size), packing.dtype)
    return Layout(
        shape, (*matrices.strides[:-1], 0, packing.panel_bytes(k) // PANEL // size), packing.dtype
    )


def _apply_op(x: Layout, op: Any, name: str) -> Layout:
    if not isinstance(op, str) or op.upper() not in ("N", "T", "C"):
        raise ValueError(f"{name} must be 'N', 'T' or 'C', not {op!r}")
    if op.upper() != "N" and x.ndim > 1:
        x = x.with_last((-1, -2))
    return replace(x, conjugate=x.conjugate != (op.upper() == "C"))
