"""How long a GPU's flatmm takes, in cycles.

Its groups are few and long, so a launch is one or two rounds of them. Memory sets the pace unless
the busiest unit's own work does, or too few weights are in flight. The constants are effective
values fitted to timings on Hopper.
"""

from typing import NamedTuple

from ..arithmetic import ceil_div
from ..device import Device
from ..mainloops import flatmm, warpgroup_flatmm
from ..packing import PANEL, STEP_BYTES
from ..policy import FlatmmPolicy, WarpgroupFlatmmPolicy
from ..problem import WIDEST_ACCESS, Problem
from . import gpu_model
from .gpu_model import norm

#: Memory's rate for a stream of reads, against the dense model's.
MEMORY_SHARE = 1.15
#: What one compute unit takes from L2, and what it issues, in one cycle.
L2_BYTES = 93.0
INSTRUCTIONS = 3.4
#: Multiply-adds of wgmma in one cycle, and the rows that it takes as long for as for fewer.
WGMMA_RATE = 3200.0
WGMMA_ROWS = 98.0
#: Other matrix instructions, and those in float64, against the dense model's rate.
ATOM_SHARE = 1.6
FLOAT64_ATOM_SHARE = 0.9
#: Instructions for a wave to widen 32 weights, to pass one slab or turn, and to copy 16 bytes of A
#: a lane: directly, or through registers.
WIDENING_COST = 1.5
SLAB_COST = 24.0
TURN_COST = 84.0
COPY_COST = 13.0
UNALIGNED_COPY_COST = 36.0
#: The cycles that a lone wave takes for one instruction, beyond what memory hides.
LONE_WAVE_CYCLES = 0.2
MEMORY_LATENCY = 810.0
#: From a group's start to its first product, to meet in a cluster, and to write four sums.
START_CYCLES = 1200.0
WARPGROUP_START_CYCLES = 1500.0
CLUSTER_CYCLES = 1200.0
QUAD_CYCLES = 14.0
#: How often those count against a group that others could hide.
EXPOSED_STARTS = 2.3
#: The exponent by which uneven use of the units slows memory.
IMBALANCE = 0.12
#: The order of the norms that combine the limits.
OVERLAP = 2.0
#: The share of the units that clusters of more than two can use: they must lie side by side.
CLUSTER_SHARE = 0.9
#: How much of the registers an estimate may take, since compilers need some more.
REGISTER_SHARE = 0.88
SPILL_PENALTY = 10


class Needs(NamedTuple):
    """Of one work-group."""

    block: tuple[int, int, int]
    threads: int
    resident: int
    #: The cycles that one slab takes of its unit, and those that it takes if it has the unit alone.
    busy: float
    alone: float
    start: float
    penalty: float = 1


def _registers(p: Problem, policy: FlatmmPolicy, device: Device, s: flatmm.Shape) -> int:
    packing, atom = flatmm.packing_of(p), s.atom
    rows, cols = policy.block[0] // policy.waves[0], p.sums * policy.block[1] // policy.waves[1]
    copies, input_size = (atom.copies, atom.input.itemsize) if atom else (1, 4)
    scaled = packing.scale_dtype is not None
    # One step of one panel, as loaded and as taken, and then as one block of operands.
    loaded = (STEP_BYTES * copies + 8 * packing.scale_row_bytes) // 4 // s.lanes
    widened = (
        (input_size * 8 != packing.bits)
        * min(32, packing.step)
        * PANEL
        * input_size
        // 4
        * copies
        // s.lanes
    )
    registers = 52 + (3 + 2 * scaled + 2 * (input_size == 8)) * rows * cols // s.lanes // 2
    registers += cols // PANEL * (2 * policy.steps_ahead * loaded + widened)
    # AMD's compiler reads all of a block's A from LDS before it multiplies any.
    registers += device.is_amd * rows * 32 * input_size // 4 * (copies if atom else 4) // s.lanes
    asynchronous = device.compute_capability >= 80 and p.a.line_alignment(p.m, p.k) == WIDEST_ACCESS
    return registers + (not asynchronous) * policy.block[0] * s.block_k * p.a.size // s.threads // 2


def _scaling(p: Problem, products: float) -> float:
    """In instructions."""
    packing = flatmm.packing_of(p)
    return (packing.scale_dtype is not None) * products / min(packing.group_size, packing.step) / 32


def _streaming(p: Problem, policy: FlatmmPolicy, device: Device) -> Needs:
    s, bits = flatmm.shape(p, policy, device), flatmm.packing_of(p).bits
    (block_m, block_n, _), (waves_m, waves_n, _) = policy.block, policy.waves
    atom, waves, registers = s.atom, ceil_div(s.threads, 32), _registers(p, policy, device, s)
    weights = waves_m * p.sums * block_n * s.block_k
    products = weights * block_m // waves_m
    a_bytes = min(p.m, block_m) * s.block_k * p.a.size
    a_reads = block_m * s.block_k * p.a.size * waves_n * (atom.copies if atom else PANEL // 2)
    widened = (atom.input.itemsize * 8 if atom else 32) != bits
    aligned = p.a.line_alignment(p.m, p.k) == WIDEST_ACCESS

    instructions = products / (atom.m * atom.n * atom.k if atom else 32) + _scaling(p, products)
    instructions += weights * (widened * WIDENING_COST + bits / 24) / 32 + waves * SLAB_COST
    instructions += (a_reads + a_bytes * (COPY_COST if aligned else UNALIGNED_COPY_COST)) / 512
    rate = gpu_model.fma_rate(p.value, device)
    if atom:
        share = FLOAT64_ATOM_SHARE if atom.input.itemsize == 8 else ATOM_SHARE
        rate = share * gpu_model.atom_rate(atom, device)
    busy = norm(
        OVERLAP,
        products / rate,
        a_reads / gpu_model.LDS_BYTES,
        instructions / INSTRUCTIONS,
        (a_bytes + weights * bits / 8) / L2_BYTES,
    )
    own = products / rate * 4 / min(waves, 4) + instructions / waves * LONE_WAVE_CYCLES
    alone = norm(OVERLAP, own, MEMORY_LATENCY * s.slab_steps / policy.steps_ahead)
    resident = gpu_model.resident(device, s.threads, registers, s.lds_bytes)
    excess = registers / REGISTER_SHARE / gpu_model.max_registers(device)
    block, penalty = (block_m, block_n, s.block_k), SPILL_PENALTY * excess if excess > 1 else 1
    return Needs(block, s.threads, resident, busy, alone, START_CYCLES, penalty)


def _through_lds(p: Problem, policy: WarpgroupFlatmmPolicy) -> Needs:
    (rows, cols, _), depth = policy.block, warpgroup_flatmm.block_k(p, policy)
    bits, threads = flatmm.packing_of(p).bits, warpgroup_flatmm.threads(policy)
    weights, warpgroups = p.sums * cols * depth, threads // 128
    arithmetic = weights * max(rows, WGMMA_ROWS) / WGMMA_RATE
    turns = cols // PANEL * depth / warpgroup_flatmm.turn_k(p, policy)
    instructions = weights * (bits < 16) * WIDENING_COST / 32 + _scaling(p, weights * rows)
    instructions += turns * TURN_COST
    traffic = min(p.m, rows) * depth * p.a.size + weights * bits / 8
    busy = norm(OVERLAP, arithmetic, instructions / INSTRUCTIONS, traffic / L2_BYTES)
    own = (arithmetic + instructions / 4 * LONE_WAVE_CYCLES) / warpgroups
    alone = norm(OVERLAP, own, MEMORY_LATENCY / (policy.stages - 1))
    return Needs(
        (rows, cols, depth), threads, policy.resident_groups, busy, alone, WARPGROUP_START_CYCLES
    )


def needs(p: Problem, policy: FlatmmPolicy | WarpgroupFlatmmPolicy, device: Device) -> Needs:
    if isinstance(policy, FlatmmPolicy):
        return _streaming(p, policy, device)
    return _through_lds(p, policy)


def cycles(p: Problem, device: Device, group: Needs, slices: int) -> float:
    rows, cols, depth = group.block
    groups = p.items * ceil_div(p.m, rows) * ceil_div(p.n, cols) * slices
    slabs, cluster = ceil_div(p.k, slices * depth), flatmm.cluster(slices, device)
    on_busiest = ceil_div(groups, int(device.units * (CLUSTER_SHARE if cluster > 2 else 1)) or 1)
    together = min(on_busiest, group.resident)
    quads = p.sums * min(p.m, rows) * cols / 4 / group.threads
    ends = group.start + quads * (QUAD_CYCLES + p.epilogue.cost) + (cluster > 1) * CLUSTER_CYCLES

    def one_round(sharing: int) -> float:
        return norm(
            OVERLAP, sharing * slabs * group.busy, slabs * group.alone + EXPOSED_STARTS * ends
        )

    rounds, rest = divmod(on_busiest, together)
    memory = p.bytes_moved / device.units / (MEMORY_SHARE * gpu_model.memory_rate(device))
    memory *= (on_busiest * device.units / groups) ** IMBALANCE
    total = norm(OVERLAP, memory, rounds * one_round(together) + (rest > 0) * one_round(rest))
    total += ends + together * group.busy
    return total * group.penalty + (cluster == 1) * gpu_model.reduction_cycles(p, device, slices)
