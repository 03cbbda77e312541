"""Policies for large 16-bit products on Hopper."""

from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div, power_of_two_in
from ..device import Device
from ..mainloops import warpgroup
from ..mainloops.warpgroup import BOX_LINE_BYTES
from ..policy import WarpgroupPolicy
from ..problem import Operand, Problem
from . import gpu_model
from .choice import Choice

#: Multiply-adds of wgmma in one cycle of one unit, at the clock that its power draw leaves, and
#: the bytes of operands that it reads from LDS.
RATE = 3500.0
LDS_BYTES = 72.0
#: Cycles for a warpgroup to turn to a new tile, to write one column of it, and to get going.
TILE_CYCLES = 540.0
COLUMN_CYCLES = 7.7
START_CYCLES = 2500.0
#: The groups of a cluster wait for each other at every stage, which short sums do not repay.
CLUSTER_CYCLES = 700.0
#: What the copy engine takes from L2 in a cycle, and how long a stage takes to come round again.
L2_BYTES = 59.0
STAGE_LATENCY = 2150.0
#: The further traffic of operands whose lines start anywhere in one of L2's.
SPLIT_LINE_COST = 1.16
#: That of outputs whose rows start inside a sector: in L2, and in memory.
SPLIT_SECTOR_COST = 6.7
SPLIT_SECTOR_TRAFFIC = 0.56
SECTOR_BYTES = 32
#: Groups that share an operand drift apart, and then each reads it from memory. These exponents are
#: for the count of a matrix's tiles, and for the largest of them over their mean.
MEMORY_COST = 1.11
DRIFT = 0.04
UNEVEN_DRIFT = 0.43
#: The copy engine bypasses L1, and L2 gives the same line to one group in so many cycles.
SHARED_LINE_CYCLES = 17.0
#: The order of the norm over the limits, and a factor for a fair comparison with other mainloops.
OVERLAP = 9.0
LEVEL = 1.3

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


def _line_alignment(x: Operand, rows: int, cols: int) -> int:
    return power_of_two_in((x.row if x.by_rows(rows, cols) else x.col) * x.size, BOX_LINE_BYTES)


def _traffic(p: Problem, policy: WarpgroupPolicy) -> tuple[float, float]:
    """One tile's in L2, and all tiles' in memory."""
    height, width = policy.cluster * policy.tile_m, policy.tile_n
    down, across = warpgroup.tile_counts(p, policy)
    rows, cols = p.m / down, p.n / across
    lines = sum(
        count * (1 + SPLIT_LINE_COST * (1 - _line_alignment(x, size, p.k) / BOX_LINE_BYTES))
        for x, size, count in ((p.a, p.m, rows), (p.b.transposed(), p.n, cols))
    )
    split = _line_alignment(p.c, p.m, p.n) < SECTOR_BYTES
    l2_bytes = lines * p.k * p.a.size + rows * cols * p.c.size * (1 + split * SPLIT_SECTOR_COST)
    uneven = min(height, p.m) / rows * min(width, p.n) / cols
    memory = p.bytes_moved + split * SPLIT_SECTOR_TRAFFIC * p.outputs * p.c.size
    drift = (down * across) ** DRIFT * uneven**UNEVEN_DRIFT
    return l2_bytes / policy.cluster, memory * MEMORY_COST * drift


def _most_readers(p: Problem, policy: WarpgroupPolicy) -> int:
    """Of one line of A or B."""
    down, across = warpgroup.tile_counts(p, policy)
    return max(tiles * (p.items if x.shared else 1) for x, tiles in ((p.a, across), (p.b, down)))


def estimate(p: Problem, policy: WarpgroupPolicy, device: Device) -> float:
    tile_m, tile_n, depth = policy.tile_m, policy.tile_n, ceil_div(p.k, 64) * 64
    tiles = warpgroup.cluster_tiles(p, policy) * policy.cluster
    rounds = ceil_div(tiles, device.units)
    resident = min(rounds, policy.resident_groups)
    # Each warpgroup reads its own rows of A, and all of B's tile, from LDS.
    lds = tile_m // 64 * (64 + tile_n) * depth * 2 / LDS_BYTES
    waiting = depth / 64 * STAGE_LATENCY / (policy.stages - 1) / resident
    ends = (TILE_CYCLES + tile_n * COLUMN_CYCLES) / resident
    l2_bytes, memory_bytes = _traffic(p, policy)
    each = gpu_model.norm(
        OVERLAP,
        max(tile_m * tile_n * depth / RATE, lds, waiting) + ends,
        l2_bytes / L2_BYTES,
        memory_bytes / max(tiles, device.units) / gpu_model.memory_rate(device),
    )
    cycles = LEVEL * rounds * (each + (policy.cluster - 1) * CLUSTER_CYCLES)
    return START_CYCLES + max(cycles, _most_readers(p, policy) * SHARED_LINE_CYCLES)


def candidates(p: Problem, device: Device, transposed: bool) -> Iterator[Choice]:
    if warpgroup.obstacle(p, device):
        return
    for upright in POLICIES:
        policy = replace(upright, transposed=transposed)
        reason = f"aligned 16-bit matrices: wgmma on {policy.tile_m}x{policy.tile_n} tiles"
        yield Choice(policy, 1, reason, estimate(p, policy, device))
