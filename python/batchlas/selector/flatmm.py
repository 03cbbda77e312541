"""Policies for packed weights. They depend on M only by classes, so few kernels serve every M."""

from collections.abc import Iterator

from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..device import Device
from ..mainloops import flatmm
from ..packing import PANEL
from ..policy import CpuFlatmmPolicy
from ..problem import Problem
from . import cpu_policies, gpu_flatmm
from .choice import Choice

#: What a block of K may take of a panel, which stays in L1 while the tiles of rows go by.
PANEL_BLOCK_BYTES = 16 << 10


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    return min(candidates(p, device, k_batch), key=lambda choice: choice.cycles)


def candidates(p: Problem, device: Device, k_batch: int | None = None) -> Iterator[Choice]:
    return (_for_cpu if device.is_cpu else gpu_flatmm.candidates)(
        p.oriented(False), device, k_batch
    )


def _for_cpu(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    packing, lanes = flatmm.packing_of(p), 16 if device.vector_bytes == 64 else 8
    panels = p.items * ceil_div(p.n, PANEL) * ceil_div(p.m, 128)
    slices = k_batch or clamp(min(device.units // panels, p.k // 4096), 1, device.units)
    depth = min(8 * PANEL_BLOCK_BYTES // PANEL // packing.bits, 1024)
    # Weights of a few columns are mostly padding, whose cache lines a narrow tile never reads.
    cols = clamp(next_power_of_two(p.n), 4, PANEL)
    most_rows = 5 if lanes == 8 else 6 if cols == PANEL else 8
    for rows in range(1, most_rows + 1):
        vectors = min(4 if lanes == 16 else {1: 8, 2: 4}.get(rows, 2), 4 * cols // lanes)
        tiles = ceil_div(p.m, rows)
        block_m = rows if tiles == 1 else round_up(128, rows)
        # A tile that reads the weights just once streams best in long runs.
        block_k = 8192 if tiles == 1 and lanes * vectors == 4 * cols else depth
        atom = cpu_policies.vector_atom(p, device)
        policy = CpuFlatmmPolicy(lanes, rows, vectors, block_m, 1024 // p.sums, block_k, atom)
        # Each tile loads and widens the weights again.
        cycles = tiles * (rows + 0.5 + (packing.bits < 16))
        yield Choice(policy, slices, f"tiles of {rows} rows waste the least on M", cycles)
