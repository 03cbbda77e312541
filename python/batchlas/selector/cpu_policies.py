"""Builds CPU policies: register tiles that fit, and blocks around them."""

from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..atoms import VECTOR_ATOMS
from ..device import Device
from ..policy import CpuPolicy, DotPolicy
from ..problem import Problem
from . import cpu_model

BLOCK_STEPS = 256
#: Multiply-adds in a loop's body. Compile time grows steeply beyond this.
MAX_UNROLLED = 100
#: With so few rows of A, reading a large B from memory takes about as long as multiplying by it.
THIN_ROWS = 32


def lanes_for(p: Problem, device: Device, length: int | None = None) -> int:
    """A whole register, or less for a short `length`."""
    native = device.vector_bytes // cpu_model.lane_bytes(p)
    return min(native, next_power_of_two(length or native))


def registers(device: Device) -> int:
    return 32 if device.vector_bytes == 64 else 16


def tallest(p: Problem, device: Device, vectors: int) -> int:
    """The most rows that fit the registers beside a row of B and a value of A."""
    free = registers(device)
    if not dtypes.is_inexact(p.value):
        free -= 1 if cpu_model.lane_bytes(p) == 4 else 4  # for products, which are not fused
    return min((free // dtypes.parts(p.value) - vectors - 1) // vectors, 12)


def vector_atom(p: Problem, device: Device) -> str | None:
    # Where there is AMX, vdpbf16ps is slower than the two plain instructions it replaces.
    fast_bfloat16 = "avx512_bf16" in device.features and "amx_bf16" not in device.features
    for name, atom in VECTOR_ATOMS.items():
        if atom.suits(p) and (atom.element != dtypes.bfloat16 or fast_bfloat16):
            return name
    return None


def _unroll(p: Problem, rows: int, vectors: int) -> int:
    products = rows * vectors * dtypes.parts(p.value) ** 2
    return next(steps for steps in (8, 4, 2, 1) if steps * products <= MAX_UNROLLED or steps == 1)


def cache_blocked(p: Problem, lanes: int, rows: int, vectors: int, atom: str | None) -> CpuPolicy:
    """Blocks for any size: a panel of B stays in L1 while a band of A goes by from L2."""
    size, panel = dtypes.accumulator(p.value).itemsize, lanes * vectors
    block_n = round_up((512 << 10) // BLOCK_STEPS // size, panel)
    block_k = BLOCK_STEPS * cpu_model.depth(atom)
    band_rows, block_m = round_up(48, rows), round_up(512, rows)
    unroll_k = _unroll(p, rows, vectors)
    return CpuPolicy(
        lanes, rows, vectors, band_rows, block_m, block_n, block_k, unroll_k, atom=atom
    )


def streaming(p: Problem, policy: CpuPolicy, block_m: int) -> CpuPolicy:
    """Blocks that are long runs of B's memory, and small enough for the next to wait in L2."""
    panel, size = policy.lanes * policy.tile_vectors, dtypes.accumulator(p.value).itemsize
    if p.b.by_rows(p.k, p.n):
        # Each block also reads and writes the sums, which more rows can afford less often.
        fewest = 8 if p.m <= 4 else 32
        block_k = clamp(next_power_of_two(ceil_div(32 << 10, p.n * size)), fewest, BLOCK_STEPS)
        block_n = round_up((128 << 10) // block_k // max(p.b.size, size // 2), panel)
    else:
        block_n, block_k = panel, min(2048 // p.b.size, 1024)
    return replace(policy, band_rows=block_m, block_m=block_m, block_n=block_n, block_k=block_k)


def dot_policy(p: Problem, device: Device, fixed: bool) -> DotPolicy:
    parts = dtypes.parts(p.value)
    # Complex tiles have room for several rows or columns. Interleaved columns must go together.
    wide = parts == 1 or (p.m == 1 and p.b.row != 1)
    cols = ceil_div(p.n, ceil_div(p.n, 3 if wide else 1))
    rows = 1 if p.m == 1 else min(4 // parts, p.m) if fixed else 4 // parts
    return DotPolicy(lanes_for(p, device, p.k if fixed else None), rows, cols, fixed_sizes=fixed)
