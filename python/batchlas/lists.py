"""Lists of matrices as tables of addresses, sizes and strides, and those as a kernel's tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .arithmetic import power_of_two_in
from .arrays import Library
from .layout import Layout
from .problem import WIDEST_ACCESS, Buffer, Operand

#: The rows of a table, which has a column for each matrix. Strides count elements.
ADDRESS, ROWS, COLS, ROW, COL = range(5)


def _alignment(values: np.ndarray) -> int:
    return power_of_two_in(int(np.bitwise_or.reduce(values)), WIDEST_ACCESS)


@dataclass(frozen=True)
class Matrices:
    table: np.ndarray
    #: Of one of them, for the type that they share.
    layout: Layout

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest byte of each matrix that has elements, and the one past its highest."""
        size = self.layout.dtype.itemsize
        table = self.table.compress(self.table[ROWS] * self.table[COLS] > 0, axis=1)
        reach = (table[ROWS : COLS + 1] - 1) * table[ROW:] * size
        low, high = np.minimum(reach, 0).sum(0), np.maximum(reach, 0).sum(0) + size
        return table[ADDRESS] + low, table[ADDRESS] + high

    def overlaps(self, other: Self) -> bool:
        """Whether any of its address ranges meets any of the other's."""
        (low, high), (their_low, their_high) = self.spans(), other.spans()
        if not len(low) or not len(their_low):
            return False
        if low.min() >= their_high.max() or their_low.min() >= high.max():
            return False
        order = np.argsort(low)
        reached = np.maximum.accumulate(high[order])
        before = np.searchsorted(low[order], their_high)
        return bool(((before > 0) & (reached[before - 1] > their_low)).any())

    def broadcast_to(self, rows: np.ndarray, cols: np.ndarray) -> Self:
        table = np.broadcast_to(self.table, (5, len(rows))).copy()
        for extent, stride, wanted in ((ROWS, ROW, rows), (COLS, COL, cols)):
            if (wrong := (table[extent] != 1) & (table[extent] != wanted)).any():
                raise ValueError(
                    f"an epilogue's array does not broadcast to result {wrong.argmax()}"
                )
            table[stride] *= table[extent] != 1
            table[extent] = wanted
        return replace(self, table=table)

    def is_same_as(self, other: Self) -> bool:
        mine = self.broadcast_to(*self.table[ROWS : COLS + 1]).table
        return self.layout.view == other.layout.view and np.array_equal(mine, other.table)

    def as_operand(self, x: Operand) -> Operand:
        """`x` with strides that are 0 or 1 only if all are, and no better aligned than any."""

        def common(extent: int, stride: int) -> int:
            used = self.table[stride].compress(self.table[extent] > 1)
            if not len(used):
                return 1
            alike = used.min() == used.max() and used[0] in (0, 1)
            return int(used[0]) if alike else 3 * _alignment(used)

        row, col, alignment = common(ROWS, ROW), common(COLS, COL), _alignment(self.table[ADDRESS])
        return replace(x, row=row, col=col, batch=(0,), buffer_alignment=alignment)


def survey(library: Library, arrays: list[Any], like: Any, name: str) -> Matrices:
    """Refuses arrays that differ in type, or that are not where `like` is."""
    addresses, kinds, samples = library.classify(arrays)
    library.queue([like, *samples])
    layouts = [library.layout(x, f"an array of {name}") for x in samples]
    for x in layouts:
        if x.ndim > 2 or (x.ndim < 2 and name != "args"):
            raise ValueError(f"{name} must hold matrices, but one has shape {x.shape}")
        if x.dtype != layouts[0].dtype:
            raise TypeError(f"{name} must have one type, not {layouts[0].dtype} and {x.dtype}")
        if x.view != layouts[0].view:
            raise TypeError(f"only some arrays of {name} are lazy views; resolve them")
        if name == "out" and (not x.writable or x.may_overlap_itself()):
            raise ValueError("an array of out is read-only or a broadcast view")
    described = [(0, *(1, 1, *x.shape)[-2:], *(0, 0, *x.strides)[-2:]) for x in layouts]
    table: Any = np.array(described, np.int64).T.take(kinds, axis=1)
    table[ADDRESS] = addresses
    if ((addresses == 0) & (table[ROWS] * table[COLS] > 0)).any():
        raise TypeError(f"an array of {name} has no memory of its own")
    return Matrices(table, layouts[0])


class Stacks:
    """New results in one array, as a stack for each shape: a stack is the quickest to cut up."""

    def __init__(self, m: np.ndarray, n: np.ndarray, layout: Layout) -> None:
        shapes, which, counts = np.unique(m << 32 | n, return_inverse=True, return_counts=True)
        # NumPy sorts 16-bit keys in linear time.
        order = np.argsort(which.astype(np.min_scalar_type(len(shapes))), kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        sizes = (m * n)[order]
        starts = np.cumsum(sizes) - sizes
        firsts = starts[np.cumsum(counts) - counts]
        self._stacks = np.stack([firsts, counts, *np.divmod(shapes, 1 << 32)], axis=1).tolist()
        self._places = place.tolist()
        self.whole = Layout.fresh((int(sizes.sum()),), layout.dtype)
        offsets = starts[place] * layout.dtype.itemsize
        self.matrices = Matrices(np.stack([offsets, m, n, n, np.ones_like(n)]), layout)

    def cut(self, library: Library, whole: Any) -> list[Any]:
        stacked: list[Any] = []
        for start, count, m, n in self._stacks:
            stacked += library.unstack(whole[start : start + count * m * n].reshape(count, m, n))
        return list(map(stacked.__getitem__, self._places))


def tasks(tensors: Sequence[Matrices], tile_m: int, tile_n: int) -> np.ndarray:
    """A row of the words of `Task` in ragged.hpp for every tile, given A, B, C and each D."""
    m, n = tensors[Buffer.OUT].table[ROWS : COLS + 1]
    k = tensors[Buffer.A].table[COLS]
    across = -(-n // tile_n)
    tiles = -(-m // tile_m) * across
    words = np.stack([m, n, k, *(x.table[part] for part in (ADDRESS, ROW, COL) for x in tensors)])
    if (tiles != 1).any():
        words = words.repeat(tiles, axis=1)
        nth = np.arange(words.shape[1]) - (np.cumsum(tiles) - tiles).repeat(tiles)
        down, over = np.divmod(nth, across.repeat(tiles))
        row0, col0 = down * tile_m, over * tile_n
        words[0] = np.minimum(words[0] - row0, tile_m)
        words[1] = np.minimum(words[1] - col0, tile_n)
        for t, (address, row, col) in enumerate(zip(*np.split(words[3:], 3), strict=True)):
            elements = (t != Buffer.B) * row0 * row + (t != Buffer.A) * col0 * col
            address += elements * tensors[t].layout.dtype.itemsize
    return words.T
