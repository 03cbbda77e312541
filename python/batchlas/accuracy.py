"""How far a correct product may lie from the exact one."""

import ml_dtypes
import numpy as np

from . import dtypes
from .dtypes import DType


def random_values(
    rng: np.random.Generator, shape: int | tuple[int, ...], dtype: DType
) -> np.ndarray:
    """Operands that show up mistakes: integers that wrap, and booleans that are mostly false."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.12)
    if dtype == dtypes.int4:
        return rng.integers(-8, 8, shape).astype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.uniform(-1, 1, shape)
    return (values + 1j * rng.uniform(-1, 1, shape) if dtype.kind == "c" else values).astype(dtype)


def wrong_elements(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> int:
    """Counts the elements of `result` that no correct `a @ b` in its type could have."""
    dtype = result.dtype
    a, b = a.astype(dtype), b.astype(dtype)
    if not dtypes.is_inexact(dtype):
        return int(np.count_nonzero(result != a @ b))
    wide = np.result_type(dtypes.sum_type(dtype), np.float64)
    a, b = a.astype(wide), b.astype(wide)
    exact = a @ b
    # Rounding errors add up like a random walk, so few sums use a tenth of this allowance.
    summing = 4 * np.sqrt(a.shape[-1] + 2) * np.finfo(dtypes.sum_type(dtype)).eps
    stored = ml_dtypes.finfo(dtype)
    rounding = float(stored.eps) / 2 * abs(exact) + float(stored.smallest_subnormal)
    bound = summing * (abs(a) @ abs(b)) + rounding
    return int(np.count_nonzero(~(abs(result.astype(wide) - exact) <= bound)))


def is_close(result: np.ndarray, wanted: np.ndarray, k: int) -> bool:
    """For what an epilogue has made of sums of `k` products, with a few roundings on the way."""
    if not dtypes.is_inexact(result.dtype):
        return np.array_equal(result, wanted.astype(result.dtype))
    sums = dtypes.sum_type(result.dtype)
    share = 3 * float(ml_dtypes.finfo(result.dtype).eps) + 8 * np.sqrt(k + 2) * np.finfo(sums).eps
    result, wanted = (x.astype(np.result_type(sums, np.float64)) for x in (result, wanted))
    finite = abs(wanted[np.isfinite(wanted)])
    return np.allclose(result, wanted, share, share * finite.sum() / max(finite.size, 1), True)
