"""Policies for packed weights. They depend on M only by classes, so few kernels serve every M."""

from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..device import Device
from ..mainloops import flatmm
from ..packing import PANEL
from ..policy import CpuFlatmmPolicy
from ..problem import Problem
from . import cpu, cpu_model, cpu_policies, gpu, gpu_flatmm
from .choice import Choice

#: What a block of K may take of a panel, which stays in L1 while the tiles of rows go by.
PANEL_BLOCK_BYTES = 16 << 10
#: Cycles for each vector of outputs, whose lanes along K are added, and for each vector of A.
FOLDING, COPYING = 14, 5
#: Cycles to unpack one weight, and to start that kernel.
UNPACKING, SECOND_LAUNCH = 4, 100_000
#: Unpacking must gain this much, since it brings more kernels to compile.
LEAST_GAIN = 1.2
#: Larger weights have little padding, and do as well packed.
MAX_UNPACKED_BYTES = 1 << 20
#: In cycles. Small weights take a GPU so long only with many rows, for which the tiles of an
#: ordinary product are better shaped. The call then also hides a second launch.
LONG_GPU_CALL = 50_000
UNPACKED = "so many rows repay unpacking the weights"


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    best = min(candidates(p, device, k_batch), key=lambda choice: choice.cycles)
    if not device.is_cpu and _has_small_plain_form(p) and best.cycles > LONG_GPU_CALL:
        plain = gpu.choose(p.oriented(False).unpacked(), device, k_batch)
        return replace(plain, reason=f"{UNPACKED}; {plain.reason}")
    return best


def _has_small_plain_form(p: Problem) -> bool:
    weight_bytes = p.distinct_items(p.b) * flatmm.packing_of(p).matrix_bytes(p.k, p.n)
    return p.can_unpack and weight_bytes <= MAX_UNPACKED_BYTES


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
    atom = cpu_policies.vector_atom(p, device)
    padded_n, padded_k = round_up(p.n, cols), round_up(p.k, packing.step)
    row_cycles = p.items * p.sums * padded_n * padded_k / (2 * lanes * cpu_model.depth(atom))
    ends = p.items * p.m * (FOLDING * padded_n + COPYING * padded_k) / lanes
    for rows in range(1, most_rows + 1):
        vectors = min(4 if lanes == 16 else {1: 8, 2: 4}.get(rows, 2), 4 * cols // lanes)
        tiles = ceil_div(p.m, rows)
        block_m = rows if tiles == 1 else round_up(128, rows)
        # A tile that reads the weights just once streams best in long runs.
        block_k = 8192 if tiles == 1 and lanes * vectors == 4 * cols else depth
        policy = CpuFlatmmPolicy(lanes, rows, vectors, block_m, 1024 // p.sums, block_k, atom)
        # Each tile loads and widens the weights again.
        cycles = tiles * (rows + 0.5 + (packing.bits < 16)) * row_cycles + ends
        yield Choice(policy, slices, f"tiles of {rows} rows waste the least on M", cycles)
    if _has_small_plain_form(p) and ends > SECOND_LAUNCH:
        yield _unpacked(p, device, k_batch)


def _unpacked(p: Problem, device: Device, k_batch: int | None) -> Choice:
    plain = min(cpu.candidates(p.unpacked(), device), key=lambda choice: choice.cycles)
    weights = p.distinct_items(p.b) * round_up(p.n, PANEL) * p.k
    return replace(
        plain,
        k_batch=k_batch or 1,
        reason=f"{UNPACKED}; {plain.reason}",
        cycles=LEAST_GAIN * (plain.cycles + UNPACKING * weights + SECOND_LAUNCH),
    )
