"""The products that are timed."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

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
)
HEADS = 8
SLICE_MARGIN = 4

Shape = tuple[int, ...]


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

    @property
    def name(self) -> str:
        layout = "" if self.layout == "dense" else f" {self.layout}"
        return f"{self.m}x{self.n}x{self.k} {self.dtype.name}{layout}"

    def storage(self, total_bytes: int) -> tuple[Shape, Shape, Shape]:
        """The shapes to allocate for A, B and C."""
        m, n, k = self.m, self.n, self.k
        own_a = self.layout not in ("a-shared", "outer-broadcast")
        own_b = self.layout not in ("b-shared", "outer-broadcast")
        item_bytes = (own_a * m * k + own_b * k * n + m * n) * self.dtype.itemsize
        count = self.batch or max(round(total_bytes / item_bytes), 1)
        side, sequences = math.isqrt(count), max(count // HEADS, 1)
        a, b, c = (count, m, k), (count, k, n), (count, m, n)
        shapes: dict[str, tuple[Shape, Shape, Shape]] = {
            "dense": (a, b, c),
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

    def views(self, a: Any, b: Any) -> tuple[Any, Any]:
        """The operands, from their storage."""
        match self.layout:
            case "a-transposed":
                return a.swapaxes(1, 2), b
            case "b-transposed":
                return a, b.swapaxes(1, 2)
            case "sliced":
                return a[:, : self.m, : self.k], b[:, : self.k, : self.n]
            case "head-split":
                return a.swapaxes(1, 2), b.swapaxes(1, 2).swapaxes(2, 3)
        return a, b


def _suite(name: str, *rows: tuple[Any, ...]) -> list[Case]:
    """Each row is a size or (M, N, K), then the types, then a layout if it is not dense."""
    cases = []
    for size, types, *layout in rows:
        m, n, k = size if isinstance(size, tuple) else (size,) * 3
        cases += [Case(name, m, n, k, np.dtype(dtype), *layout) for dtype in types.split()]
    return cases


def random_cases(seed: int, count: int) -> list[Case]:
    """Shapes that nothing was tuned for: sizes from 1 to 300, in mixed types and layouts."""
    rng = random.Random(seed)
    types = ("float16", "bfloat16", "float32", "float64", "complex64")
    return [
        Case("random", m, n, k, np.dtype(rng.choice(types)), rng.choice(LAYOUTS[:3]))
        for m, n, k in ([rng.randint(1, 300) for _ in "mnk"] for _ in range(count))
    ]


_REALS, _HALVES = "float32 float64", "float16 bfloat16"

SUITES = {
    "small": _suite(
        "small",
        (2, _REALS),
        (3, f"{_REALS} complex64 complex128"),
        ((3, 1, 3), "float32 complex64"),
        (4, _REALS),
        (6, _REALS),
        (8, f"{_REALS} complex64"),
        (9, "float64"),
        (13, _REALS),
        (16, f"{_REALS} complex64"),
        ((20, 9, 20), _REALS),
        (23, "float64"),
        (32, _REALS),
        ((8, 8, 32), "float32 complex64", "b-transposed"),
    ),
    "views": _suite(
        "views",
        ((10, 100, 10), "float64", "a-shared"),
        ((100, 10, 10), "float64", "b-shared"),
        ((56, 9, 56), _REALS, "a-shared"),
        (6, _REALS, "a-shared"),
        (4, "float32", "outer-broadcast"),
        (12, _REALS, "sliced"),
        ((32, 32, 64), "float32", "head-split"),
    ),
    "medium": _suite(
        "medium",
        (48, _REALS),
        ((56, 9, 56), _REALS),
        (64, f"{_REALS} complex64"),
        (65, _REALS),
        (100, f"{_REALS} complex128"),
        (128, _REALS),
        ((36, 425, 36), "float64"),
        ((197, 197, 64), "float32", "b-transposed"),
        ((197, 64, 197), "float32"),
        ((128, 1, 128), "float32"),
    ),
    "large": _suite(
        "large",
        (256, f"{_REALS} complex64"),
        (512, f"{_REALS} {_HALVES}"),
        (512, "float32", "a-transposed"),
        ((512, 512, 64), "float32 bfloat16", "b-transposed"),
        (1000, f"{_REALS} float16"),
        (2048, "float32 bfloat16"),
    ),
    "narrow": _suite(
        "narrow",
        (4, f"{_HALVES} int32"),
        (16, f"{_HALVES} int8 int32 int64"),
        ((49, 49, 32), _HALVES, "b-transposed"),
        (64, f"{_HALVES} int8 int32 bool"),
        ((197, 197, 64), _HALVES, "b-transposed"),
    ),
    "random": random_cases(seed=2027, count=60),
}
