"""Policies for x86 CPUs: estimate the cycles of each way to run a product, and take the least."""

import math
from collections.abc import Iterator
from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, clamp, round_up
from ..device import Device
from ..policy import CpuPolicy, DotPolicy
from ..problem import Problem
from . import cpu_model
from .choice import Choice
from .cpu_model import L1_BYTES
from .cpu_policies import (
    BLOCK_STEPS,
    THIN_ROWS,
    cache_blocked,
    dot_policy,
    lanes_for,
    registers,
    streaming,
    tallest,
    vector_atom,
)

#: Scalar code does this in less time than a launch takes, and compiles several times sooner.
TINY_FLOPS = 20_000
#: A kernel of its own must save a call this many cycles, or the general kernel runs instead.
WORTHWHILE_CYCLES = 300_000
#: Compiling sizes in saves a fixed cost for each small block. So many blocks repay the compile.
BLOCKS_THAT_REPAY = 256
#: With a larger B, loops are long enough that knowing their length gains nothing.
MAX_FIXED_B_BYTES = 160 << 10
#: Of a block. Its sums must leave room on the stack for the packed operands.
MAX_FIXED_ROWS, MAX_FIXED_SUMS_BYTES = 256, 3 << 20
#: With so few, B is not worth packing even if it has to be converted for each tile.
THINNEST_ROWS = 12
#: The band for a transposed A or C. They move in squares of eight rows, or else element by element.
TURNED_A_ROWS, TURNED_C_ROWS = 48, 24
#: What a tile loses on average where it may spill. Most lose nothing, and a few a third.
SPILLING = 1.06


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    upright = p.oriented(False)
    if upright.flops + 16 * upright.outputs + 100 * upright.items <= TINY_FLOPS:
        return Choice(DotPolicy(1, 2, 2), k_batch or 1, "next to no work: the simplest kernel")
    general = _general(upright, device)
    general_cycles = cpu_model.blocked_cycles(upright, general)
    fallback = Choice(general, k_batch or 1, "little work: the kernel for any shape and layout")
    repeats = _repays_fixed_sizes(upright)
    if not repeats and general_cycles < WORTHWHILE_CYCLES:
        return fallback
    best = min(candidates(p, device), key=lambda choice: choice.cycles)
    if not repeats and general_cycles - best.cycles < WORTHWHILE_CYCLES:
        return fallback
    return replace(best, k_batch=k_batch or slices(upright, device))


def candidates(p: Problem, device: Device) -> Iterator[Choice]:
    for transposed in (False, True):
        q = p.oriented(transposed)
        fixed = _repays_fixed_sizes(q)
        notes = "; C is computed transposed" * transposed
        notes += "; there are enough small blocks to compile their sizes in" * fixed
        lanes = lanes_for(q, device, q.n if fixed else None)
        for rows, vectors in _tiles(q, device, lanes, fixed):
            blocked = _fitted(
                q, cache_blocked(q, lanes, rows, vectors, vector_atom(q, device)), fixed
            )
            reason = f"tiles of {rows} rows by {vectors} vectors take the fewest cycles{notes}"
            cycles = cpu_model.blocked_cycles(q, blocked)
            cycles *= SPILLING if _may_spill(q, blocked, device) else 1
            yield Choice(replace(blocked, transposed=transposed), 1, reason, cycles)
        if q.a.col == 1 and q.k >= 4:
            dot = replace(dot_policy(q, device, fixed), transposed=transposed)
            reason = f"with so few columns, vectors are fuller along K{notes}"
            yield Choice(dot, 1, reason, cpu_model.dot_cycles(q, dot))


def slices(p: Problem, device: Device) -> int:
    """Splits K where the outputs are few, so that each thread reads its own run of memory."""
    most = device.units
    if p.items >= device.units:
        # A last round of whole products would leave threads idle, which matters among few rounds.
        uneven = p.items < 4 * device.units and not p.ragged
        most = min(device.units // math.gcd(p.items, device.units), 4) if uneven else 1
    if min(p.m, p.n) > THIN_ROWS // 2 and p.outputs > 4096 * device.units:
        return 1
    # Whole rows of A are already runs of their own, but a ragged product's tiles are too tall.
    if p.outputs > 1 << 16 or (p.m >= 16 * device.units and p.a.col == 1 and not p.ragged):
        return 1
    if p.n >= 16 * device.units and p.b.row == 1:
        return 1
    return clamp(min(p.k // 256, p.k * max(p.m, p.n) // 65536), 1, most)


def _may_spill(p: Problem, policy: CpuPolicy, device: Device) -> bool:
    """Whether a tile takes every register, in a loop over rows of B whose last vectors overlap."""
    full = (policy.tile_rows + 1) * policy.tile_vectors + 1 == registers(device)
    return full and policy.fixed_sizes and not policy.pack_b and p.n % policy.lanes > 0 and p.k > 16


def _b_is_small(p: Problem) -> bool:
    fits = p.k * p.n * dtypes.accumulator(p.value).itemsize <= MAX_FIXED_B_BYTES
    return fits and max(p.k, p.n) <= 1024


def _streams_long_rows(p: Problem) -> bool:
    """A few vectors by each matrix, as in attention, whose length may grow with every call."""
    few, other = sorted((p.m, p.n))
    return p.items > 1 and few <= 8 and min(other, p.k) >= 32 and max(other, p.k) > 64


def _repays_fixed_sizes(p: Problem) -> bool:
    if _streams_long_rows(p):
        return False
    blocks = p.items * max(p.m // 64, 1)
    if _b_is_small(p):
        return blocks >= BLOCKS_THAT_REPAY
    # A long B counts block by block, if it is narrow enough for its width to matter.
    return max(p.m, p.n) <= 16 and blocks * (p.k // BLOCK_STEPS) >= 4 * BLOCKS_THAT_REPAY


def _is_thin(p: Problem) -> bool:
    """Whether B comes from memory, and meets only a few rows of A."""
    reused = p.b.batch[-1] == 0 and p.items > 1
    # Short rows of B make short blocks, whose ends cost more rows of A as much as packing would.
    most_rows = THIN_ROWS if p.n * p.b.size > 512 or p.b.col != 1 else 2 * THIN_ROWS // 3
    return p.m <= most_rows and not reused and p.k * p.n * p.b.size > L1_BYTES


def _general(p: Problem, device: Device) -> CpuPolicy:
    """Compiles nothing in but the types."""
    vectors = 2 // dtypes.parts(p.value)
    rows = min(tallest(p, device, vectors), 6)
    policy = cache_blocked(p, lanes_for(p, device), rows, vectors, vector_atom(p, device))
    return replace(policy, band_rows=2 * rows, block_n=policy.block_n // 2, unroll_k=1)


def _tiles(p: Problem, device: Device, lanes: int, fixed: bool) -> Iterator[tuple[int, int]]:
    """Shapes of register tile. Few are offered unless the kernel is this problem's own anyway."""
    if fixed:
        for vectors in range(1, min(ceil_div(p.n, lanes), 8) + 1):
            for rows in range(1, min(tallest(p, device, vectors), p.m) + 1):
                yield rows, vectors
        return
    # One complex vector already fills the ports, and each further width costs compile time.
    for vectors in (1,) if p.value.kind == "c" else (1, 2, 3, 4):
        rows = min(tallest(p, device, vectors), 8)
        if rows >= 4:
            yield rows, vectors
    # A thin A takes one tile, as wide as fits, so that B is read once.
    fitting = [vectors for vectors in (8, 4, 3, 2) if tallest(p, device, vectors) >= p.m]
    if fitting and p.m <= 6:
        yield p.m, fitting[0]
    elif _is_thin(p) and p.value.kind != "c":
        for vectors in (2, 3, 4):
            yield _even_rows(p.m, min(tallest(p, device, vectors), 8)), vectors


def _even_rows(m: int, most: int) -> int:
    return ceil_div(m, ceil_div(m, most))


def _fitted(p: Problem, policy: CpuPolicy, fixed: bool) -> CpuPolicy:
    """Skips the packing that would not pay, and fits the blocks to sizes that are compiled in."""
    accumulator, rows = dtypes.accumulator(p.value), policy.tile_rows
    panel = policy.lanes * policy.tile_vectors
    b_read_once = p.m <= rows and not (p.b.batch[-1] == 0 and p.items > 1)
    atom = policy.atom if p.k >= 4 and not (b_read_once and rows < 4) else None
    a_ready = p.a.dtype == p.value == accumulator and not p.a.conjugate
    b_ready = p.b.dtype == p.value == accumulator and accumulator.kind != "c" and p.b.col == 1
    depth = p.k if _b_is_small(p) else BLOCK_STEPS
    if fixed:
        pack_a = not a_ready or (p.a.col != 1 and depth * abs(p.a.col) * p.a.size > L1_BYTES)
        stays_in_l1 = b_ready and depth * abs(p.b.row) * p.b.size <= L1_BYTES // 2
        pack_b = not (stays_in_l1 or (b_read_once and (p.b.col == 1 or p.n < policy.lanes)))
    else:
        pack_a = not a_ready or p.a.col != 1 or p.n >= 16 * panel
        streams = _is_thin(p) and (b_ready or (p.m <= THINNEST_ROWS and p.value.kind != "c"))
        pack_b = not ((b_read_once or streams) and p.b.col == 1 and p.n >= policy.lanes)
    policy = replace(
        policy,
        atom=atom,
        pack_a=pack_a or atom is not None,
        pack_b=pack_b or atom is not None,
        fixed_layouts=True,
        fixed_sizes=fixed,
    )
    if fixed:
        # Small bands spread the writing of C, and the fetching of A, over the arithmetic.
        row_bytes = max(p.n * accumulator.itemsize, depth * p.a.size // 2)
        band_rows = round_up(p.m, rows) if p.m * row_bytes <= 2048 else 2048 // row_bytes
        turned = max(
            TURNED_A_ROWS * (policy.pack_a and p.a.col != 1 and depth >= 32),
            TURNED_C_ROWS * (p.c.col != 1 and p.n >= 8),
        )
        band_rows = max(band_rows, min(turned, round_up(p.m, rows)))
        most_rows = min(MAX_FIXED_ROWS, MAX_FIXED_SUMS_BYTES // (p.n * accumulator.itemsize))
        steps = ceil_div(depth, cpu_model.depth(atom))
        tile = rows * policy.tile_vectors * dtypes.parts(p.value) ** 2
        return replace(
            policy,
            band_rows=clamp(band_rows // rows, 1, most_rows // rows) * rows,
            block_m=round_up(most_rows, rows),
            block_n=round_up(p.n, panel),
            block_k=round_up(depth, 4),
            unroll_k=steps if steps * tile <= 200 and steps <= 20 else min(policy.unroll_k, 4),
        )
    if not policy.pack_b or _is_thin(p):
        return streaming(p, policy, round_up(p.m, rows))
    return policy if p.n >= 8 * panel else replace(policy, band_rows=2 * rows)
