"""The cycles that a CPU kernel takes on one core, with two arithmetic ports and two load ports.

Memory traffic is left out where it is the same for every policy.
"""

from collections.abc import Iterator

from .. import dtypes
from ..arithmetic import ceil_div
from ..atoms import VECTOR_ATOMS
from ..policy import CpuPolicy, DotPolicy
from ..problem import Operand, Problem

L1_BYTES = 32 << 10


def lane_bytes(p: Problem) -> int:
    return dtypes.real_part(dtypes.accumulator(p.value)).itemsize


def depth(atom: str | None) -> int:
    return VECTOR_ATOMS[atom].depth if atom else 1


def _pieces(total: int, size: int, known: bool) -> Iterator[tuple[int, int]]:
    """The (size, count) of the tiles that `for_each_tile` covers `total` with."""
    while total:
        if total >= size:
            yield size, total // size
        total %= size
        size = total if known else ceil_div(size, 2)


def _step(p: Problem, rows: int, vectors: int, short: bool) -> float:
    """One step along K: the busiest of the arithmetic ports, the load ports and the latency."""
    parts = dtypes.parts(p.value)
    operations = 1 if dtypes.is_inexact(p.value) else 1.5 if lane_bytes(p) == 4 else 5
    arithmetic = rows * vectors * parts**2 * operations / 2
    loads = (rows + vectors) * parts / 2
    # Successive short tiles overlap, which hides the latency of their sums.
    latency = (2 if short else 4.6) * parts
    return max(arithmetic, loads, latency) + 0.15 * loads


def _copy(x: Operand, rows: int, cols: int, lanes: int, known: bool) -> float:
    """Reading a matrix as vectors along its rows, or writing it so."""
    vectors = rows * ceil_div(cols, lanes) * dtypes.parts(x.dtype)
    loops = 0 if known else 6 * rows
    if x.col == 1 and (known or cols >= lanes):
        return vectors + loops
    if x.row == 1 and cols >= lanes and rows >= 4:
        scattered = abs(x.col) * x.size >= 1024 and rows * cols * x.size > 16 * L1_BYTES
        return vectors * (8 if scattered else 2.5 if known else 5) + loops
    # Elements far apart in both directions cost a cache line each, unless the block is small.
    far = abs(x.col) * x.size >= 64 and rows * cols * x.size > L1_BYTES
    return vectors * (min(lanes, cols) if known else lanes) * (2 if far else 1) + loops


def blocked_cycles(p: Problem, policy: CpuPolicy) -> float:
    lanes, known = policy.lanes, policy.fixed_sizes
    steps = ceil_div(p.k, depth(policy.atom))
    k_blocks, col_blocks = ceil_div(p.k, policy.block_k), ceil_div(p.n, policy.block_n)
    cycles = 0.0
    for height, down in _pieces(p.m, policy.tile_rows, known and p.items > 1):
        for width, across in _pieces(ceil_div(p.n, lanes), policy.tile_vectors, known):
            step = _step(p, height, width, steps <= 16)
            if not known and (height, width) != (policy.tile_rows, policy.tile_vectors):
                step += 2  # an edge tile is not unrolled
            if not policy.pack_b and p.b.col != 1:
                step += width * lanes
            panel_step_bytes = width * lanes * dtypes.accumulator(p.value).itemsize
            if min(steps, 256) * panel_step_bytes > L1_BYTES or policy.band_rows < 2 * height:
                step += panel_step_bytes / 400 * (p.k * p.n * p.b.size > L1_BYTES)  # from L2
            ends = k_blocks * (height * width + (4 if known else 10))
            cycles += down * across * (steps * step + ends)

    b_packs = p.distinct_items(p.b) / p.items if p.b.batch[-1] == 0 and k_blocks == 1 else 1
    cycles += policy.pack_b * b_packs * _copy(p.b, p.k, p.n, lanes, known)
    cycles += policy.pack_a * col_blocks * _copy(p.a, p.m, p.k, 8, known)
    cycles += _copy(p.c, p.m, p.n, lanes, known)
    if not p.gap_free(p.c, p.m, p.n):
        cycles += p.m * p.n * p.c.size / 16  # C is read before it is written
    if not known:
        cycles += 150 * k_blocks * col_blocks * ceil_div(p.m, policy.band_rows)
    if not policy.fixed_layouts:
        cycles = 1.1 * cycles + p.bytes_moved / p.items / 8  # nothing is unrolled or prefetched
    return cycles * p.items


def dot_cycles(p: Problem, policy: DotPolicy) -> float:
    parts, lanes, rows, cols = (
        dtypes.parts(p.value),
        policy.lanes,
        policy.tile_rows,
        policy.tile_cols,
    )
    step = _step(p, rows, cols, short=True) + (parts - 1) * (rows + cols)
    if p.b.row != 1:
        step += cols * lanes * parts
    adding_lanes = rows * cols * parts * lanes.bit_length()
    tile = ceil_div(p.k, lanes) * step + adding_lanes + (2 if policy.fixed_sizes else 20)
    cycles = p.items * ceil_div(p.m, rows) * ceil_div(p.n, cols) * tile
    # Nothing is blocked, so B must stay in cache from each tile to the next that shares its lines.
    rereads = p.m > rows or (p.n > cols and p.b.row != 1)
    if rereads and p.k * p.n * p.b.size > L1_BYTES:
        cycles *= 1.3 if p.n <= cols else 2
    return cycles
