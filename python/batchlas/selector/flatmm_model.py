"""How long a GPU's flatmm takes, in cycles. The constants are fitted to timings on Hopper.

Its groups are few and long, so a launch is one or two rounds of them. Memory sets the pace unless
the busiest unit's own work does, or too few weights are in flight.
"""

from typing import NamedTuple

from ..arithmetic import ceil_div, round_up
from ..device import Device
from ..mainloops import flatmm, warpgroup_flatmm
from ..packing import PANEL, STEP_BYTES
from ..policy import FlatmmPolicy, WarpgroupFlatmmPolicy
from ..problem import Problem
from . import gpu_model

#: What one compute unit takes from memory, and from L2, in one cycle.
DRAM_BYTES = 13.5
L2_BYTES = 40.0
#: Multiply-adds of wgmma in one cycle, and the rows that it takes as long for as for fewer.
WGMMA_RATE = 2000.0
WGMMA_ROWS = 24.0
#: The share of the dense model's arithmetic rate, and instructions in a cycle.
ATOM_SHARE = 1.2
INSTRUCTIONS = 3.0
#: Instructions for a wave to widen 32 weights, to pass one slab, and to copy 16 bytes of A a lane.
WIDENING_COST = 2.0
SLAB_COST = 40.0
COPY_COST = 20.0
#: A wave's cycles for one of its instructions, and a warpgroup's to start and end one turn.
LONE_WAVE_CYCLES = 2.0
TURN_CYCLES = 150.0
MEMORY_LATENCY = 1100.0
COPY_ENGINE_LATENCY = 1500.0
#: From a group's start to its first product, to meet in a cluster, and to write a quad of sums.
START_CYCLES = 1500.0
WARPGROUP_START_CYCLES = 2500.0
CLUSTER_CYCLES = 1000.0
QUAD_CYCLES = 100.0
READ_CYCLES = 20.0
#: The share of a unit that clusters of more than two can use: they must lie side by side.
CLUSTER_SHARE = 0.9
#: How much of a group's start is hidden if it has room to begin beside the previous kernel.
EARLY_CYCLES = 500.0
#: The order of the norm that combines the limits.
OVERLAP = 4.0
#: How much of the registers an estimate may take, since compilers need some more.
REGISTER_SHARE = 0.88
SPILL_PENALTY = 10


class Needs(NamedTuple):
    """Of one work-group."""

    block: tuple[int, int, int]
    threads: int
    waves_k: int
    resident: int
    #: The cycles that one slab takes of its unit, and those that it takes if it has the unit alone.
    busy: float
    alone: float
    start: float
    penalty: float = 1


def _norm(*times: float) -> float:
    return gpu_model.norm(OVERLAP, *times)


def _slab_bytes(p: Problem, rows: int, cols: int, depth: int) -> float:
    return depth * (min(p.m, rows) * p.a.size + p.sums * cols * flatmm.packing_of(p).bits / 8)


def _registers(p: Problem, policy: FlatmmPolicy, device: Device, s: flatmm.Shape) -> int:
    packing, atom = flatmm.packing_of(p), s.atom
    rows, cols = policy.block[0] // policy.waves[0], p.sums * policy.block[1] // policy.waves[1]
    copies, input_size = (atom.copies, atom.input.itemsize) if atom else (1, 4)
    scaled = packing.scale_dtype is not None
    # One step of one panel, as loaded and as taken, and then as one block of operands.
    loaded = (STEP_BYTES * copies + 8 * packing.scale_row_bytes) // 4 // s.lanes
    widened = (input_size * 8 != packing.bits) * 32 * PANEL * input_size // 4 * copies // s.lanes
    registers = 52 + (3 + 2 * scaled) * rows * cols // s.lanes // 2
    registers += cols // PANEL * (2 * policy.steps_ahead * loaded + widened)
    # AMD's compiler reads all of a block's A from LDS before it multiplies any.
    registers += device.is_amd * rows * 32 * input_size // 4 * (copies if atom else 4) // s.lanes
    asynchronous = device.compute_capability >= 80 and p.a.line_alignment(p.m, p.k) == 16
    return registers + (not asynchronous) * policy.block[0] * s.block_k * p.a.size // s.threads // 2


def _streaming(p: Problem, policy: FlatmmPolicy, device: Device) -> Needs:
    s, packing = flatmm.shape(p, policy, device), flatmm.packing_of(p)
    (block_m, block_n, _), (waves_m, waves_n, waves_k) = policy.block, policy.waves
    atom, waves, registers = s.atom, ceil_div(s.threads, 32), _registers(p, policy, device, s)
    weights = waves_m * p.sums * block_n * s.block_k
    products = weights * block_m // waves_m
    rate = gpu_model.atom_rate(atom, device) if atom else gpu_model.fma_rate(p.value, device)
    a_bytes = block_m * s.block_k * p.a.size
    a_reads = a_bytes * waves_n * (atom.copies if atom else PANEL // 2)
    widened = (atom.input.itemsize * 8 if atom else 32) != packing.bits

    instructions = products / (atom.m * atom.n * atom.k if atom else 32) + a_reads / 512
    instructions += weights * (widened * WIDENING_COST + packing.bits / 24) / 32
    if packing.scale_dtype is not None:
        instructions += products / min(packing.group_size, packing.step) / 32
    copies = a_bytes / 512 * (1 if p.a.line_alignment(p.m, p.k) == 16 else 3)
    instructions += waves * SLAB_COST + copies * COPY_COST
    arithmetic = products / rate / (ATOM_SHARE if atom else 1)
    traffic = (
        _slab_bytes(p, block_m, block_n, s.block_k)
        + (waves_m - 1) * weights / waves_m * packing.bits / 8
    )
    busy = _norm(
        arithmetic, a_reads / gpu_model.LDS_BYTES, instructions / INSTRUCTIONS, traffic / L2_BYTES
    )
    alone = _norm(
        arithmetic * round_up(waves, 4) / waves + instructions / waves * LONE_WAVE_CYCLES,
        MEMORY_LATENCY * s.slab_steps / policy.steps_ahead,
    )
    resident = gpu_model.resident(device, s.threads, registers, s.lds_bytes)
    excess = registers / REGISTER_SHARE / gpu_model.max_registers(device)
    block, penalty = (block_m, block_n, s.block_k), SPILL_PENALTY * excess if excess > 1 else 1
    return Needs(block, s.threads, waves_k, resident, busy, alone, START_CYCLES, penalty)


def _through_lds(p: Problem, policy: WarpgroupFlatmmPolicy) -> Needs:
    (rows, cols, _), depth = policy.block, warpgroup_flatmm.block_k(p, policy)
    packing, threads = flatmm.packing_of(p), warpgroup_flatmm.threads(policy)
    weights, warpgroups = p.sums * cols * depth, threads // 128
    arithmetic = weights * max(rows, WGMMA_ROWS) / WGMMA_RATE
    turns = depth / warpgroup_flatmm.turn_k(p, policy) / policy.warpgroups_k
    instructions = weights * (packing.bits < 16) * WIDENING_COST / 32
    instructions += 4 * warpgroups * turns * SLAB_COST
    if packing.scale_dtype is not None:
        instructions += weights * rows / min(packing.group_size, packing.step) / 32
    busy = _norm(
        arithmetic, instructions / INSTRUCTIONS, _slab_bytes(p, rows, cols, depth) / L2_BYTES
    )
    own = (arithmetic + instructions / 4 * LONE_WAVE_CYCLES) / warpgroups + turns * TURN_CYCLES
    alone = _norm(own, COPY_ENGINE_LATENCY / (policy.stages - 1))
    block, resident = (rows, cols, depth), policy.resident_groups
    return Needs(block, threads, policy.warpgroups_k, resident, busy, alone, WARPGROUP_START_CYCLES)


def needs(p: Problem, policy: FlatmmPolicy | WarpgroupFlatmmPolicy, device: Device) -> Needs:
    if isinstance(policy, FlatmmPolicy):
        return _streaming(p, policy, device)
    return _through_lds(p, policy)


def cycles(p: Problem, device: Device, group: Needs, slices: int) -> float:
    rows, cols, depth = group.block
    groups = p.items * ceil_div(p.m, rows) * ceil_div(p.n, cols) * slices
    slabs, cluster = ceil_div(p.k, slices * depth), flatmm.cluster(slices, device)
    on_busiest = ceil_div(groups, int(device.units * (CLUSTER_SHARE if cluster > 2 else 1)))
    rounds = ceil_div(on_busiest, group.resident)
    quads = p.sums * min(p.m, rows) * cols / 4 / group.threads
    ending = quads * (group.waves_k * READ_CYCLES + (QUAD_CYCLES + p.epilogue.cost) / cluster)
    ending += (cluster > 1) * CLUSTER_CYCLES + (cluster > 1) * quads * READ_CYCLES
    early = device.compute_capability >= 90 and on_busiest < group.resident
    total = _norm(
        p.bytes_moved / device.units / DRAM_BYTES,
        on_busiest * slabs * group.busy,
        rounds * slabs * group.alone + (rounds - 1) * (group.start + ending),
    )
    total += group.start + ending + (not early) * EARLY_CYCLES
    return total * group.penalty + (cluster == 1) * gpu_model.reduction_cycles(p, device, slices)
