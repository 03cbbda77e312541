"""Seeded random calls against NumPy, with guard bands. `--cases` sets how many."""

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import accuracy, dtypes
from support import ALL_TYPES, assert_guards_intact, blank, operand

SHARDS = 16
LAYOUTS = ["dense", "dense", "transposed", "fortran", "sliced", "stepped", "reversed"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def draw(rng, dtype, b_dtype=None, out_dtype=None):
    """Mostly small products. A few are large, or so many that their sizes are compiled in."""
    m, n, k = (int(2 ** rng.uniform(0, 6.5)) * (rng.random() > 0.01) for _ in "mnk")
    batch = tuple(rng.integers(1, 4, rng.integers(3)))
    if (kind := rng.random()) < 0.08:
        batch = (260,)
    elif kind < 0.12:
        m, n, k = (int(2 ** rng.uniform(0, 10)) for _ in "mnk")
        m, n, k = (m % 12 + 1, n % 12 + 1, 90_001) if rng.random() < 0.1 else (m, n, k)
        batch = (max(min(10**7 // (m * n * k), 10**6 // (m * k + k * n + m * n), 3000), 1),)

    def array(dtype, *shape):
        own = [1 if rng.random() < 0.15 else extent for extent in batch]
        seed = rng.integers(1000)
        return operand((*own, *shape), dtype, rng.choice(LAYOUTS), rng.integers(4), seed)

    a, b = array(dtype, m, k), array(b_dtype or dtype, k, n)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n)
    return a, b, blank(shape, out_dtype or dtype, rng.choice(LAYOUTS), rng.integers(4))


def check_matmul(rng):
    a, b, out = draw(rng, rng.choice(ALL_TYPES))
    support.matmul(a, b, out, k_batch=rng.choice([None] * 9 + [3]))
    return a, b, out, accuracy.wrong_elements(a, b, out) == 0


def check_mixed_types(rng):
    """The product is made in the operands' promoted type, and only then cast to the output's."""
    types = [np.dtype(rng.choice(ALL_TYPES)) for _ in range(rng.integers(1, 3))] * 2
    product = dtypes.product_type(*types[:2], None, "safe")
    stored = rng.choice([x for x in ALL_TYPES if np.can_cast(product, x)])
    a, b, out = draw(rng, types[0].name, types[1].name, stored)
    support.matmul(a, b, out)
    if not dtypes.is_inexact(product):
        return a, b, out, np.array_equal(out, (a @ b).astype(stored))
    made = (out if product.kind == "c" else out.real).astype(product)
    is_right = accuracy.wrong_elements(a, b, made) == 0
    return a, b, out, is_right and np.array_equal(made.astype(stored), out)


def check_non_finite(rng):
    a, b, out = draw(rng, rng.choice(FLOATS))
    for x in (a, b) * 2:
        if x.size:
            x[tuple(rng.integers(x.shape))] = rng.choice([np.nan, np.inf, -np.inf])
    support.matmul(a, b, out)
    with np.errstate(invalid="ignore"):
        wanted = np.einsum("...mk,...kn->...mn", a.astype(float), b.astype(float))
    # Zero times infinity is NaN, which einsum's plain loop never skips.
    return a, b, out, accuracy.is_close(out, wanted, 4 * a.shape[-1])


def check_gemm(rng):
    a, b, c = draw(rng, rng.choice([*FLOATS, "complex64"]))
    c[...] = old = operand(c.shape, c.dtype)
    support.gemm(a, b, c, alpha=0.5, beta=-2)
    wide = np.promote_types(dtypes.computed_as(a.dtype), float)
    wanted = 0.5 * a.astype(wide) @ b.astype(wide) - 2 * old.astype(wide)
    return a, b, c, accuracy.is_close(c, wanted, a.shape[-1])


def check_flatmm(rng):
    a, b, out = draw(rng, rng.choice(FLOATS[:3]))
    support.flatmm(a, support.pack(b), out)
    return a, b, out, accuracy.wrong_elements(a, b, out) == 0


@pytest.mark.parametrize("shard", range(SHARDS))
def test_random_calls(shard, request):
    for seed in range(shard, request.config.getoption("--cases"), SHARDS):
        rng = np.random.default_rng(seed)
        check = rng.choice(
            [check_matmul, check_mixed_types, check_non_finite, check_gemm, check_flatmm],
            p=[0.6, 0.1, 0.15, 0.1, 0.05],
        )
        a, b, out, is_right = check(rng)
        assert is_right, (seed, check.__name__, bl.plan(*support.placed([a, b, out])))
        assert_guards_intact(out)
