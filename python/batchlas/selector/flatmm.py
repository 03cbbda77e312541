"""Policies for packed weights. They depend on M only by classes, so few kernels serve every M."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..device import Device
from ..mainloops import flatmm
from ..packing import PANEL, STEP_BYTES
from ..policy import CpuFlatmmPolicy, FlatmmPolicy
from ..problem import Problem
from . import cpu_policies, gpu_model
from .choice import Choice
from .gpu_model import Group

#: What a block of K may take of a panel, which stays in L1 while the tiles of rows go by.
PANEL_BLOCK_BYTES = 16 << 10
#: Instructions for a wave's start and end, for one slab, and for one output.
START_COST, SLAB_COST, OUTPUT_COST = 150, 40, 25
#: Registers for addresses, and for the copying of A.
BASE_REGISTERS = 56
#: How much of the registers an estimate may take, since compilers need some more.
REGISTER_SHARE = 0.88
SPILL_PENALTY = 10


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    return min(candidates(p, device, k_batch), key=lambda choice: choice.cycles)


def candidates(p: Problem, device: Device, k_batch: int | None = None) -> Iterator[Choice]:
    return (_for_cpu if device.is_cpu else _for_gpu)(p.oriented(False), device, k_batch)


def _for_cpu(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    packing, lanes = flatmm.packing_of(p), 16 if device.vector_bytes == 64 else 8
    panels = p.items * ceil_div(p.n, PANEL) * ceil_div(p.m, 128)
    slices = k_batch or clamp(min(device.units // panels, p.k // 4096), 1, device.units)
    depth = min(8 * PANEL_BLOCK_BYTES // PANEL // packing.bits, 1024)
    for rows in range(1, 7 if lanes == 16 else 6):
        vectors = 4 if lanes == 16 else {1: 8, 2: 4}.get(rows, 2)
        tiles = ceil_div(p.m, rows)
        block_m = rows if tiles == 1 else round_up(128, rows)
        # A tile that reads the weights just once streams best in long runs.
        block_k = 8192 if tiles == 1 and lanes * vectors == 4 * PANEL else depth
        atom = cpu_policies.vector_atom(p, device)
        policy = CpuFlatmmPolicy(lanes, rows, vectors, block_m, 1024 // p.sums, block_k, atom)
        # Each tile loads and widens the weights again.
        cycles = tiles * (rows + 0.5 + (packing.bits < 16))
        yield Choice(policy, slices, f"tiles of {rows} rows waste the least on M", cycles)


def _group_needs(p: Problem, policy: FlatmmPolicy, device: Device, k: int) -> Group:
    s, packing = flatmm.shape(p, policy, device), flatmm.packing_of(p)
    (block_m, block_n, _), (waves_m, waves_n, waves_k) = policy.block, policy.waves
    atom, scaled = s.atom, packing.scale_dtype is not None
    rows, cols = block_m // waves_m, p.sums * block_n // waves_n
    slabs, waves = ceil_div(k, s.block_k), ceil_div(s.threads, 32)
    depth, input_size = slabs * s.block_k, atom.input.itemsize if atom else 4

    # One step of one panel, as loaded and then as one block of operands, with its scales.
    copies = atom.copies if atom else 1
    loaded = STEP_BYTES // 4 * copies // s.lanes
    scales = scaled * 256 // s.lanes * ceil_div(packing.step, packing.group_size) // 2
    widened = (input_size * 8 != packing.bits) * 32 * PANEL * input_size // 4 * copies // s.lanes
    registers = BASE_REGISTERS + (1 + scaled) * rows * cols // s.lanes
    registers += cols // PANEL * (policy.steps_ahead * (loaded + scales) + 2 * scales + widened)
    # AMD's compiler reads all of a block's A from LDS before it multiplies any.
    registers += device.is_amd * rows * 32 * input_size // 4 * (copies if atom else 4) // s.lanes
    asynchronous = device.compute_capability >= 80 and p.a.line_alignment(p.m, p.k) == 16
    registers += (not asynchronous) * block_m * s.block_k * p.a.size // s.threads // 2

    weights = waves_m * p.sums * block_n * depth
    products = weights * rows
    rate = gpu_model.atom_rate(atom, device) if atom else gpu_model.fma_rate(p.value, device)
    a_reads = block_m * depth * p.a.size * waves_n * copies
    instructions = products / (atom.m * atom.n * atom.k if atom else 32) + a_reads / 512
    instructions += weights * ((widened > 0) * 1.5 + packing.bits / 32) / 32
    instructions += scaled * products / min(packing.group_size, packing.step) / 32
    instructions += waves * (START_COST + slabs * SLAB_COST)
    instructions += p.sums * block_m * block_n * (OUTPUT_COST + p.epilogue.cost + 3 * waves_k) / 32
    return Group(
        s.threads,
        registers,
        s.lds_bytes,
        products / rate,
        a_reads / gpu_model.LDS_BYTES,
        instructions,
        weights * packing.bits / 8 + min(p.m, block_m) * k * p.a.size,
        1 + slabs * s.slab_steps / policy.steps_ahead,
    )


def _for_gpu(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    p = replace(p, m=next_power_of_two(p.m))
    atom, step = flatmm.own_atom(p, device), flatmm.packing_of(p).step
    fewest, most = (atom.n, 128) if atom else (1, 16)
    for rows, waves_m, panels, waves_n, waves_k, ahead in itertools.product(
        sorted({clamp(p.m, fewest, max(most // cut, fewest)) for cut in (1, 2, 4, 8)}),
        (1, 2) if atom else (1, 4),
        (1, 2, 4),
        (1, 2, 4, 8),
        (1, 2, 4, 8),
        (1, 2, 4) if atom else (1, 2),
    ):
        block = (rows * waves_m, panels * waves_n * PANEL, ahead * waves_k * step)
        threads = waves_m * waves_n * waves_k * (atom.lanes if atom else flatmm.PLAIN_LANES)
        if block[0] > max(p.m, fewest) or not 64 <= threads <= min(512, device.max_group_size):
            continue
        warp_tile = (fewest if atom else rows, PANEL, step)
        policy = FlatmmPolicy(
            block,
            (waves_m, waves_n, waves_k),
            warp_tile,
            atom.name if atom else None,
            steps_ahead=ahead,
        )
        whole = _group_needs(p, policy, device, p.k)
        excess = max(whole.registers / REGISTER_SHARE / gpu_model.max_registers(device), 1)
        if not (resident := whole.resident(device)):
            continue
        tiles = p.items * ceil_div(p.m, block[0]) * ceil_div(p.n, block[1])
        for slices in {
            k_batch or 1,
            k_batch or gpu_model.useful_slices(p, device, tiles, resident),
        }:
            group = _group_needs(p, policy, device, ceil_div(p.k, slices)) if slices > 1 else whole
            cycles = gpu_model.launch_cycles(device, group, tiles * slices, p.bytes_moved)
            cycles *= 1 if excess == 1 else SPILL_PENALTY * excess
            reason = (
                f"{block[0]}x{block[1]} blocks with {policy.atom or 'plain multiply-adds'} rank "
                "first by traffic, weights in flight and waves"
            )
            yield Choice(
                policy, slices, reason, cycles + gpu_model.reduction_cycles(p, device, slices)
            )
