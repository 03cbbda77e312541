"""The gated MLP block of Llama 3 8B, with random weights, on 8 tokens. It needs PyTorch."""

from typing import Any

import torch
from torch.nn.functional import linear, silu

import batchlas as bl
from _compare import compare

TOKENS, WIDTH, HIDDEN = 8, 4096, 14336
torch.manual_seed(0)
place = {"dtype": torch.bfloat16, "device": "cuda" if torch.cuda.is_available() else "cpu"}
x = torch.randn(TOKENS, WIDTH, **place)
gate, up, down = (
    torch.empty(shape, **place).uniform_(-0.03, 0.03)
    for shape in ((HIDDEN, WIDTH), (HIDDEN, WIDTH), (WIDTH, HIDDEN))
)
packed_gate, packed_up, packed_down = (bl.pack(w.T) for w in (gate, up, down))


def plain() -> Any:
    y = x + linear(silu(linear(x, gate)) * linear(x, up), down)
    return y.float().numpy(force=True)


def ours() -> Any:
    hidden = bl.flatmm(x, (packed_gate, packed_up), epilogue=lambda g, u: bl.ops.silu(g) * u)
    y = bl.flatmm(hidden, packed_down, epilogue=lambda total, residual: residual + total, args=(x,))
    return y.float().numpy(force=True)


compare("PyTorch", plain, ours, 2e-2)
