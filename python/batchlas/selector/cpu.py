"""Policies for x86 CPUs: estimate the cycles of each way to run a product, and take the least."""

from collections.abc import Iterator
from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, clamp, next_power_of_two, round_up
from ..atoms import VECTOR_ATOMS
from ..device import Device
from ..policy import CpuPolicy, DotPolicy
from ..problem import Problem
from . import cpu_model
from .choice import Choice
from .cpu_model import L1_BYTES

#: Scalar code does this in less time than a launch takes, and compiles several times sooner.
TINY_FLOPS = 20_000
#: A kernel of its own must save a call this many cycles, or the general kernel runs instead.
WORTHWHILE_CYCLES = 300_000
#: Compiling sizes in saves a fixed cost for each small block. So many blocks repay the compile.
BLOCKS_THAT_REPAY = 256
#: With a larger B, loops are long enough that knowing their length gains nothing.
MAX_FIXED_B_BYTES = 160 << 10
MAX_FIXED_ROWS = 256
BLOCK_STEPS = 256
#: Multiply-adds in a loop's body. Compile time grows steeply beyond this.
MAX_UNROLLED = 100
#: With so few rows of A, reading a large B from memory takes about as long as multiplying by it.
THIN_ROWS = 32
#: With so few, B is not worth packing even if it has to be converted for each tile.
THINNEST_ROWS = 12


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
    return replace(best, k_batch=k_batch or _slices(upright, device))


def candidates(p: Problem, device: Device) -> Iterator[Choice]:
    for transposed in (False, True):
        q = p.oriented(transposed)
        fixed = _repays_fixed_sizes(q)
        notes = "; C is computed transposed" * transposed
        notes += "; there are enough small blocks to compile their sizes in" * fixed
        lanes = _lanes(q, device, q.n if fixed else None)
        for rows, vectors in _tiles(q, device, lanes, fixed):
            blocked = _fitted(
                q, _cache_blocked(q, lanes, rows, vectors, vector_atom(q, device)), fixed
            )
            reason = f"tiles of {rows} rows by {vectors} vectors take the fewest cycles{notes}"
            cycles = cpu_model.blocked_cycles(q, blocked)
            yield Choice(replace(blocked, transposed=transposed), 1, reason, cycles)
        if q.a.col == 1 and q.k >= 4:
            dot = replace(_dot(q, device, fixed), transposed=transposed)
            reason = f"with so few columns, vectors are fuller along K{notes}"
            yield Choice(dot, 1, reason, cpu_model.dot_cycles(q, dot))


def _slices(p: Problem, device: Device) -> int:
    """Splits K where the outputs are few, so that each thread reads its own run of memory."""
    if p.items >= device.units or (
        min(p.m, p.n) > THIN_ROWS // 2 and p.outputs > 4096 * device.units
    ):
        return 1
    # Whole rows of A are already runs of their own.
    if p.outputs > 1 << 16 or (p.m >= 16 * device.units and p.a.col == 1):
        return 1
    if p.n >= 16 * device.units and p.b.row == 1:
        return 1
    return clamp(min(p.k // 256, p.k * max(p.m, p.n) // 65536), 1, device.units)


def _b_is_small(p: Problem) -> bool:
    fits = p.k * p.n * dtypes.accumulator(p.value).itemsize <= MAX_FIXED_B_BYTES
    return fits and max(p.k, p.n) <= 1024


def _repays_fixed_sizes(p: Problem) -> bool:
    blocks = p.items * max(p.m // 64, 1)
    if _b_is_small(p):
        return blocks >= BLOCKS_THAT_REPAY
    # A long B counts block by block, if it is narrow enough for its width to matter.
    return max(p.m, p.n) <= 16 and blocks * (p.k // BLOCK_STEPS) >= 4 * BLOCKS_THAT_REPAY


def _is_thin(p: Problem) -> bool:
    """Whether B comes from memory, and meets only a few rows of A."""
    reused = p.b.batch[-1] == 0 and p.items > 1
    return p.m <= THIN_ROWS and not reused and p.k * p.n * p.b.size > L1_BYTES


def _lanes(p: Problem, device: Device, length: int | None = None) -> int:
    """A whole register, or less for a short `length`."""
    native = device.vector_bytes // cpu_model.lane_bytes(p)
    return min(native, next_power_of_two(length or native))


def _tallest(p: Problem, device: Device, vectors: int) -> int:
    """The most rows that fit the registers beside a row of B and a value of A."""
    registers = 32 if device.vector_bytes == 64 else 16
    if not dtypes.is_inexact(p.value):
        registers -= 1 if cpu_model.lane_bytes(p) == 4 else 4  # for products, which are not fused
    return min((registers // dtypes.parts(p.value) - vectors - 1) // vectors, 12)


def vector_atom(p: Problem, device: Device) -> str | None:
    # Where there is AMX, vdpbf16ps is slower than the two plain instructions it replaces.
    fast_bfloat16 = "avx512_bf16" in device.features and "amx_bf16" not in device.features
    for name, atom in VECTOR_ATOMS.items():
        if atom.suits(p) and (atom.element != dtypes.bfloat16 or fast_bfloat16):
            return name
    return None


def _unroll(p: Problem, rows: int, vectors: int) -> int:
    products = rows * vectors * dtypes.parts(p.value) ** 2
    return next(steps for steps in (8, 4, 2, 1) if steps * products <= MAX_UNROLLED or steps == 1)


def _cache_blocked(p: Problem, lanes: int, rows: int, vectors: int, atom: str | None) -> CpuPolicy:
    """Blocks for any size: a panel of B stays in L1 while a band of A goes by from L2."""
    size, panel = dtypes.accumulator(p.value).itemsize, lanes * vectors
    block_n = round_up((512 << 10) // BLOCK_STEPS // size, panel)
    block_k = BLOCK_STEPS * cpu_model.depth(atom)
    band_rows, block_m = round_up(48, rows), round_up(512, rows)
    unroll_k = _unroll(p, rows, vectors)
    return CpuPolicy(
        lanes, rows, vectors, band_rows, block_m, block_n, block_k, unroll_k, atom=atom
    )


def _general(p: Problem, device: Device) -> CpuPolicy:
    """Compiles nothing in but the types."""
    vectors = 2 // dtypes.parts(p.value)
    rows = min(_tallest(p, device, vectors), 6)
    policy = _cache_blocked(p, _lanes(p, device), rows, vectors, vector_atom(p, device))
    return replace(policy, band_rows=2 * rows, block_n=policy.block_n // 2, unroll_k=1)


def for_any_size(p: Problem, device: Device) -> Iterator[Choice]:
    """For ragged products, of which `p` is typical."""
    small = p.k * p.n * p.b.size <= L1_BYTES // 2 and p.b.col == 1
    thin = not small and p.m <= THIN_ROWS
    lanes, vectors = _lanes(p, device), 2 // dtypes.parts(p.value)
    most_rows = 8
    # Few and uneven rows waste least in a low tile, which has to be wide to fill the ports.
    if thin and p.n >= 16 * lanes and _tallest(p, device, 2 * vectors) >= 4:
        vectors, most_rows = 2 * vectors, 4
    elif thin and p.n <= lanes:
        vectors, most_rows = 1, 4 if p.m <= 8 else 8
    rows = min(_tallest(p, device, vectors), most_rows)
    policy = _cache_blocked(p, lanes, rows, vectors, vector_atom(p, device))
    policy = replace(policy, fixed_layouts=True, unroll_k=min(policy.unroll_k, 4))
    plain = dtypes.accumulator(p.value) == p.a.dtype == p.b.dtype and p.value.kind != "c"
    reason = "large or strided matrices: each tile packs its operands"
    if small:
        policy = replace(policy, pack_a=not plain, pack_b=not plain, unroll_k=1)
        reason = "small matrices, read where they lie"
    elif thin:
        if p.b.col == 1 and (p.m <= 4 or plain):
            policy = replace(policy, pack_b=False, atom=None)
        policy = _streaming(p, policy, round_up(48 if p.m > 4 else 12, rows))
        reason = "few rows: B streams from memory in long runs"
    policy = replace(policy, atom=None) if plain else policy
    yield Choice(policy, 1, reason, cpu_model.blocked_cycles(p, policy))
    if p.a.col == 1 and p.k >= 4 * lanes:
        dot = _dot(p, device, fixed=False)
        yield Choice(
            dot, 1, "with so few columns, vectors are fuller along K", cpu_model.dot_cycles(p, dot)
        )


def _tiles(p: Problem, device: Device, lanes: int, fixed: bool) -> Iterator[tuple[int, int]]:
    """Shapes of register tile. Few are offered unless the kernel is this problem's own anyway."""
    if fixed:
        for vectors in range(1, min(ceil_div(p.n, lanes), 8) + 1):
            for rows in range(1, min(_tallest(p, device, vectors), p.m) + 1):
                yield rows, vectors
        return
    # One complex vector already fills the ports, and each further width costs compile time.
    for vectors in (1,) if p.value.kind == "c" else (1, 2, 3, 4):
        rows = min(_tallest(p, device, vectors), 8)
        if rows >= 4:
            yield rows, vectors
    # A thin A takes one tile, as wide as fits, so that B is read once.
    fitting = [vectors for vectors in (8, 4, 3, 2) if _tallest(p, device, vectors) >= p.m]
    if fitting and p.m <= 6:
        yield p.m, fitting[0]
    elif _is_thin(p) and p.value.kind != "c":
        for vectors in (2, 3, 4):
            yield _even_rows(p.m, min(_tallest(p, device, vectors), 8)), vectors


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
        steps = ceil_div(depth, cpu_model.depth(atom))
        tile = rows * policy.tile_vectors * dtypes.parts(p.value) ** 2
        return replace(
            policy,
            band_rows=clamp(band_rows // rows, 1, MAX_FIXED_ROWS // rows) * rows,
            block_m=round_up(MAX_FIXED_ROWS, rows),
            block_n=round_up(p.n, panel),
            block_k=round_up(depth, 4),
            unroll_k=steps if steps * tile <= 200 and steps <= 20 else min(policy.unroll_k, 4),
        )
    if not policy.pack_b or _is_thin(p):
        return _streaming(p, policy, round_up(p.m, rows))
    return policy if p.n >= 8 * panel else replace(policy, band_rows=2 * rows)


def _streaming(p: Problem, policy: CpuPolicy, block_m: int) -> CpuPolicy:
    """Blocks that are long runs of B's memory, and small enough for the next to wait in L2."""
    panel, size = policy.lanes * policy.tile_vectors, dtypes.accumulator(p.value).itemsize
    if p.b.by_rows(p.k, p.n):
        # Each block also reads and writes the sums, which more rows can afford less often.
        fewest = 8 if p.m <= 4 else 32
        block_k = clamp(next_power_of_two(ceil_div(32 << 10, p.n * size)), fewest, BLOCK_STEPS)
        block_n = round_up((128 << 10) // block_k // max(p.b.size, size // 2), panel)
    else:
        block_n, block_k = panel, min(2048 // p.b.size, 1024)
    return replace(policy, band_rows=block_m, block_m=block_m, block_n=block_n, block_k=block_k)


def _dot(p: Problem, device: Device, fixed: bool) -> DotPolicy:
    parts = dtypes.parts(p.value)
    cols = ceil_div(p.n, ceil_div(p.n, 3 if parts == 1 else 1))
    rows = 1 if p.m == 1 else min(4 // parts, p.m) if fixed else 4 // parts
    return DotPolicy(_lanes(p, device, p.k if fixed else None), rows, cols, fixed_sizes=fixed)
