"""Policies for x86 CPUs: estimate the cycles of each way to run a product, and take the least."""

from collections.abc import Iterator
from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..atoms import VECTOR_ATOMS
from ..device import Device
from ..policy import CpuPolicy, DotPolicy
from ..problem import Operand, Problem
from .choice import Choice

#: Below this much work a call costs little more than its launch, whatever the kernel.
TRIVIAL_FLOPS, TRIVIAL_BYTES = 2_000_000, 200_000
#: Compiling sizes in saves a fixed cost for each small block. So many blocks repay the compile.
BLOCKS_THAT_REPAY = 256
#: Above this size, loops are long enough that knowing their length gains nothing.
MAX_FIXED_SIZE = 256
L1_BYTES = 32 << 10


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    upright = p.oriented(False)
    if not _repays_fixed_sizes(upright) and (
        upright.flops < TRIVIAL_FLOPS and upright.bytes_moved < TRIVIAL_BYTES
    ):
        reason = "little work: one general kernel serves every shape and layout of these types"
        return Choice(_general(upright, device), k_batch or 1, reason)
    best = min(candidates(p, device), key=lambda choice: choice.cycles)
    return replace(best, k_batch=k_batch or _slices(upright, device))


def candidates(p: Problem, device: Device) -> Iterator[Choice]:
    for transposed in (False, True):
        oriented = p.oriented(transposed)
        yield from _blocked(oriented, device, transposed)
        if oriented.a.col == 1 and oriented.k >= 4:
            yield _dot(oriented, device, transposed)


def _slices(p: Problem, device: Device) -> int:
    """Split K only if the outputs are too few to share out."""
    if p.items >= device.units or p.outputs > 1024 * device.units:
        return 1
    return clamp(p.k // 8192, 1, 4 * device.units)


def _repays_fixed_sizes(p: Problem) -> bool:
    return max(p.n, p.k) <= MAX_FIXED_SIZE and p.items * max(p.m // 64, 1) >= BLOCKS_THAT_REPAY


def _lane_bytes(p: Problem) -> int:
    return dtypes.real_part(dtypes.accumulator(p.value)).itemsize


def _native_lanes(p: Problem, device: Device) -> int:
    return device.vector_bytes // _lane_bytes(p)


def _tallest(p: Problem, device: Device, vectors: int) -> int:
    """The most rows that fit the registers beside a row of B and a value of A."""
    registers = 32 if device.vector_bytes == 64 else 16
    if not dtypes.is_inexact(p.value):
        registers -= 1 if _lane_bytes(p) == 4 else 4  # for products, which are not fused
    return min((registers // dtypes.parts(p.value) - vectors - 1) // vectors, 12)


def _widest(p: Problem, device: Device) -> int:
    """Vectors in the tile that large products use."""
    return device.vector_bytes // 16 // dtypes.parts(p.value) or 1


def _atom(p: Problem, device: Device) -> str | None:
    # Where there is AMX, vdpbf16ps is slower than the two plain instructions it replaces.
    fast_bfloat16 = "avx512_bf16" in device.features and "amx_bf16" not in device.features
    for name, atom in VECTOR_ATOMS.items():
        if atom.suits(p) and (atom.element != dtypes.bfloat16 or fast_bfloat16):
            return name
    return None


def _depth(atom: str | None) -> int:
    return VECTOR_ATOMS[atom].depth if atom else 1


def _cache_blocked(p: Problem, device: Device, lanes: int, rows: int, vectors: int) -> CpuPolicy:
    """Blocks for any size: a band of A and a panel of B fit L1, and B's block fits half of L2."""
    size, atom, panel = dtypes.accumulator(p.value).itemsize, _atom(p, device), lanes * vectors
    steps = 1024 // size
    block_n = max(clamp(device.l2_bytes // 2, 128 << 10, 512 << 10) // 1024 // panel, 1) * panel
    block_m = round_up((1 << 20) // (block_n * size), rows)
    band_rows = max(12 // rows, 1) * rows
    return CpuPolicy(
        lanes, rows, vectors, band_rows, block_m, block_n, steps * _depth(atom), atom=atom
    )


def _general(p: Problem, device: Device) -> CpuPolicy:
    vectors = min(_widest(p, device), 2)
    rows = min(_tallest(p, device, vectors), 4)
    return replace(_cache_blocked(p, device, _native_lanes(p, device), rows, vectors), unroll_k=1)


def _tiles(p: Problem, device: Device, lanes: int, fixed: bool) -> Iterator[tuple[int, int]]:
    """Shapes of register tile. Few are offered unless the kernel is this problem's own anyway."""
    across, widest = ceil_div(p.n, lanes), _widest(p, device)
    if fixed:
        for vectors in range(1, min(across, 8) + 1):
            for rows in range(1, min(_tallest(p, device, vectors), p.m) + 1):
                yield rows, vectors
        return
    for vectors in sorted({widest, 3 * widest // 2, 1}, reverse=True):
        yield _tallest(p, device, vectors), vectors
    if p.m <= 4:
        vectors = 4 * widest // next_power_of_two(p.m)
        while _tallest(p, device, vectors) < p.m and vectors > 1:
            vectors -= 1
        yield p.m, vectors


def _pieces(total: int, size: int, fixed: bool) -> Iterator[tuple[int, int]]:
    """The (size, count) of the tiles that `for_each_tile` covers `total` with."""
    while total:
        if total >= size:
            yield size, total // size
        total %= size
        size = total if fixed else ceil_div(size, 2)


def _step_cycles(p: Problem, rows: int, vectors: int, short: bool) -> float:
    """For one step along K: the busiest of the arithmetic ports, the load ports and the latency."""
    parts = dtypes.parts(p.value)
    operations = 1 if dtypes.is_inexact(p.value) else 1.5 if _lane_bytes(p) == 4 else 5
    arithmetic = rows * vectors * parts**2 * operations / 2
    loads = (rows + vectors) * parts / 2
    # Successive short tiles overlap, which hides the latency of their sums.
    latency = (2 if short else 4.6) * parts
    return max(arithmetic, loads, latency) + 0.15 * loads


def _copy_cycles(x: Operand, rows: int, cols: int, lanes: int) -> float:
    """To read a matrix as vectors along its rows, or to write it so."""
    vectors = rows * ceil_div(cols, lanes) * dtypes.parts(x.dtype)
    if x.col == 1:
        return vectors * 1.0
    if x.row == 1 and cols >= lanes and rows >= 4:
        return vectors * 2.5
    return vectors * min(lanes, cols) * 1.0


def _blocked(p: Problem, device: Device, transposed: bool) -> Iterator[Choice]:
    fixed = _repays_fixed_sizes(p)
    lanes = _native_lanes(p, device)
    if fixed:
        lanes = min(lanes, next_power_of_two(p.n))
    for rows, vectors in _tiles(p, device, lanes, fixed):
        policy = _fitted(p, device, _cache_blocked(p, device, lanes, rows, vectors), fixed)
        steps = ceil_div(p.k, _depth(policy.atom))
        cycles = 0.0
        for height, down in _pieces(p.m, rows, fixed and p.items > 1):
            for width, across in _pieces(ceil_div(p.n, lanes), vectors, fixed):
                step = _step_cycles(p, height, width, steps <= 16)
                if not policy.pack_b and p.b.col != 1:
                    step += width * lanes
                cycles += down * across * (steps * step + height * width + (4 if fixed else 20))
        b_reads = p.distinct_items(p.b) / p.items if p.b.batch[-1] == 0 else 1
        cycles += policy.pack_b * b_reads * _copy_cycles(p.b, p.k, p.n, lanes)
        cycles += policy.pack_a * _copy_cycles(p.a, p.m, p.k, lanes) * ceil_div(p.n, policy.block_n)
        cycles += _copy_cycles(p.c, p.m, p.n, lanes)
        if not p.gap_free(p.c, p.m, p.n):
            cycles += p.m * p.n * p.c.size / 32  # C is read before it is written
        if not fixed:
            cycles += 150 * ceil_div(p.m, policy.band_rows)
        reason = (
            f"{rows} rows by {vectors} vectors of {lanes} need the fewest cycles"
            + (" on the transposed product" if transposed else "")
            + ("; enough small blocks to compile their sizes in" if fixed else "; cache-blocked")
        )
        yield Choice(replace(policy, transposed=transposed), 1, reason, cycles * p.items)


def _fitted(p: Problem, device: Device, policy: CpuPolicy, fixed: bool) -> CpuPolicy:
    """Skips the packing that would not pay, and fits the blocks to sizes that are compiled in."""
    accumulator, rows = dtypes.accumulator(p.value), policy.tile_rows
    panel = policy.lanes * policy.tile_vectors
    atom = policy.atom if p.m > rows or p.k >= 8 and fixed else None
    a_ready = p.a.dtype == p.value == accumulator and not p.a.conjugate
    b_ready = p.b.dtype == p.value == accumulator and accumulator.kind != "c" and p.b.col == 1
    b_bytes = p.k * p.n * accumulator.itemsize
    read_once = p.m <= rows and not (p.b.batch[-1] == 0 and p.items > 1)
    if fixed:
        pack_a = not a_ready or (p.a.col != 1 and p.k * abs(p.a.col) * p.a.size > L1_BYTES)
        small_b = b_ready and p.k * abs(p.b.row) * p.b.size <= L1_BYTES // 2
        pack_b = not (small_b or (read_once and (p.b.col == 1 or p.n < policy.lanes)))
    else:
        pack_a = not a_ready or p.a.col != 1
        pack_b = not (read_once and p.b.col == 1 and p.n >= policy.lanes)
    policy = replace(
        policy,
        atom=atom,
        pack_a=pack_a or atom is not None,
        pack_b=pack_b or atom is not None,
        fixed_layouts=True,
        fixed_sizes=fixed,
    )
    if fixed:
        row_bytes = max(p.n * p.c.size, p.k * p.a.size // 2)
        band_rows = max(min(2048 // row_bytes, round_up(p.m, rows)) // rows, 1) * rows
        if p.m * row_bytes <= 2048:
            band_rows = round_up(p.m, rows)
        steps = ceil_div(p.k, _depth(atom))
        tile = rows * policy.tile_vectors * dtypes.parts(p.value) ** 2
        return replace(
            policy,
            band_rows=band_rows,
            block_m=round_up(MAX_FIXED_SIZE, rows),
            block_n=round_up(p.n, panel),
            block_k=round_up(p.k, 4),
            unroll_k=steps if steps * tile <= 200 and steps <= 32 else 4,
        )
    if not policy.pack_b:
        # B streams from memory: a few long rows at a time suit the prefetchers.
        block_n = round_up(L1_BYTES // 2 // accumulator.itemsize // rows, panel)
        return replace(policy, band_rows=rows, block_m=rows, block_n=block_n, block_k=16)
    return policy


def _dot(p: Problem, device: Device, transposed: bool) -> Choice:
    fixed = _repays_fixed_sizes(p)
    lanes = _native_lanes(p, device)
    if fixed:
        lanes = min(lanes, next_power_of_two(p.k))
    parts = dtypes.parts(p.value)
    cols = min(p.n, 3 if parts == 1 else 1)
    rows = 1 if p.m == 1 else min(4 // parts, p.m) if fixed else 4 // parts
    steps = ceil_div(p.k, lanes)
    step = _step_cycles(p, rows, cols, short=True) + (parts - 1) * (rows + cols)
    if p.b.row != 1:
        step += cols * lanes
    tile = steps * step + rows * cols * parts * lanes.bit_length() + (2 if fixed else 20)
    cycles = p.items * ceil_div(p.m, rows) * ceil_div(p.n, cols) * tile
    # Nothing is blocked, so B must stay in cache while A goes by.
    if p.m > rows and p.k * p.n * p.b.size > L1_BYTES:
        cycles *= 1.3 if p.n <= cols else 2
    policy = DotPolicy(lanes, rows, cols, fixed_sizes=fixed, transposed=transposed)
    return Choice(policy, 1, "few columns: vectors along K are fuller than along N", cycles)
