"""Launches of cpu/blocked.hpp and cpu/dot.hpp: what to compile in, and who does which part."""

from dataclasses import replace
from typing import Any

from .. import dtypes, launch
from ..arithmetic import ceil_div, clamp
from ..atoms import VECTOR_ATOMS
from ..device import Device
from ..epilogue import Epilogue
from ..launch import Launch, braces
from ..policy import CpuFlatmmPolicy, CpuPolicy, DotPolicy
from ..problem import Problem

#: The most stack that one thread's packed blocks and sums may take.
MAX_SCRATCH_BYTES = 4 << 20
#: Beyond this much traffic the output would leave the caches anyway.
STREAMING_BYTES = 24 << 20
#: With a deeper K, arithmetic hides the reading of C that streaming stores would save.
STREAMING_DEPTH = 48
#: How far ahead a run of small matrices is prefetched.
PREFETCH_BYTES = 2048
MAX_DOSE_BYTES = 1500
#: The least work for one group, and the most that is not worth waking other threads for.
GROUP_CYCLES, BRIEF_CYCLES = 20_000, 80_000
#: Packing B once more is lost in the work on so many rows.
CHEAP_ROWS = 2048
MAX_FIXED_STRIDE = 4096
#: `widening` in blocked.hpp.
MAX_WIDENING = 8


def rough_cycles(p: Problem) -> int:
    cycles = p.flops * dtypes.real_part(dtypes.accumulator(p.value)).itemsize // 100
    return cycles + p.bytes_moved // 8 + 20 * p.items + p.outputs * p.epilogue.cost // 16


def marked_if_brief(launch: Launch, cycles: int) -> Launch:
    return replace(launch, brief=launch.kernel.threads == 1 and cycles < BRIEF_CYCLES)


def group_count(p: Problem, device: Device) -> int:
    return groups_for(rough_cycles(p), device)


def groups_for(cycles: int, device: Device) -> int:
    """How many groups to aim for: several for each thread, so that none waits long at the end."""
    wanted = 1 if cycles < BRIEF_CYCLES else min(cycles // GROUP_CYCLES, 32 * device.units)
    return wanted if wanted < device.units else wanted // device.units * device.units


def _strides(p: Problem, sizes: bool, layouts: bool) -> tuple[dict[str, int], ...]:
    if sizes:
        return tuple(launch.known_strides(x, MAX_FIXED_STRIDE) for x in (p.a, p.b, p.c))
    return tuple(launch.unit_strides(x) if layouts else {} for x in (p.a, p.b, p.c))


def _can_sum_in_place(p: Problem, policy: CpuPolicy) -> bool:
    # Sums of booleans and 16-bit integers are narrowed first, even if C is as wide as they are.
    types = {p.c.dtype, dtypes.sum_type(p.value), dtypes.accumulator(p.value)}
    stored_as_summed = len(types) == 1 and p.epilogue == Epilogue()
    return policy.fixed_layouts and stored_as_summed and p.c.col == 1 and p.n >= policy.lanes


def _blocks(p: Problem, policy: CpuPolicy, device: Device, whole_cols: bool) -> tuple[int, int]:
    """How many blocks of rows and of columns each matrix of C is cut into."""
    panel = policy.lanes * policy.tile_vectors
    row_units, col_units = max(p.m // policy.tile_rows, 1), max(p.n // panel, 1)
    # Only sums that wait for another K block need room.
    waiting = p.k > policy.block_k and not _can_sum_in_place(p, policy)
    rows = ceil_div(row_units, policy.block_m // policy.tile_rows) if waiting else 1
    # A shallow block of B may be wider, in the same room.
    widening = clamp(policy.block_k // (p.k + 8), 1, MAX_WIDENING)
    cols = ceil_div(col_units, policy.block_n // panel * widening)
    # Every further block reads A or B again, so there are only as many as keep the threads even.
    wanted = group_count(p, device)
    threads = min(wanted, device.units)
    if p.items < threads:
        rows = max(rows, min(row_units, p.m // CHEAP_ROWS, wanted // cols))
    while (groups := p.items * rows * cols) < 8 * threads and groups % threads:
        can_cut_cols = not whole_cols and cols < col_units
        if can_cut_cols and (rows == row_units or 2 * p.n * rows > p.m * cols):
            cols += 1
        elif rows < row_units:
            rows += 1
        else:
            break
    return rows, cols


def _route(p: Problem, policy: CpuPolicy, col_blocks: int, bypass: bool) -> str:
    """`Route` in blocked.hpp."""
    if not policy.fixed_layouts:
        return "in_blocks"
    in_place = _can_sum_in_place(p, policy)
    one_run = col_blocks == 1 and all(p.gap_free(x, p.m, p.n) for x in (p.c, *p.d))
    if in_place and not (bypass and p.k < STREAMING_DEPTH):
        return "in_place"
    if one_run and p.k <= policy.block_k:
        return "in_stream"
    return "in_place" if in_place else "in_blocks"


def _dosing(p: Problem, policy: CpuPolicy, device: Device) -> str:
    """`Dosing` in blocked.hpp."""
    # Before AVX-512, the hardware's prefetcher does better on long rows that are read just once.
    long_rows = p.m <= 4 and p.n * p.b.size >= 4096 and device.vector_bytes < 64
    if not policy.fixed_layouts or (long_rows and not (policy.pack_b or policy.fixed_sizes)):
        return "never"
    if p.ragged and policy.unroll_k == 1:
        return "never"
    depth = min(p.k, policy.block_k)
    tiles_down = ceil_div(p.m, policy.tile_rows)
    panel = min(policy.lanes * policy.tile_vectors, p.n)
    a_bytes = min(policy.tile_rows, p.m) * depth * p.a.size / ceil_div(p.n, panel)
    b_bytes = depth * panel * p.b.size / tiles_down
    large = a_bytes + b_bytes > MAX_DOSE_BYTES and depth >= 2 * policy.unroll_k
    return "each_unroll" if large else "each_tile"


def check_fits(p: Problem, policy: CpuPolicy | CpuFlatmmPolicy, device: Device, held: int) -> None:
    """`held` is how many values the policy's blocks keep on the stack."""
    if not device.is_cpu:
        raise ValueError(f"a {type(policy).__name__} cannot run on {device.name}")
    if policy.atom and not VECTOR_ATOMS[policy.atom].suits(p):
        raise ValueError(f"the atom {policy.atom} cannot multiply {p.value} operands")
    scratch = held * dtypes.accumulator(p.value).itemsize
    if scratch > MAX_SCRATCH_BYTES:
        raise ValueError(f"the policy's blocks take {scratch} bytes; the limit is 4 MiB a thread")


def atom_template(policy: CpuPolicy | CpuFlatmmPolicy) -> str:
    return VECTOR_ATOMS[policy.atom].cpp if policy.atom else "x86::Fma"


def _arguments(p: Problem, policy: CpuPolicy, device: Device, route: str) -> str:
    """The template arguments of `Blocked`."""
    width = policy.block_n + policy.lanes * policy.tile_vectors
    held_rows = max(policy.block_m, (1 if p.ragged else MAX_WIDENING) * policy.band_rows)
    held = policy.block_k * (width + policy.band_rows) + width * held_rows
    check_fits(p, policy, device, held)
    members = braces(
        lanes=policy.lanes,
        tile_rows=policy.tile_rows,
        tile_vectors=policy.tile_vectors,
        band_rows=policy.band_rows,
        block_m=policy.block_m,
        block_n=policy.block_n,
        block_k=policy.block_k,
        unroll_k=policy.unroll_k,
        pack_a=policy.pack_a,
        pack_b=policy.pack_b,
        route="cpu::" + route,
        dosing="cpu::" + _dosing(p, policy, device),
        one_product=p.ragged is not None,
    )
    return f"P, {atom_template(policy)}, cpu::BlockedPolicy{members}"


def lower_blocked(p: Problem, policy: CpuPolicy, device: Device) -> Launch:
    # B can be read in place only in whole vectors, or in part of one whose length is known.
    fixed_n = (policy.fixed_sizes and p.n <= policy.block_n) or (
        not policy.pack_b and p.n < policy.lanes
    )
    row_blocks, col_blocks = _blocks(p, policy, device, fixed_n)
    fixed = {
        "m": policy.fixed_sizes and row_blocks == 1 and p.items > 1 and p.m <= policy.block_m,
        "n": fixed_n,
        "k": policy.fixed_sizes and p.k <= policy.block_k,
    }
    # A group that owns only some rows has one run of outputs only if it owns one item.
    chunks = min(p.items, ceil_div(group_count(p, device), row_blocks * col_blocks))
    items_per_group = ceil_div(p.items, chunks) if row_blocks == 1 else 1
    bypass = p.bytes_moved > STREAMING_BYTES and not p.reads_c and p.c.alignment() >= p.c.size
    item_bytes = max(
        p.m * p.k * p.a.size * (not p.a.shared), p.k * p.n * p.b.size * (not p.b.shared)
    )
    items_ahead = ceil_div(PREFETCH_BYTES, max(item_bytes, 1))

    return launch.build(
        p,
        device,
        "cpu/blocked.hpp",
        f"cpu::Blocked<{_arguments(p, policy, device, _route(p, policy, col_blocks, bypass))}>",
        groups=ceil_div(p.items, items_per_group) * row_blocks * col_blocks,
        schedule=(items_per_group, row_blocks, col_blocks, items_ahead, bypass),
        sizes="".join(size for size, known in fixed.items() if known),
        strides=_strides(p, policy.fixed_sizes, policy.fixed_layouts),
        rank=0 if policy.fixed_sizes else launch.COMMON_RANK,
    )


def lower_tile(p: Problem, policy: CpuPolicy | DotPolicy, device: Device) -> Launch:
    """For one tile of a ragged product."""
    if isinstance(policy, DotPolicy):
        return _dot_launch(p, policy, device, groups=1, schedule=(1, 1))
    route = "in_place" if _can_sum_in_place(replace(p, n=policy.lanes), policy) else "in_blocks"
    return launch.build(
        p,
        device,
        "cpu/blocked.hpp",
        f"cpu::Blocked<{_arguments(p, policy, device, route)}>",
        groups=1,
        schedule=(0,) * 5,
        strides=_strides(p, False, policy.fixed_layouts),
    )


def lower_dot(p: Problem, policy: DotPolicy, device: Device) -> Launch:
    groups = group_count(p, device)
    row_blocks = clamp(groups // p.items, 1, max(p.m // policy.tile_rows, 1))
    items_per_group = ceil_div(p.items, groups)
    fixed = {
        "m": policy.fixed_sizes and row_blocks == 1 and p.items > 1 and p.m <= 256,
        "n": policy.fixed_sizes or p.n == policy.tile_cols == 1,
        "k": policy.fixed_sizes and p.k <= 256,
    }
    return _dot_launch(
        p,
        policy,
        device,
        groups=ceil_div(p.items, items_per_group) * row_blocks,
        schedule=(items_per_group, row_blocks),
        sizes="".join(size for size, known in fixed.items() if known),
        rank=0 if policy.fixed_sizes else launch.COMMON_RANK,
    )


def _dot_launch(p: Problem, policy: DotPolicy, device: Device, **rest: Any) -> Launch:
    members = braces(lanes=policy.lanes, tile_rows=policy.tile_rows, tile_cols=policy.tile_cols)
    strides = _strides(p, policy.fixed_sizes, layouts=policy.lanes > 1)
    mainloop = f"cpu::Dot<P, cpu::DotPolicy{members}>"
    return launch.build(p, device, "cpu/dot.hpp", mainloop, strides=strides, **rest)
