"""The lists of cases."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dtypes
from .cases import LAYOUTS, Case

DEFAULT_SEED = 2027


def _suite(name: str, *rows: tuple[Any, ...], **common: Any) -> list[Case]:
    """Each row is a size or (M, N, K), then the types, then a layout if it is not dense."""
    cases = []
    for size, types, *layout in rows:
        m, n, k = size if isinstance(size, tuple) else (size,) * 3
        cases += [
            Case(name, m, n, k, np.dtype(dtype), *layout, **common) for dtype in types.split()
        ]
    return cases


def _random(rng: random.Random) -> Iterator[Case]:
    """Sizes from 1 to 300, in mixed types and layouts."""
    types = ("float16", "bfloat16", "float32", "float64", "complex64")
    for _ in range(60):
        m, n, k = (rng.randint(1, 300) for _ in "mnk")
        yield Case("random", m, n, k, np.dtype(rng.choice(types)), rng.choice(LAYOUTS[:3]))


def _wide_case(rng: random.Random) -> Case:
    def size(least: float, most: float) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    m, n, k = (size(1, 2000) for _ in "mnk")
    extremes = [(1, 1, k), (m, n, 1), (size(1, 8), size(1, 8), 10**6)]
    m, n, k = rng.choices([(m, n, k), *extremes], [17, 1, 1, 1])[0]
    call = rng.choices(["matmul", "gemm", "flatmm", "experts", "lists"], [12, 3, 2, 1, 1])[0]
    types = [dtypes.float32, dtypes.float16, dtypes.bfloat16]
    if call != "flatmm":
        types += [dtypes.float32, dtypes.float64, dtypes.float64, np.dtype("c8"), np.dtype("c16")]
    if call == "matmul" and rng.random() < 0.25:
        types = [x for x in dtypes.KERNEL_NAMES if x.kind in "biu"]
    strided = call in ("matmul", "gemm") and rng.random() < 0.6
    return Case(
        "wide",
        m,
        n,
        k,
        rng.choice(types),
        rng.choice(LAYOUTS[1:]) if strided else "dense",
        batch=1 if rng.random() < 0.1 else None,
        call=call,
        fill=1 / size(1, 10),
        arrays=rng.choice(["dpnp", "numpy", "torch"]),
        out=call == "gemm" or rng.random() < 0.5,
    )


def _wide(rng: random.Random) -> Iterator[Case]:
    """Any call, type, layout and kind of array, at sizes from 1 to 2,000 and at extreme shapes."""
    return (_wide_case(rng) for _ in range(80))


_REALS, _HALVES = "float32 float64", "float16 bfloat16"
_LISTS = Case("lists", 26, 26, 26, dtypes.float32, batch=20_000, call="lists")

FIXED = {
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
    "decode": _suite(
        "decode",
        ((1, 4096, 4096), _HALVES),
        ((4, 14336, 4096), "bfloat16"),
        ((16, 4096, 4096), "bfloat16"),
        ((32, 14336, 4096), "bfloat16"),
        ((16, 4096, 14336), "bfloat16"),
        ((64, 2112, 7168), "bfloat16"),
        ((128, 7168, 2048), "bfloat16"),
        call="flatmm",
    ),
    "gated": _suite(
        "gated",
        ((8, 14336, 4096), "bfloat16"),
        ((32, 1536, 2048), "bfloat16"),
        ((20, 2048, 7168), _HALVES),
        call="gated",
    ),
    "experts": [
        Case("experts", 20, 2048, 4096, dtypes.bfloat16, batch=32, call=call)
        for call in ("experts", "packed-experts")
    ],
    "lists": [
        replace(_LISTS, arrays=library, alone=True)
        for library in ("dpnp", "numpy", "torch", "cupy")
    ],
    "planned": [
        replace(_LISTS, suite="planned", call="planned-lists", dtype=dtype)
        for dtype in (dtypes.float32, dtypes.float64)
    ],
    "sizes": _suite(
        "sizes", *((size, "float32") for size in (2, 3, 4, 6, 9, 13, 16, 24, 33, 48, 65, 100, 256))
    ),
}
FIXED |= {
    weights.name: [
        replace(case, suite=weights.name, weights=weights)
        for case in FIXED["decode"]
        if case.m <= 32 and case.dtype == dtypes.bfloat16
    ]
    for weights in (dtypes.int8, dtypes.int4)
}
FIXED["fused"] = [
    replace(case, suite="fused", call="gelu") for case in FIXED["medium"] if case.dtype.kind == "f"
]
_SEEDED = {"random": _random, "wide": _wide}
NAMES = (*FIXED, *_SEEDED)


def cases(suite: str, seed: int = DEFAULT_SEED) -> list[Case]:
    return FIXED[suite] if suite in FIXED else list(_SEEDED[suite](random.Random(seed)))
