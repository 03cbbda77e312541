"""Policies for packed weights on a GPU: streamed into registers, or on Hopper through LDS."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..atoms import ATOMS, Atom, natives
from ..device import Device
from ..mainloops import flatmm, warpgroup_flatmm
from ..packing import PANEL
from ..policy import FlatmmPolicy, WarpgroupFlatmmPolicy
from ..problem import Problem
from . import flatmm_model, gpu_model
from .choice import Choice

#: What a stage should hold, to repay its barriers and still leave room for several.
STAGE_BYTES = range(12_000, 42_000)


def _atoms(p: Problem, device: Device) -> list[Atom | None]:
    """Where float64 instructions are as fast as float32 multiply-adds, they need less feeding."""
    own, wide = flatmm.own_atom(p, device), ATOMS["mma_m16n8k4_f64"]
    fast = gpu_model.has_fast_float64(device) and wide in natives(p, device)
    return [own, wide] if own is None and fast and p.m >= wide.n else [own]


def _streaming(p: Problem, device: Device, atom: Atom | None) -> Iterator[FlatmmPolicy]:
    step = flatmm.packing_of(p).step
    fewest, most = (atom.n, 64) if atom else (1, 16)
    # Blocks are wide to share A. Once that is an eighth of the traffic, narrow ones overlap better.
    column_bits = p.sums * flatmm.packing_of(p).bits
    widest, is_deep = max(64 * p.m * p.a.size // column_bits, PANEL), p.k >= 32 * step
    for rows, waves_m, panels, waves_n, waves_k, ahead in itertools.product(
        sorted({clamp(p.m, fewest, max(most // cut, fewest)) for cut in (1, 2, 4)}),
        (1, 2) if atom else (1, 4),
        (1, 2, 4),
        sorted({1, 2, 4, 8, min(ceil_div(p.n, PANEL * device.units), 8)}),
        (1, 2, 4, 8),
        (1, 2, 4) if atom else (1, 2),
    ):
        block = (rows * waves_m, panels * waves_n * PANEL, ahead * waves_k * step)
        threads = waves_m * waves_n * waves_k * (atom.lanes if atom else flatmm.PLAIN_LANES)
        if block[0] > max(p.m, fewest) or not 64 <= threads <= min(512, device.max_group_size):
            continue
        if is_deep and (block[1] > widest or (waves_n * waves_k < 8 and block[0] <= 16)):
            continue
        at_once = flatmm.staged_bytes(p, *block[:2], waves_k) <= device.lds_bytes // 3
        yield FlatmmPolicy(
            block,
            (waves_m, waves_n, waves_k),
            (fewest if atom else rows, PANEL * (panels if at_once else 1), step),
            atom.name if atom else None,
            steps_ahead=ahead,
        )


def _through_lds(p: Problem, device: Device) -> Iterator[WarpgroupFlatmmPolicy]:
    if warpgroup_flatmm.obstacle(p, device):
        return
    for rows, (cols, warpgroups_k), depth, resident in itertools.product(
        sorted({clamp(next_power_of_two(p.m), 8, most) for most in (64, 128, 256)}),
        ((64, 1), (64, 2), (128, 1), (128, 2), (256, 1)),
        (64, 128, 256, 512),
        (1, 2, 3),
    ):
        policy = WarpgroupFlatmmPolicy((rows, cols, depth), warpgroups_k, resident_groups=resident)
        shallowest = warpgroups_k * max(warpgroup_flatmm.turn_k(p, policy), 64)
        size = warpgroup_flatmm.stage_bytes(p, policy)
        if depth < shallowest or size < STAGE_BYTES.start:
            continue
        # Each resident group costs another KiB.
        room = (device.lds_bytes + 1024) // resident - 1024
        stages = min((room - warpgroup_flatmm.CONTROL_BYTES) // size, 8)
        if stages < 3 or (size not in STAGE_BYTES and depth > shallowest):
            continue
        policy = replace(policy, stages=stages)
        fits = warpgroup_flatmm.registers(p, policy) <= warpgroup_flatmm.most_registers(policy)
        if fits and warpgroup_flatmm.lds_bytes(p, policy) <= room:
            yield policy


def _slice_counts(p: Problem, device: Device, tiles: int, depth: int) -> set[int]:
    """Slices cost little where they meet in a cluster."""
    counts = {1, gpu_model.filling_slices(p, device, tiles, 2)}
    if flatmm.cluster(2, device) > 1:
        counts = {x for x in counts if x > flatmm.MAX_CLUSTER} | {1}
        counts |= {x for x in (2, 3, 4, 8) if x * tiles <= 4 * device.units and x * depth <= p.k}
    return counts


def candidates(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    p = replace(p, m=min(next_power_of_two(p.m), round_up(p.m, 128)))
    policies: list[FlatmmPolicy | WarpgroupFlatmmPolicy]
    policies = [*_through_lds(p, device)]
    policies += [x for atom in _atoms(p, device) for x in _streaming(p, device, atom)]
    for policy in policies:
        rows, cols, depth = policy.block
        tiles = p.items * ceil_div(p.m, rows) * ceil_div(p.n, cols)
        if not (needs := flatmm_model.needs(p, policy, device)).resident:
            continue
        how = "wgmma" if isinstance(policy, WarpgroupFlatmmPolicy) else policy.atom
        reason = (
            f"{rows}x{cols} blocks with {how or 'plain multiply-adds'} rank first by traffic, "
            "weights in flight and waves"
        )
        for slices in sorted({k_batch} if k_batch else _slice_counts(p, device, tiles, depth)):
            yield Choice(policy, slices, reason, flatmm_model.cycles(p, device, needs, slices))
