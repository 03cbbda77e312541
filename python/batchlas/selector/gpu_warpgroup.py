"""Policies for large 16-bit products on Hopper."""

from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div
from ..device import Device
from ..mainloops import warpgroup
from ..policy import WarpgroupPolicy
from ..problem import Problem
from . import gpu_model
from .choice import Choice

#: Multiply-adds of wgmma in one cycle of one unit, at the clock that its power draw leaves.
RATE = 3500.0
#: Cycles for a warpgroup to turn to a new tile, to write one column of it, and to get going.
TILE_CYCLES = 1500.0
COLUMN_CYCLES = 9.8
START_CYCLES = 2500.0
#: What the copy engine takes from L2 in a cycle, and the order of the norm over the limits.
L2_BYTES = 46.0
OVERLAP = 6.7

POLICIES = (
    *(WarpgroupPolicy(128, 256, 4, cluster) for cluster in (1, 2)),
    WarpgroupPolicy(128, 192, 4),
    *(WarpgroupPolicy(128, 128, 6, cluster) for cluster in (1, 2)),
    WarpgroupPolicy(128, 64, 3, resident_groups=2),
    WarpgroupPolicy(64, 256, 2, resident_groups=2),
    WarpgroupPolicy(64, 192, 3, resident_groups=2),
    *(WarpgroupPolicy(64, 128, 4, cluster, resident_groups=2) for cluster in (1, 2)),
    WarpgroupPolicy(64, 64, 3, resident_groups=3),
    WarpgroupPolicy(64, 64, 12),
)


def estimate(p: Problem, policy: WarpgroupPolicy, device: Device) -> float:
    tile_m, tile_n, depth = policy.tile_m, policy.tile_n, ceil_div(p.k, 64) * 64
    tiles = warpgroup.cluster_tiles(p, policy) * policy.cluster
    rounds = ceil_div(tiles, device.units)
    resident = min(rounds, policy.resident_groups)
    # Each warpgroup reads its own rows of A, and all of B's tile, from LDS.
    lds = tile_m // 64 * (64 + tile_n) * depth * 2 / gpu_model.LDS_BYTES
    arithmetic = max(tile_m * tile_n * depth / RATE, 1.2 * lds)
    waiting = depth / 64 * gpu_model.MEMORY_LATENCY / (policy.stages - 1) / resident
    rows, cols = p.m / ceil_div(p.m, tile_m), p.n / ceil_div(p.n, tile_n)
    l2_bytes = (rows + cols / policy.cluster) * p.k * 2 + rows * cols * p.c.size
    each = gpu_model.norm(
        OVERLAP,
        max(arithmetic, waiting) + (TILE_CYCLES + tile_n * COLUMN_CYCLES) / resident,
        l2_bytes / L2_BYTES,
        p.bytes_moved / max(tiles, device.units) / gpu_model.memory_rate(device),
    )
    # The groups of a cluster wait for each other at every stage, which short sums do not repay.
    return START_CYCLES + rounds * (each + (policy.cluster - 1) * TILE_CYCLES)


def candidates(p: Problem, device: Device, transposed: bool) -> Iterator[Choice]:
    # Small products only stream memory, which many short-lived groups do better than resident ones.
    if warpgroup.obstacle(p, device) or (p.k <= 128 and p.m * p.n <= 1 << 15):
        return
    for upright in POLICIES:
        policy = replace(upright, transposed=transposed)
        reason = f"aligned 16-bit matrices: wgmma on {policy.tile_m}x{policy.tile_n} tiles"
        yield Choice(policy, 1, reason, estimate(p, policy, device))
