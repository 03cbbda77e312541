"""The stiffness operator of 4,000 spectral elements of 8x8x8 points, on dpnp arrays."""

from typing import Any

import dpnp
import numpy as np

import batchlas as bl
from _compare import compare

ELEMENTS, N = 4000, 8
rng = np.random.default_rng(0)
D = dpnp.asarray(rng.standard_normal((N, N)))  # stands for the derivative along one axis
u, metric = (dpnp.asarray(rng.random((ELEMENTS, N, N, N))) for _ in range(2))


def slabs(x: Any) -> Any:
    return x.reshape(ELEMENTS, N, N * N)


def plain() -> np.ndarray:
    result = (metric * (u @ D.T)) @ D + D.T @ (metric * (D @ u))
    return (slabs(result) + D.T @ (slabs(metric) * (D @ slabs(u)))).asnumpy()


def ours() -> np.ndarray:
    result = bl.matmul(bl.matmul(u, D.T, epilogue=np.multiply, args=(metric,)), D)
    for x, weights, total in ((u, metric, result), map(slabs, (u, metric, result))):
        flux = bl.matmul(D, x, epilogue=np.multiply, args=(weights,))
        bl.gemm(D, flux, total, beta=1, trans_a="T")
    return slabs(result).asnumpy()


compare("dpnp", plain, ours, 1e-12)
