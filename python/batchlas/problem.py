"""A batched product as sizes, strides and types, with no arrays and no device."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

from . import dtypes
from .arithmetic import power_of_two_in
from .dtypes import DType
from .epilogue import Epilogue
from .packing import Packing

#: No load or store is wider, so no better alignment matters.
WIDEST_ACCESS = 16
HEAD_SIZES = range(32, 257, 16)


class Buffer(IntEnum):
    """Places in the list of a call's memory. Further arrays take EXTRA and the numbers after it."""

    A = 0
    B = 1
    OUT = 2
    EXTRA = 3
    PLAIN_WEIGHTS = -3
    WORKSPACE = -2
    SPARE_OUT = -1


@dataclass(frozen=True)
class Operand:
    """A stack of matrices in a buffer. Strides and the offset count elements."""

    buffer: int
    dtype: DType
    row: int
    col: int
    batch: tuple[int, ...]
    #: Of the buffer's address, in bytes.
    buffer_alignment: int = WIDEST_ACCESS
    conjugate: bool = False
    offset: int = 0

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def shared(self) -> bool:
        """Whether every batch item is the same matrix."""
        return not any(self.batch)

    def transposed(self) -> Self:
        return replace(self, row=self.col, col=self.row)

    def by_rows(self, rows: int, cols: int) -> bool:
        """Whether an element's nearest neighbour in memory is in the same row."""
        if rows == 1 or cols == 1:
            return rows == 1
        return self.row == 0 or 0 < abs(self.col) <= abs(self.row)

    def alignment(self, *strides: int) -> int:
        """Of the first element, and of all that multiples of `strides` lead to, in bytes."""
        return power_of_two_in(
            self.buffer_alignment, *(self.size * step for step in (self.offset, *strides))
        )

    def line_alignment(self, rows: int, cols: int) -> int:
        """Of the start of every row, or of every column if that is how the operand is stored."""
        if self.by_rows(rows, cols):
            return self.alignment(*self.batch, self.row if rows > 1 else 0)
        return self.alignment(*self.batch, self.col if cols > 1 else 0)

    def contiguous(self, rows: int, cols: int) -> bool:
        """Whether those rows or columns have no gaps."""
        return (self.col if self.by_rows(rows, cols) else self.row) == 1


def dense(buffer: int, dtype: DType, batch: tuple[int, ...], rows: int, cols: int) -> Operand:
    """A row-major stack with no gaps."""
    steps = tuple(math.prod(batch[axis + 1 :]) * rows * cols for axis in range(len(batch)))
    return Operand(buffer, dtype, cols, 1, steps)


@dataclass(frozen=True)
class Ragged:
    """How a launch finds products of different sizes: in a table of tasks, or as groups of rows.

    With tasks, the problem's sizes are typical ones, and its strides say what all have in common.
    With groups of rows, B's batch stride leads from one group's matrix to the next.
    """

    #: Of the table, or of the groups' sizes.
    buffer: int
    count: int
    sizes_dtype: DType | None = None
    stride: int = 0


@dataclass(frozen=True)
class Problem:
    """C = epilogue(A @ B, *D) for each position in `batch`, whose last axis is the innermost."""

    m: int
    n: int
    k: int
    batch: tuple[int, ...]
    a: Operand
    b: Operand
    c: Operand
    #: The type that A and B are cast to.
    value: DType
    epilogue: Epilogue = Epilogue()  # noqa: RUF009 (frozen)
    d: tuple[Operand, ...] = ()
    allow_tf32: bool = False
    #: If set, the first batch axis counts slices of K, and the last slice is this deep.
    last_k: int | None = None
    #: If set, B is in this order, and 16 times its column stride leads to the next panel.
    packing: Packing | None = None
    #: The buffer of a second packed matrix like B, whose product is the epilogue's second sum.
    second_b: int | None = None
    #: If set, packed weights are cut into slices this deep. Unless those meet in a cluster, C takes
    #: the sums of each.
    slice_depth: int | None = None
    ragged: Ragged | None = None

    @property
    def sums(self) -> int:
        return 1 if self.second_b is None else 2

    @property
    def reads_c(self) -> bool:
        return any(x.buffer == self.c.buffer for x in self.d)

    @property
    def whole_d(self) -> list[int]:
        """The D tensors that have an element for each output of a matrix."""
        return [i for i, x in enumerate(self.d) if x.row and x.col]

    @property
    def d_like_c(self) -> int:
        """The only one of those, if it has C's type, strides and alignment; else -1."""
        if len(self.whole_d) != 1 or self.ragged:
            return -1
        x, c = self.d[self.whole_d[0]], self.c
        aligned = x.buffer == c.buffer or c.buffer_alignment == WIDEST_ACCESS
        alike = replace(x, buffer=c.buffer, conjugate=c.conjugate) == c
        return self.whole_d[0] if aligned and alike else -1

    @property
    def items(self) -> int:
        return math.prod(self.batch)

    @property
    def outputs(self) -> int:
        return self.items * self.m * self.n

    @property
    def growing_size(self) -> str | None:
        """In attention over a cache, which of "m", "n" and "k" is its length. Each call adds to it.

        A few vectors meet each matrix there, and just one of its sides could be a head's size.
        """
        few, other = sorted("mn", key=self.__getattribute__)
        lengths = [x for x in (other, "k") if getattr(self, x) not in HEAD_SIZES]
        thin = self.items > 1 and getattr(self, few) <= 8 and not (self.packing or self.ragged)
        return lengths[0] if thin and len(lengths) == 1 and getattr(self, lengths[0]) > 32 else None

    @property
    def tensors(self) -> tuple[Operand, ...]:
        return (self.a, self.b, self.c, *self.d)

    @property
    def flops(self) -> int:
        return 2 * self.sums * self.outputs * self.k * dtypes.parts(self.value) ** 2

    @property
    def bytes_moved(self) -> int:
        """If each distinct element is read or written once."""
        m, n, k = self.m, self.n, self.k
        b_bytes = self.packing.matrix_bytes(k, n) if self.packing else k * n * self.b.size
        sizes = [m * k * self.a.size, self.sums * b_bytes]
        sizes += [(m if x.row else 1) * (n if x.col else 1) * x.size for x in self.tensors[2:]]
        return sum(
            self.distinct_items(x) * size for x, size in zip(self.tensors, sizes, strict=True)
        )

    def distinct_batch(self, x: Operand) -> tuple[int, ...]:
        return tuple(n if step else 1 for n, step in zip(self.batch, x.batch, strict=True))

    def distinct_items(self, x: Operand) -> int:
        return math.prod(self.distinct_batch(x))

    def gap_free(self, x: Operand, rows: int, cols: int) -> bool:
        """Whether `x` is one row-major run of memory, across the whole batch."""
        run = dense(x.buffer, x.dtype, self.batch, rows, cols)
        extents = (rows, cols, *self.batch)
        strides = zip((x.row, x.col, *x.batch), (run.row, run.col, *run.batch), strict=True)
        return all(got == want or n == 1 for n, (got, want) in zip(extents, strides, strict=True))

    def __str__(self) -> str:
        if self.ragged:
            kind = "groups of rows in" if self.ragged.sizes_dtype else "or so products of about"
            return f"{self.ragged.count} {kind} {self._matrices}"
        batch = " x ".join(map(str, self.batch))
        return f"{batch} products of {self._matrices}"

    @property
    def _matrices(self) -> str:
        return (
            f"{self.m}x{self.k} {self.a.dtype} "
            f"by {self.k}x{self.n} {self.b.dtype} into {self.c.dtype}"
        )

    def mapped(self, change: Callable[[Operand], Operand], batch: tuple[int, ...]) -> Self:
        a, b, c, *d = map(change, self.tensors)
        return replace(self, a=a, b=b, c=c, d=tuple(d), batch=batch)

    def _with_axes(self, axes: list[tuple[int, int]]) -> Self:
        """Keeps the given (axis, extent) pairs of the batch, and at least one axis."""
        return self.mapped(
            lambda x: replace(x, batch=tuple(x.batch[axis] for axis, _ in axes) or (0,)),
            tuple(extent for _, extent in axes) or (1,),
        )

    def simplified(self) -> Self:
        """The same work, with few batch axes in C's order and plain strides where any will do."""
        axes: list[tuple[int, int]] = []
        for axis in sorted(range(len(self.batch)), key=lambda i: -abs(self.c.batch[i])):
            extent = self.batch[axis]
            if extent == 1:
                continue
            if axes and all(x.batch[axes[-1][0]] == x.batch[axis] * extent for x in self.tensors):
                extent *= axes.pop()[1]
            axes.append((axis, extent))
        merged = self._with_axes(axes)

        def plain(x: Operand, rows: int, cols: int) -> Operand:
            return replace(x, row=x.row if rows > 1 else cols, col=x.col if cols > 1 else 1)

        m, n, k = self.m, self.n, self.k
        c, *d = (plain(x, m, n) for x in merged.tensors[2:])
        return replace(merged, a=plain(merged.a, m, k), b=plain(merged.b, k, n), c=c, d=tuple(d))

    def oriented(self, transposed: bool) -> Self:
        """This problem or its transpose, with batch items that share B stacked into a taller A."""
        if self.ragged:
            return self
        p = self
        if transposed:
            p = p.mapped(Operand.transposed, p.batch)
            p = replace(p, m=p.n, n=p.m, a=p.b, b=p.a)
        p = p.simplified()
        for axis in reversed(range(len(p.batch))):
            stacked = (p.a, p.c, *p.d)
            if p.b.batch[axis] or (p.m > 1 and any(x.batch[axis] != p.m * x.row for x in stacked)):
                continue
            a, c, *d = (replace(x, row=x.batch[axis] // p.m) for x in stacked)
            batch = (*p.batch[:axis], 1, *p.batch[axis + 1 :])
            p = replace(p, m=p.m * p.batch[axis], a=a, c=c, d=tuple(d), batch=batch)
        return p.simplified()

    @property
    def can_unpack(self) -> bool:
        """Whether B is packed, and a plain matrix of its type could stand in for it."""
        plain = self.packing is not None and self.packing.has_plain_form
        return plain and self.sums == 1 and not self.ragged

    def unpacked(self) -> Self:
        """The same product from a plain copy of the weights, by columns if those are few."""
        b = dense(Buffer.PLAIN_WEIGHTS, self.b.dtype, self.distinct_batch(self.b), self.k, self.n)
        steps = tuple(old and new for old, new in zip(self.b.batch, b.batch, strict=True))
        row, col = (1, self.k) if self.n <= 4 else (self.n, 1)
        return replace(self, b=replace(b, row=row, col=col, batch=steps), packing=None)

    def unstacked(self, rows: int) -> Self:
        """Cuts A and C into matrices of `rows` rows, which must divide M."""
        cut = self.mapped(
            lambda x: replace(x, batch=(*x.batch, rows * x.row)), (*self.batch, self.m // rows)
        )
        return replace(cut, m=rows, b=replace(self.b, batch=(*self.b.batch, 0))).simplified()

    def halves(self) -> tuple["Problem", "Problem"]:
        """Two problems that share out this one's outputs, of which it needs at least two."""
        extents = (*self.batch, self.m, self.n)
        rank = len(self.batch)
        axis = next((i for i in range(rank) if extents[i] > 1), rank + (self.n > self.m))
        cut = 1 << (extents[axis] - 1).bit_length() - 1

        def part(first: int, count: int) -> "Problem":
            def moved(x: Operand, row: int, col: int) -> Operand:
                return replace(x, offset=x.offset + first * (*x.batch, row, col)[axis])

            *batch, m, n = [count if i == axis else extent for i, extent in enumerate(extents)]
            a, b = moved(self.a, self.a.row, 0), moved(self.b, 0, self.b.col)
            c, *d = (moved(x, x.row, x.col) for x in self.tensors[2:])
            return replace(self, m=m, n=n, batch=tuple(batch), a=a, b=b, c=c, d=tuple(d))

        return part(0, cut), part(cut, extents[axis] - cut)
