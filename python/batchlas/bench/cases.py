"""One product to time."""

import math
from dataclasses import dataclass
from typing import Any

from ..arithmetic import clamp
from ..dtypes import DType

LAYOUTS = (
    "dense",
    "a-transposed",
    "b-transposed",
    "a-shared",
    "b-shared",
    "outer-broadcast",
    "sliced",
    "head-split",
    "stepped",
    "reversed",
    "equal-rows",
)
#: What is timed. "gelu" adds a bias first, and "gated" has two packed matrices. "experts" are
#: groups of about M rows, and the sizes of "lists" vary up to M, N and K.
CALLS = (
    "matmul",
    "gemm",
    "gelu",
    "flatmm",
    "gated",
    "experts",
    "packed-experts",
    "lists",
    "planned-lists",
)
MAX_BATCH = 10**7
HEADS = 8
SLICE_MARGIN = 4

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    suite: str
    m: int
    n: int
    k: int
    dtype: DType
    layout: str = "dense"
    #: None takes as many as fill the memory that the benchmark is given.
    batch: int | None = None
    call: str = "matmul"
    #: The type of quantised weights. Peers get them in `dtype`.
    weights: DType | None = None
    #: The share of the memory that it takes.
    fill: float = 1
    #: The library whose arrays batchlas gets, if not the usual one.
    arrays: str | None = None
    #: Whether that library is the only peer.
    alone: bool = False
    #: Whether the contenders get an output, or make their own.
    out: bool = True

    @property
    def name(self) -> str:
        notes = [self.dtype.name, None if self.weights is None else f"by {self.weights}"]
        notes += [x for x in (self.layout, self.call) if x not in ("dense", "matmul")]
        notes += [self.arrays, None if self.out else "no-out"]
        return " ".join([f"{self.m}x{self.n}x{self.k}", *map(str, filter(None, notes))])

    def count(self, total_bytes: int, item_bytes: float) -> int:
        return self.batch or clamp(round(self.fill * total_bytes / item_bytes), 1, MAX_BATCH)

    def storage(self, total_bytes: int) -> tuple[Shape, Shape, Shape]:
        """The shapes to allocate for A, B and C."""
        m, n, k = self.m, self.n, self.k
        own_a = self.layout not in ("a-shared", "outer-broadcast")
        own_b = self.layout not in ("b-shared", "outer-broadcast")
        item_bytes = (own_a * m * k + own_b * k * n + m * n) * self.dtype.itemsize
        count = self.count(total_bytes, item_bytes)
        most_pairs = total_bytes // ((m + n) * k * self.dtype.itemsize)
        side = math.isqrt(count) if self.batch else clamp(most_pairs, 1, math.isqrt(count))
        sequences = max(count // HEADS, 1)
        a, b, c = (count, m, k), (count, k, n), (count, m, n)
        shapes: dict[str, tuple[Shape, Shape, Shape]] = {
            "dense": (a, b, c),
            "reversed": (a, b, c),
            "stepped": ((count, m, 2 * k), (count, k, 2 * n), c),
            "equal-rows": ((count, 1, k), b, c),
            "a-transposed": ((count, k, m), b, c),
            "b-transposed": (a, (count, n, k), c),
            "a-shared": (a[1:], b, c),
            "b-shared": (a, b[1:], c),
            "outer-broadcast": ((side, 1, m, k), (1, side, k, n), (side, side, m, n)),
            "sliced": (
                (count, m + SLICE_MARGIN, k + SLICE_MARGIN),
                (count, k + SLICE_MARGIN, n + SLICE_MARGIN),
                c,
            ),
            "head-split": (
                (sequences, m, HEADS, k),
                (sequences, n, HEADS, k),
                (sequences, HEADS, m, n),
            ),
        }
        return shapes[self.layout]

    def views(self, module: Any, a: Any, b: Any) -> tuple[Any, Any]:
        """The operands, from their storage."""
        match self.layout:
            case "a-transposed":
                return a.swapaxes(1, 2), b
            case "b-transposed":
                return a, b.swapaxes(1, 2)
            case "stepped":
                return a[..., ::2], b[..., ::2]
            case "reversed":
                return a[::-1, ::-1], b[..., ::-1]
            case "equal-rows":
                return module.broadcast_to(a, (len(a), self.m, self.k)), b
            case "sliced":
                return a[:, : self.m, : self.k], b[:, : self.k, : self.n]
            case "head-split":
                return a.swapaxes(1, 2), b.swapaxes(1, 2).swapaxes(2, 3)
        return a, b
