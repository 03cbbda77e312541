"""Launches of gpu/register_tiled.hpp."""

import math
from dataclasses import replace
from typing import NamedTuple

from .. import dtypes, launch
from ..arithmetic import ceil_div, clamp, power_of_two_in, round_up
from ..atoms import ATOMS
from ..device import Device
from ..dtypes import KERNEL_NAMES
from ..epilogue import TRANSCENDENTAL_COST
from ..launch import Launch, braces
from ..policy import FlatmmPolicy, RegisterTilePolicy, TileGemmTraits
from ..problem import WIDEST_ACCESS, Buffer, Operand, Problem

#: Each work-item's share of a slab is unrolled.
MAX_LOADS_PER_THREAD = 256
MAX_FIXED_STRIDE = 1 << 20
MAX_REUSED_BYTES = 64 << 10
#: In bytes: about what memory delivers in its latency, and what L2 can hold until it is used.
FETCH_DISTANCE = 3 << 19
MAX_FETCHED_ITEM = 4 << 20


def _layout(x: Operand, rows: int, cols: int) -> str:
    return "row" if x.by_rows(rows, cols) else "col"


def needed_traits(p: Problem, policy: RegisterTilePolicy | FlatmmPolicy) -> TileGemmTraits:
    return TileGemmTraits(
        pad_m=p.m % policy.tile_m != 0,
        pad_n=p.n % policy.tile_n != 0,
        pad_k=p.k % policy.tile_k != 0 or (p.last_k or 0) % policy.tile_k != 0,
        a_layout=_layout(p.a, p.m, p.k),
        b_layout=_layout(p.b, p.k, p.n),
        c_layout=_layout(p.c, p.m, p.n),
    )


def check_traits(p: Problem, policy: RegisterTilePolicy | FlatmmPolicy) -> None:
    """Refuses traits that contradict the arrays."""
    given, needed = policy.traits, needed_traits(p, policy)
    if given is None:
        return
    for size in "mnk":
        if getattr(needed, f"pad_{size}") and not getattr(given, f"pad_{size}"):
            raise ValueError(
                f"the traits have pad_{size}=False, but {size.upper()} = {getattr(p, size)} "
                f"is not a multiple of tile_{size} = {getattr(policy, f'tile_{size}')}"
            )
    for name, shape in (("a", (p.m, p.k)), ("b", (p.k, p.n)), ("c", (p.m, p.n))):
        claimed, actual = (getattr(traits, f"{name}_layout") for traits in (given, needed))
        if claimed != actual and min(shape) > 1 and not (name == "b" and p.packing):
            raise ValueError(
                f"the traits have {name}_layout={claimed!r}, but {name} is {actual}-major"
            )


def _traits(p: Problem, policy: RegisterTilePolicy) -> TileGemmTraits:
    """Split-K and other parts of a problem may need masks that the whole does not."""
    given, needed = policy.traits, needed_traits(p, policy)
    if p.ragged:
        needed = replace(needed, pad_m=True, pad_n=True, pad_k=True)
    if given is None:
        return needed
    return replace(
        given,
        pad_m=given.pad_m or needed.pad_m,
        pad_n=given.pad_n or needed.pad_n,
        pad_k=given.pad_k or needed.pad_k,
    )


def access(
    x: Operand, rows: int, depth: int, tile: int, vec: int, vector_size: int
) -> tuple[bool, int, int]:
    """How a slab of `x`, seen as rows by K, is read: (along K, elements, alignment in bytes)."""
    along_k = x.by_rows(rows, depth)
    if not x.contiguous(rows, depth):
        return along_k, 1, min(x.alignment(*x.batch, x.row, x.col), x.size)
    alignment = x.line_alignment(rows, depth)
    vec = vec if along_k else math.gcd(vec, tile)
    width = power_of_two_in(vec * x.size, max(vector_size, x.size))
    # Narrow elements are worth a wide load at any address; others move as fast one by one.
    if not (width == WIDEST_ACCESS and alignment < 4):
        width = max(min(width, alignment), x.size)
    return along_k, width // x.size, min(alignment, width)


def is_reused(p: Problem, x: Operand, rows: int, tiles: int, device: Device) -> bool:
    """Whether to read `x`, seen as rows by K, through L1. `tiles` of one product share each row.

    All units would otherwise queue for the same few lines of L2, at a fraction of its bandwidth.
    """
    readers = tiles if x.batch[-1] else tiles * p.batch[-1]
    matrices = p.ragged.count if p.ragged else 1
    return rows * p.k * x.size <= MAX_REUSED_BYTES and readers >= 2 * device.units * matrices


def stage_bytes(p: Problem, policy: RegisterTilePolicy) -> int:
    sizes = (policy.stage_a_size * p.a.size, policy.stage_b_size * p.b.size)
    return policy.stages * sum(round_up(size, WIDEST_ACCESS) for size in sizes)


def skips(p: Problem, policy: RegisterTilePolicy) -> tuple[bool, bool]:
    """Whether waves leave out atoms past M, and past N. It pays where arithmetic is slow."""
    atom = ATOMS[policy.atom] if policy.atom else None
    if not (atom and atom.input == dtypes.float64 and policy.fixed_sizes):
        return False, False
    # Of many tiles, the last matters too little to be worth another kernel.
    m, n = (
        -size % tile >= unit and size < 8 * tile
        for size, tile, unit in (
            (p.m, policy.tile_m, atom.m + policy.fringe_m),
            (p.n, policy.tile_n, atom.n + policy.fringe_n),
        )
    )
    return m, n


def has_long_epilogue(p: Problem) -> bool:
    wide = p.epilogue.uses_float64 or dtypes.real_part(p.value) == dtypes.float64
    return wide and p.epilogue.cost >= TRANSCENDENTAL_COST


def needs_staging(p: Problem) -> bool:
    """Whether the epilogue runs better through LDS: it reads whole matrices, or is long."""
    return bool(p.whole_d) or has_long_epilogue(p)


class Store(NamedTuple):
    """How C is written."""

    kind: str
    #: Of each row's start.
    alignment: int
    lds_bytes: int = 0
    #: A D tensor that is copied to C's place in LDS first, and where that place is.
    staged_d: int = -1
    offset: int = 0


def store(p: Problem, policy: RegisterTilePolicy, device: Device) -> Store:
    c, size = p.c, p.c.size
    vector_size = policy.traits.vector_size if policy.traits else WIDEST_ACCESS
    # Where tiles start, and in LDS where rows do, is a multiple of these strides.
    alignment = c.alignment(*c.batch, c.row, policy.tile_n if c.col == 1 else c.col)
    alignment = min(alignment, vector_size)
    direct = Store("direct", power_of_two_in(alignment, policy.thread_tile_cols * size))
    if not policy.stage_c or c.col != 1 or vector_size < WIDEST_ACCESS or c.alignment() < size:
        return direct
    staged_d = -1 if has_long_epilogue(p) else p.d_like_c
    copied = staged_d >= 0
    sums_bytes = (
        policy.tile_m * (round_up(policy.tile_n, 16) + 8) * dtypes.sum_type(p.value).itemsize
    )
    if needs_staging(p) and not copied and sums_bytes <= device.lds_bytes:
        return Store("sums", alignment, sums_bytes)

    known_n = not p.ragged
    aligned = known_n and alignment == WIDEST_ACCESS and p.n * size % WIDEST_ACCESS == 0
    if known_n and c.row == p.n <= policy.tile_n and p.n * size % WIDEST_ACCESS:
        kind, chunks = "whole", ceil_div(policy.tile_m * p.n * size, WIDEST_ACCESS) + 1
    elif aligned:
        kind = "aligned_rows"
        chunks = policy.tile_m * (ceil_div(policy.tile_n * size, WIDEST_ACCESS) | 1)
    else:
        pitch = (ceil_div(policy.tile_n * size, WIDEST_ACCESS) + copied | 1) + 1
        kind, chunks = "rows", policy.tile_m * pitch + 1
    tile_bytes, stages = chunks * WIDEST_ACCESS, stage_bytes(p, policy)
    # Split-K's partial sums may be wider than the results that the tile was sized for.
    if c.buffer == Buffer.WORKSPACE and tile_bytes > device.lds_bytes:
        return direct
    # With one stage there is room to copy D beside A and B, and little time to hide it otherwise.
    beside = copied and policy.stages == 1 and stages + tile_bytes <= device.lds_bytes
    offset = stages * beside
    return Store(kind, alignment, offset + tile_bytes, staged_d, offset)


def lds_bytes(p: Problem, policy: RegisterTilePolicy, device: Device) -> int:
    return max(stage_bytes(p, policy), store(p, policy, device).lds_bytes)


def streams(p: Problem) -> list[tuple[int, int]]:
    """For each tensor that the batch runs through, its lowest byte and an item's bytes; else 0s."""
    shapes = ((p.m, p.k), (p.k, p.n), (0, 0), *[(p.m, p.n)] * len(p.d))
    found = []
    for x, (rows, cols) in zip(p.tensors, shapes, strict=True):
        reach, step = ((rows - 1) * x.row, (cols - 1) * x.col), x.batch[0]
        dense = len(p.batch) == 1 and sum(map(abs, reach)) < step <= 2 * rows * cols
        found.append((sum(min(r, 0) for r in reach) * x.size, step * x.size) if dense else (0, 0))
    return found if 0 < sum(size for _, size in found) <= MAX_FETCHED_ITEM and not p.ragged else []


def _fetch_schedule(p: Problem, tiles: int) -> tuple[int, ...]:
    """The words for `fetch_ahead`, if any. Shares are rounded up, so the last items get none."""
    if not (found := streams(p)):
        return ()
    ahead = ceil_div(FETCH_DISTANCE, sum(size for _, size in found))
    words = [(p.items - ahead - 2) * tiles]
    for low, size in found:
        words += [low + ahead * size, (size << 8) // tiles if size >= 32 else 0]
    return tuple(words)


def lower(p: Problem, policy: RegisterTilePolicy, device: Device) -> Launch:
    traits = _traits(p, policy)
    atom = ATOMS[policy.atom] if policy.atom else None
    plain = f"gpu::Fma<{KERNEL_NAMES[dtypes.sum_type(p.value)]}>"
    atom_type = atom.cpp(p, device, traits.transpose_c) if atom else plain

    accesses, fixed = [], policy.fixed_sizes
    down, across = ceil_div(p.m, policy.tile_m), ceil_div(p.n, policy.tile_n)
    for x, rows, tile, vec, sharing in (
        (p.a, p.m, policy.tile_m, policy.vec_a, across),
        (p.b.transposed(), p.n, policy.tile_n, policy.vec_b, down),
    ):
        along_k, vector, alignment = access(x, rows, p.k, tile, vec, traits.vector_size)
        loads = ceil_div(tile * policy.tile_k // vector, policy.threads_per_group)
        if loads > MAX_LOADS_PER_THREAD:
            raise ValueError(
                f"the policy has each work-item make {loads} loads for one slab; "
                f"the limit is {MAX_LOADS_PER_THREAD}"
            )
        # Narrower loads pass through L1 in any case.
        reused = alignment == WIDEST_ACCESS and is_reused(p, x, rows, sharing, device)
        accesses.append(
            braces(along_k=along_k, vector=vector, alignment=alignment, fixed=fixed, reused=reused)
        )

    stored, tiles = store(p, policy, device), down * across
    skip_m, skip_n = skips(p, policy)
    fetches = _fetch_schedule(p, tiles) if policy.fetch_ahead else ()
    policy_members = braces(
        tile_m=policy.tile_m,
        tile_n=policy.tile_n,
        tile_k=policy.tile_k,
        thread_tile_rows=policy.thread_tile_rows,
        thread_tile_cols=policy.thread_tile_cols,
        fringe_m=policy.fringe_m,
        fringe_n=policy.fringe_n,
        unroll_k=policy.unroll_k,
        stages=policy.stages,
        pad_a=policy.lds_pad,
        pad_b=policy.lds_pad if policy.lds_pad_b is None else policy.lds_pad_b,
        a_by_rows=policy.lds_a_layout == "row",
        b_by_rows=policy.lds_b_layout == "row",
    )
    traits_members = braces(
        pad_m=traits.pad_m,
        pad_n=traits.pad_n,
        pad_k=traits.pad_k,
        a=accesses[0],
        b=accesses[1],
        c_alignment=stored.alignment,
        store=f"gpu::store_{stored.kind}",
        transpose_c=traits.transpose_c,
        staged_d=stored.staged_d,
        c_offset=stored.offset,
        fetch_ahead=bool(fetches),
        spread_loads=policy.spread_loads,
        skip_m=skip_m,
        skip_n=skip_n,
    )
    # ptxas refuses matrix instructions under a limit of fewer than about 64 registers.
    most_resident = (1024 if policy.atom else 2048) // round_up(policy.threads_per_group, 32)
    return launch.build(
        p,
        device,
        "gpu/register_tiled.hpp",
        f"gpu::RegisterTiled<P, {atom_type}, gpu::RegisterTilePolicy{policy_members}, "
        f"gpu::TileGemmTraits{traits_members}>",
        groups=p.items * tiles,
        threads=policy.threads_per_group,
        schedule=fetches or (0,),
        # A lone matrix's M is often a batch size in disguise.
        sizes=("mnk" if p.items > 1 else "nk") if fixed else "",
        strides=tuple(
            launch.known_strides(x, MAX_FIXED_STRIDE) if fixed else launch.unit_strides(x)
            for x in (p.a, p.b, p.c)
        ),
        lds_bytes=lds_bytes(p, policy, device),
        atom=atom,
        resident_groups=clamp(policy.resident_groups, 1, most_resident),
    )
