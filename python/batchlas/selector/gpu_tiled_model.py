"""What a work-group of the register-tiled GEMM needs, and so how long a launch takes."""

from typing import NamedTuple

from .. import dtypes
from ..arithmetic import ceil_div, round_up
from ..atoms import ATOMS, Atom
from ..device import Device
from ..dtypes import DType
from ..mainloops import register_tiled
from ..policy import RegisterTilePolicy
from ..problem import WIDEST_ACCESS, Operand, Problem
from . import gpu_model
from .gpu_model import Group

#: Instructions for one load, and for one that realigns 16 bytes in registers.
LOAD_COST = 7.2
STRADDLING_COST = 35.0
#: Instructions for one output, for one step of its epilogue, for one slab's barrier and loop, and
#: for a wave's start.
OUTPUT_COST = 3.9
EPILOGUE_COST = 3.2
SLAB_COST = 12.0
START_COST = 69.0
#: Cycles of the LDS: the fewest for one wave's load from global memory, and more if it realigns.
NARROW_LOAD_CYCLES = 2.0
STRADDLING_CYCLES = 8.2
#: The bytes of C that pass through LDS or L1 in a cycle.
OUTPUT_BYTES = 16.0
#: The traffic that a ragged end of a row of C is worth.
RAGGED_ROW_BYTES = 240.0
#: What cutting a line costs: in L2's traffic if it is unaligned, and in memory's if it follows K.
CUT_SECTOR_BYTES = 39.0
CUT_LINE_BYTES = 13.0
#: Cycles of the arithmetic units that converting one wave's values to float64 takes.
WIDENING_CYCLES = 0.077
#: How much of the arithmetic on skipped atoms is saved, as an exponent: other waves still wait.
SKIPPED = 0.65
#: In memory round trips: the wait for one slab and for the first, one slab's barrier, and one pass
#: of C through LDS.
SLAB_WAIT = 0.47
FIRST_WAIT = 1.9
SLAB_DELAY = 0.1
STAGING_DELAY = 0.18
#: What is left of those waits after fetching ahead, and the traffic of operands that then have to
#: stay in L2 through many slabs.
FETCHED_WAIT = 0.2
FETCHED_TRAFFIC = 1.26
#: Factors for fetching ahead, and for a fair comparison with the other mainloops' estimates.
FETCHING = 1.02
LEVEL = 1.1
#: The share of the arithmetic's time that bursts of loads waste. Spreading them costs a second
#: loop, and more if waves skip atoms, whose several loops then spill.
BURSTS = 0.085
SPREADING = 0.012
SPREADING_SKIPS = 0.011
#: Copies of under 16 bytes pass through L1, which is what LDS leaves of their common memory. Past
#: this share of the LDS, each operand that is copied so costs this much more.
CROWDED_LDS = 0.86
CROWDED_COPIES = 0.068
#: A loop over slabs runs worse, or spills, as its spare registers fall from this many to none. It
#: then costs this much more.
AMPLE_REGISTERS = 24
TIGHT_REGISTERS = 0.045
#: What plain multiply-adds gain on matrix instructions as K goes to nothing.
SHORT_PLAIN = 0.12
#: One multiply-add of a fringe: its instructions, and in float64 the cycles that it takes from the
#: atoms. Then the instructions that gather and write one of its sums.
FRINGE_COST = 2.9
FRINGE_CYCLES = 1.3
FRINGE_OUTPUT_COST = 36.0
#: Kernels with matrix instructions spill when they are held to fewer.
ATOM_REGISTERS = 64
RAGGED_REGISTERS = 88
#: So do those with a long epilogue in float64.
EPILOGUE_REGISTERS = 128


class _OperandNeeds(NamedTuple):
    """Of A or B in one work-group."""

    arithmetic: float
    lds: float
    instructions: float
    l2_bytes: float
    #: One work-item's loads for a slab, and the registers that hold them if they are not copies.
    loads: int
    pending: int
    #: The registers of one step's values.
    fragment: int


def _atom(policy: RegisterTilePolicy) -> Atom | None:
    return ATOMS[policy.atom] if policy.atom else None


def _lane_type(p: Problem, atom: Atom | None) -> DType:
    return atom.accumulator if atom else dtypes.real_part(dtypes.accumulator(p.value))


def _operand_needs(
    p: Problem, policy: RegisterTilePolicy, k: int, x: Operand, is_a: bool
) -> _OperandNeeds:
    atom, threads, parts = _atom(policy), policy.threads_per_group, dtypes.parts(p.value)
    size, tile, vec, per_thread = (
        (p.m, policy.tile_m, policy.vec_a, policy.thread_tile_rows)
        if is_a
        else (p.n, policy.tile_n, policy.vec_b, policy.thread_tile_cols)
    )
    along_k, vector, alignment = register_tiled.access(x, size, p.k, tile, vec, WIDEST_ACCESS)
    through_registers = alignment < max(vector * x.size, 4)
    straddles = through_registers and vector > 1
    loads, waves = ceil_div(tile * policy.tile_k // vector, threads), ceil_div(threads, 32)
    all_loads = waves * ceil_div(k, policy.tile_k) * loads
    load_cost = STRADDLING_COST if straddles else LOAD_COST
    instructions = all_loads * load_cost
    lds = all_loads * (max(vector * x.size / 4, NARROW_LOAD_CYCLES) + straddles * STRADDLING_CYCLES)

    # What one lane reads from LDS for one step. The lanes that lie across and down an atom share
    # out the reading of its A and its B.
    values, steps = per_thread, waves * ceil_div(k, atom.k if atom else 1)
    if atom:
        sharing = atom.n // atom.lane_cols if is_a else atom.m // atom.lane_rows
        values = per_thread * atom.k * atom.copies // sharing
    taken = atom.input if atom else _lane_type(p, atom)
    converted = (dtypes.real_part(x.dtype) != taken) * values * parts
    wide = not atom or (not converted and x.size <= 4 and (along_k or x.size == 2))
    reads = values * x.size / (WIDEST_ACCESS if wide else x.size)
    fragment = values * parts * taken.itemsize // 4
    piece, line = (policy.tile_k, k) if along_k else (tile, size)
    splits_sectors = piece < line and x.line_alignment(size, p.k) < WIDEST_ACCESS
    element_bytes = x.size + splits_sectors * CUT_SECTOR_BYTES / piece
    return _OperandNeeds(
        steps * converted * WIDENING_CYCLES * (taken.itemsize == 8),
        lds + steps * max(reads, values * x.size / (4 if atom else 8)),
        instructions + steps * (reads + converted),
        size / ceil_div(size, tile) * k * element_bytes * (1 if x.contiguous(size, p.k) else 2),
        loads,
        through_registers * loads * (8 if straddles else 1),
        fragment if atom else fragment * (3 if along_k else 2),
    )


def _fringe_sums(policy: RegisterTilePolicy) -> int:
    """Of one work-item."""
    atom = _atom(policy)
    if not (atom and policy.has_fringe):
        return 0
    below = bool(policy.fringe_m) * policy.thread_tile_cols // atom.lane_cols
    beside = bool(policy.fringe_n) * policy.thread_tile_rows * atom.k * atom.lane_cols // atom.n
    return below + beside + 2


def _registers(
    p: Problem, policy: RegisterTilePolicy, loops: bool, operands: list[_OperandNeeds]
) -> int:
    sums = policy.thread_tile_rows * policy.thread_tile_cols * dtypes.parts(p.value)
    working = sums * _lane_type(p, _atom(policy)).itemsize // 4 + sum(x.fragment for x in operands)
    working += _fringe_sums(policy) * dtypes.sum_type(p.value).itemsize // 4
    pending, copies = (
        sum(x.pending for x in operands),
        sum(x.loads for x in operands if not x.pending),
    )
    # With one slab, nothing that loading needs stays live during the arithmetic.
    held = 6 + working + pending + min(copies, 24) if loops else max(working, pending * 5 // 4)
    others = (14 if policy.atom else 20) + 12 * (not policy.fixed_sizes)
    fewest = (RAGGED_REGISTERS if p.ragged else ATOM_REGISTERS) * bool(policy.atom)
    return max(held + others, fewest, register_tiled.has_long_epilogue(p) * EPILOGUE_REGISTERS)


def _live_share(p: Problem, policy: RegisterTilePolicy) -> float:
    """Of the atoms that the tiles cover."""
    atom, share = _atom(policy), 1.0
    if atom is None:
        return share
    for skips, size, tile, unit, atoms in zip(
        register_tiled.skips(p, policy),
        (p.m, p.n),
        (policy.tile_m, policy.tile_n),
        (atom.m, atom.n),
        (policy.thread_tile_rows // atom.lane_rows, policy.thread_tile_cols // atom.lane_cols),
        strict=True,
    ):
        covered = round_up(size, tile)
        filled = min(round_up(size, unit), covered)
        share *= max(filled, covered - tile / atoms) / covered if skips else 1
    return share


def group_needs(p: Problem, policy: RegisterTilePolicy, device: Device, k: int) -> Group:
    atom, parts, threads = _atom(policy), dtypes.parts(p.value), policy.threads_per_group
    waves, slabs = ceil_div(threads, 32), ceil_div(k, policy.tile_k)
    sums = policy.thread_tile_rows * policy.thread_tile_cols
    a, b = operands = [
        _operand_needs(p, policy, k, p.a, True),
        _operand_needs(p, policy, k, p.b.transposed(), False),
    ]
    products = waves * 32 * sums * parts**2 * round_up(k, atom.k if atom else 1)
    issued = products * _live_share(p, policy) ** SKIPPED
    rate = gpu_model.atom_rate(atom, device) if atom else gpu_model.fma_rate(p.value, device)
    arithmetic = issued / rate + a.arithmetic + b.arithmetic
    instructions = issued / (atom.m * atom.n * atom.k if atom else 32)
    instructions += a.instructions + b.instructions + waves * (START_COST + slabs * SLAB_COST)
    fringe_sums = waves * _fringe_sums(policy) * parts
    fringe_products = fringe_sums * parts * ceil_div(k, atom.k if atom else 1)
    arithmetic += fringe_products * FRINGE_CYCLES * (dtypes.real_part(p.value) == dtypes.float64)
    instructions += fringe_products * FRINGE_COST + fringe_sums * FRINGE_OUTPUT_COST
    instructions += waves * sums * parts * (OUTPUT_COST + EPILOGUE_COST * p.epilogue.cost)

    rows, whole_d = p.m / ceil_div(p.m, policy.tile_m), len(p.whole_d)
    outputs = rows * p.n / ceil_div(p.n, policy.tile_n)
    l2_bytes = a.l2_bytes + b.l2_bytes + outputs * p.c.size * (whole_d + (1 if p.c.col == 1 else 4))
    # Rows of C that start or end inside a 32-byte sector share it with another tile.
    ragged = policy.tile_n < p.n and p.c.alignment(*p.c.batch, p.c.row, policy.tile_n) < 16
    l2_bytes += ragged * rows * RAGGED_ROW_BYTES
    lds = a.lds + b.lds + (1 + whole_d) * outputs * max(p.c.size, 2) / OUTPUT_BYTES

    ahead = 1 if a.pending or b.pending else max(policy.stages - 1, 1)
    hidden = max(arithmetic, instructions / 4) / gpu_model.MEMORY_LATENCY * (policy.stages > 1)
    wait = FETCHED_WAIT if policy.fetch_ahead else 1
    round_trips = wait * FIRST_WAIT + max((slabs - 1) / ahead * wait * SLAB_WAIT - hidden, 0)
    round_trips += slabs * SLAB_DELAY + policy.stage_c * STAGING_DELAY
    registers = _registers(p, policy, slabs > 1, operands)
    lds_bytes = register_tiled.lds_bytes(p, policy, device)
    return Group(
        threads, registers, lds_bytes, arithmetic, lds, instructions, l2_bytes, round_trips
    )


def _traffic(p: Problem, policy: RegisterTilePolicy, k: int) -> float:
    """The bytes that take memory as long as the problem's do."""
    if k <= policy.tile_k:
        return p.bytes_moved
    if policy.fetch_ahead:
        return p.bytes_moved * FETCHED_TRAFFIC
    lines = sum(
        p.items * size
        for x, size in ((p.a, p.m), (p.b.transposed(), p.n))
        if x.by_rows(size, p.k) and p.distinct_items(x) == p.items
    )
    return p.bytes_moved + lines * p.k / policy.tile_k * CUT_LINE_BYTES


def _spreading(p: Problem, policy: RegisterTilePolicy, k: int, busy: float) -> float:
    """The factor for `spread_loads`, if arithmetic takes the share `busy` of the time."""
    atom = _atom(policy)
    steps = policy.tile_k // (atom.k if atom else 1)
    spread_slabs = max(k // policy.tile_k - policy.stages + 1, 0) / ceil_div(k, policy.tile_k)
    cost = SPREADING + SPREADING_SKIPS * sum(register_tiled.skips(p, policy))
    return 1 + cost - BURSTS * busy * spread_slabs * (1 - 1 / steps)


def estimate(p: Problem, policy: RegisterTilePolicy, device: Device, slices: int) -> float:
    k = ceil_div(p.k, slices)
    groups = slices * p.items * ceil_div(p.m, policy.tile_m) * ceil_div(p.n, policy.tile_n)
    group = group_needs(p, policy, device, k)
    cycles = gpu_model.launch_cycles(device, group, groups, _traffic(p, policy, k), gpu_model.TILED)
    cycles *= LEVEL * (FETCHING if policy.fetch_ahead else 1)
    if (
        policy.stages > 1
        and group.resident(device) * group.lds_bytes > CROWDED_LDS * device.lds_bytes
    ):
        alignments = p.a.line_alignment(p.m, p.k), p.b.line_alignment(p.k, p.n)
        cycles *= 1 + CROWDED_COPIES * sum(4 <= x < WIDEST_ACCESS for x in alignments)
    if policy.spread_loads:
        cycles *= _spreading(p, policy, k, groups / device.units * group.arithmetic / cycles)
    if policy.stages > 1:
        cycles *= 1 + TIGHT_REGISTERS * max(1 - group.spare_registers(device) / AMPLE_REGISTERS, 0)
    if policy.atom is None and p.a.size > 2:
        cycles /= 1 + SHORT_PLAIN / (1 + (p.k / 6) ** 2)
    return cycles + gpu_model.reduction_cycles(p, device, slices)
