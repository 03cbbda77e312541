"""Attention over short sequences. The heads are views, and are read and written in place."""

import numpy as np

import batchlas as bl
from _compare import compare

BATCH, TOKENS, HEADS, WIDTH = 256, 49, 8, 32
rng = np.random.default_rng(0)
qkv = rng.standard_normal((BATCH, TOKENS, 3, HEADS, WIDTH), np.float32)
q, k, v = qkv.transpose(2, 0, 3, 1, 4)
SCALE = WIDTH**-0.5


# These scores are small, so neither form subtracts their maximum.
def plain() -> np.ndarray:
    weights = np.exp(q @ k.mT * SCALE)
    mixed = weights @ v / weights.sum(-1, keepdims=True)
    return mixed.swapaxes(1, 2).reshape(BATCH, TOKENS, HEADS * WIDTH)


def ours() -> np.ndarray:
    weights = bl.matmul(q, k.mT, epilogue=lambda scores: np.exp(scores * SCALE))
    totals = bl.matmul(weights, np.ones((TOKENS, 1), np.float32))
    mixed = np.empty((BATCH, TOKENS, HEADS, WIDTH), np.float32)
    bl.matmul(weights, v, mixed.swapaxes(1, 2), epilogue=np.divide, args=(totals,))
    return mixed.reshape(BATCH, TOKENS, HEADS * WIDTH)


compare("NumPy", plain, ours, 1e-5)
