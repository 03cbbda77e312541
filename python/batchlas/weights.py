"""Weights in the order in which flatmm reads them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from . import arrays, dtypes
from .arithmetic import ceil_div
from .arrays import dlpack
from .backends import launcher
from .dtypes import DType
from .layout import Layout
from .mainloops import flatmm
from .packing import PANEL, WEIGHT_TYPES, WHOLE_COLUMN, Packing
from .problem import Buffer, Operand, Problem
from .semantics import weights_layout

PICKLE_VERSION = 1
#: The most columns and the least depth at which a panel's padding costs more than packing gains.
THIN_ON_CPU, THIN_ON_GPU = (PANEL // 2, 1 << 15), (PANEL // 4, 1 << 18)


class PackedWeights:
    """What `pack` returns: a (..., K, N) stack of matrices, on the device that it was made on."""

    def __init__(self, buffer: Any, layout: Packing, shape: tuple[int, ...]) -> None:
        self._buffer, self._layout, self._shape = buffer, layout, shape
        #: A plain copy, for weights that are mostly padding.
        self._columns: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def layout(self) -> Packing:
        return self._layout

    @property
    def device(self) -> Any:
        """As the array library names it."""
        return self._buffer.device

    @property
    def nbytes(self) -> int:
        return int(self._buffer.shape[0] + (0 if self._columns is None else self._columns.nbytes))

    @property
    def scales(self) -> Any:
        """A new array of the scales, or None if there are none."""
        return self._unpacked()[1]

    def unpack(self) -> Any:
        """A new array of the plain weights, unscaled. int4 comes as int8."""
        return self._unpacked()[0]

    def _unpacked(self) -> tuple[Any, Any]:
        library, packing = arrays.library_of(self._buffer), self._layout
        *batch, k, n = self._shape

        def fresh(rows: int, dtype: DType) -> Any:
            return library.allocator([self._buffer], Layout.fresh((*batch, rows, n), dtype))()[0]

        plain = fresh(k, dtypes.int8 if self.dtype == dtypes.int4 else self.dtype)
        scales = None
        if packing.scale_dtype is not None:
            scales = fresh(_scale_rows(k, packing.group_size), packing.scale_dtype)
        self._transfer(library, plain, scales, unpack=True)
        return plain, scales

    def _keep_columns(self, library: arrays.Library) -> None:
        *batch, k, n = self._shape
        by_columns = Layout.fresh((*batch, n, k), self.dtype)
        self._columns = library.allocator([self._buffer], by_columns)()[0].mT
        self._transfer(library, self._columns, None, unpack=True)

    def _transfer(self, library: arrays.Library, plain: Any, scales: Any, unpack: bool) -> None:
        *batch, k, n = self._shape
        used = (plain, plain if scales is None else scales, self._buffer)
        queue = library.queue(used)
        if 0 in self._shape:
            return
        matrix, factors, _ = (library.layout(x, "an array") for x in used)
        layouts = (
            matrix,
            factors.broadcast_to((*batch, *(1, *factors.shape)[-2:])),
            weights_layout(self._layout, self._shape),
        )
        a, b, c = (
            Operand(buffer, x.dtype, x.strides[-2], x.strides[-1], x.strides[:-2] or (0,))
            for buffer, x in zip(Buffer, layouts, strict=False)
        )
        p = Problem(k, n, layouts[1].shape[-2], tuple(batch) or (1,), a, b, c, self.dtype)
        run = launcher(queue, flatmm.lower_pack(p, self._layout, queue.device, unpack))
        run([library.inspect(x)[0] for x in used], b"", used)

    def __reduce__(self) -> tuple[Any, ...]:
        library = arrays.library_of(self._buffer)
        plain, scales = (x if x is None else library.picklable(x) for x in self._unpacked())
        group_size = None if self._layout.group_size == WHOLE_COLUMN else self._layout.group_size
        return _load, (PICKLE_VERSION, plain, self.dtype.name, scales, group_size)

    def __repr__(self) -> str:
        scales = ""
        if self._layout.scale_dtype is not None:
            size = self._layout.group_size
            scales = f", {self._layout.scale_dtype} scales for each " + (
                "column" if size == WHOLE_COLUMN else f"{size} rows"
            )
        return f"<PackedWeights {self._shape} {self.dtype}{scales}, on {self.device}>"


def _load(version: int, *stored: Any) -> PackedWeights:
    if version != PICKLE_VERSION:
        raise ValueError(
            f"these weights have format version {version}; upgrade batchlas to read it"
        )
    plain, dtype, scales, group_size = stored
    return pack(plain, dtype, scales, group_size=group_size)


def _scale_rows(k: int, group_size: int) -> int:
    return max(ceil_div(k, group_size), 1)


def _weight_type(b: Any, given: DType, dtype: Any) -> DType:
    wanted = given if dtype is None else dtypes.parse(dtype)
    if wanted not in WEIGHT_TYPES:
        names = ", ".join(map(str, WEIGHT_TYPES))
        raise TypeError(f"weights cannot be packed as {wanted}: pass a dtype among {names}")
    if given.kind == "c" or (dtypes.is_inexact(given) and not dtypes.is_inexact(wanted)):
        raise TypeError(f"pack never quantises, so it cannot store {given} weights as {wanted}")
    if not dtypes.is_inexact(wanted) and not np.can_cast(given, wanted) and 0 not in b.shape:
        limit = 8 if wanted == dtypes.int4 else 128
        low, high = int(b.min()), int(b.max())
        if low < -limit or high >= limit:
            raise ValueError(
                f"{wanted} holds {-limit} to {limit - 1}, but the weights run from {low} to {high}"
            )
    return wanted


def _group_size(shape: tuple[int, ...], scales: tuple[int, ...], given: int | None) -> int:
    *batch, k, n = shape
    *scales_batch, rows, cols = (1, *scales) if len(scales) == 1 else scales or (0, 0)
    pairs = zip(reversed(scales_batch), reversed(batch), strict=False)
    if cols != n or len(scales_batch) > len(batch) or any(x not in (1, y) for x, y in pairs):
        raise ValueError(
            f"scales of shape {scales} do not fit weights of shape {shape}: "
            "they must be (N,) or (..., K / group, N)"
        )
    if rows == 1 and (given is None or given >= k):
        return WHOLE_COLUMN
    # A last group may be shorter. Rows that divide K are taken to mean equal groups.
    sizes = (
        [given] if given is not None else [k // rows] if rows and k % rows == 0 else [32, 64, 128]
    )
    for size in sizes:
        if (size in (32, 64) or (0 < size < WHOLE_COLUMN and size % 128 == 0)) and _scale_rows(
            k, size
        ) == rows:
            return int(size)
    raise ValueError(
        f"{rows} rows of scales do not cut K = {k} into groups of 32, 64 or a multiple of 128; "
        "if the last group is shorter, pass group_size"
    )


def pack(
    b: Any, dtype: Any = None, scales: Any = None, *, group_size: int | None = None
) -> PackedWeights:
    """Copies (..., K, N) weights into the order in which `flatmm` reads them, on their own device.

    `dtype` is float16, bfloat16, float32, int8 or "int4", and defaults to `b`'s. Integers must fit:
    nothing is quantised. `scales` multiplies integer weights, by column with shape (N,), or by
    groups of rows with shape (..., K / group_size, N).
    """
    borrowed = dlpack.is_foreign(b) or dlpack.is_foreign(scales)
    library, (b, *factors) = arrays.adopt({"b": b} | ({} if scales is None else {"scales": scales}))
    b, *factors = (
        x.resolve_neg() if library.layout(x, "an array").negative else x for x in (b, *factors)
    )
    plain = library.layout(b, "b")
    if plain.ndim < 2:
        raise ValueError(f"weights have shape (..., K, N), not {plain.shape}")
    packing = Packing(_weight_type(b, plain.dtype, dtype))
    if packing.dtype != dtypes.int4:
        library.allocator([b], Layout.fresh((0,), packing.dtype))  # refuses a type that it lacks
    if factors:
        (scales,) = factors
        layout = library.layout(scales, "scales")
        if (
            dtypes.is_inexact(packing.dtype)
            or layout.dtype.kind == "c"
            or not dtypes.is_inexact(layout.dtype)
        ):
            raise TypeError(
                f"scales are floats for integer weights, not {layout.dtype} for {packing.dtype}"
            )
        stored = layout.dtype if layout.dtype.itemsize == 2 else dtypes.float32
        packing = replace(
            packing,
            scale_dtype=stored,
            group_size=_group_size(plain.shape, layout.shape, group_size),
        )
    elif group_size is not None:
        raise ValueError("group_size needs scales")
    *batch, k, n = plain.shape
    size = math.prod(batch) * packing.matrix_bytes(k, n)
    weights = PackedWeights(arrays.aligned_bytes(library, [b], size), packing, plain.shape)
    weights._transfer(library, b, scales, unpack=False)
    columns, depth = THIN_ON_CPU if library.queue([b]).device.is_cpu else THIN_ON_GPU
    if n <= columns and k >= depth and packing.has_plain_form:
        weights._keep_columns(library)
    if borrowed:
        library.wait(b)
    return weights
