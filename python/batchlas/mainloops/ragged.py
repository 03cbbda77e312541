"""Launches of ragged.hpp: an ordinary mainloop, made to take tiles of any size."""

import struct
from dataclasses import replace

from ..arithmetic import ceil_div, round_up
from ..device import Device
from ..launch import Launch
from ..policy import (
    CpuFlatmmPolicy,
    CpuPolicy,
    DotPolicy,
    FlatmmPolicy,
    Policy,
    RegisterTilePolicy,
    WarpgroupFlatmmPolicy,
)
from ..problem import Operand, Problem
from . import dot, lower, reduce

#: A CPU's dot kernel has no blocks of its own.
DOT_TILE = (64, 256)


def largest_tile(policy: Policy, device: Device) -> tuple[int, int]:
    """What one work-group can take."""
    if not (policy.transposed or getattr(policy, "fixed_sizes", False)):
        if isinstance(policy, RegisterTilePolicy):
            return policy.tile_m, policy.tile_n
        if isinstance(policy, FlatmmPolicy | WarpgroupFlatmmPolicy):
            return policy.block[:2]
        if isinstance(policy, CpuPolicy | CpuFlatmmPolicy):
            return policy.block_m, policy.block_n
        if isinstance(policy, DotPolicy) and dot.uses_vectors(policy, device):
            return DOT_TILE
        if isinstance(policy, DotPolicy):
            return policy.tile_rows * dot.threads(policy) // policy.lanes, policy.tile_cols
    raise ValueError(
        "ragged products need a RegisterTilePolicy, a DotPolicy, or one for flatmm or the CPU, "
        "without transposed or fixed_sizes"
    )


def lower_tile(p: Problem, policy: Policy, device: Device) -> Launch:
    """A launch that still lacks its groups, and the words that `with_grid` adds."""
    largest_tile(policy, device)  # refuses the other kinds
    return lower(p, policy, device)


def with_grid(
    launch: Launch,
    groups: int,
    tile: tuple[int, int] = (0, 0),
    count: int = 0,
    stride: int = 0,
    hands: tuple[int, int] = (0, 0),
) -> Launch:
    """Adds the words of `Arguments` in ragged.hpp."""
    words = struct.pack("6q", *tile, count, stride, *hands)
    return replace(launch, groups=groups, constants=launch.constants + words)


def _over_row_groups(
    p: Problem, launch: Launch, tile_m: int, tile_n: int, device: Device
) -> Launch:
    assert p.ragged is not None
    down, hands = min(p.m // tile_m + p.ragged.count + 1, p.m), device.units if device.is_cpu else 1
    groups, hand_size = round_up(down, hands) * ceil_div(p.n, tile_n), ceil_div(down, hands)
    return with_grid(
        launch,
        p.items * groups,
        (tile_m, tile_n),
        p.ragged.count,
        p.ragged.stride,
        (hands, hand_size),
    )


def lower_row_groups(p: Problem, policy: Policy, device: Device) -> Launch:
    """The problem's batch, if it has one, is of slices of K."""
    tile_m, tile_n = largest_tile(policy, device)
    launch = lower_tile(p, policy, device)
    if device.is_cpu and launch.kernel.threads == 1:
        # Even tiles, and enough for every thread even if one group has all the rows.
        across = max(
            ceil_div(p.n, tile_n), min(ceil_div(2 * device.units * tile_m, p.m), p.n // 256)
        )
        tile_n = min(round_up(ceil_div(p.n, across), 64), tile_n)
    return _over_row_groups(p, launch, tile_m, tile_n, device)


def lower_sum_of_slices(p: Problem, first: Operand, slices: int, device: Device) -> Launch:
    launch = reduce.lower_tile(p, first, slices, p.outputs, device)
    return _over_row_groups(p, launch, reduce.tile_rows(p.n), p.n, device)
