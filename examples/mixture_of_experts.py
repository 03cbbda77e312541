"""A layer of 32 gated experts, in which each of 256 tokens goes to one."""

import numpy as np

import batchlas as bl
from _compare import compare

TOKENS, EXPERTS, WIDTH, HIDDEN = 256, 32, 1024, 512
rng = np.random.default_rng(0)
x = rng.standard_normal((TOKENS, WIDTH), np.float32)
gate, up = rng.standard_normal((2, EXPERTS, WIDTH, HIDDEN), np.float32) / 32
down = rng.standard_normal((EXPERTS, HIDDEN, WIDTH), np.float32) / 32
chosen = rng.integers(EXPERTS, size=TOKENS)
packed_gate, packed_up, packed_down = map(bl.pack, (gate, up, down))


def plain() -> np.ndarray:
    y = np.empty_like(x)
    for expert in range(EXPERTS):
        rows = x[chosen == expert]
        g = rows @ gate[expert]
        y[chosen == expert] = g / (1 + np.exp(-g)) * (rows @ up[expert]) @ down[expert]
    return y


def ours() -> np.ndarray:
    order, sizes = np.argsort(chosen), np.bincount(chosen, minlength=EXPERTS)
    hidden = bl.grouped_matmul(
        x[order],
        (packed_gate, packed_up),
        group_sizes=sizes,
        epilogue=lambda g, u: bl.ops.silu(g) * u,
    )
    y = np.empty_like(x)
    y[order] = bl.grouped_matmul(hidden, packed_down, group_sizes=sizes)
    return y


compare("NumPy", plain, ours, 1e-5)
