"""Policies for matrix-vector and dot products on a GPU."""

from collections.abc import Iterator

from .. import dtypes
from ..arithmetic import ceil_div, clamp, next_power_of_two
from ..device import Device
from ..mainloops import dot
from ..policy import DotPolicy
from ..problem import Problem
from . import gpu_model
from .choice import Choice
from .gpu_model import Group

#: Instructions for one load with its address, and for a wave's start.
LOAD_COST = 3.1
START_COST = 110.0
#: A sum of so many loads has enough for a whole group.
LONG_SUM = 2048


def estimate(p: Problem, policy: DotPolicy, device: Device, slices: int) -> float:
    rows, cols, lanes = policy.tile_rows, policy.tile_cols, policy.lanes
    threads = dot.threads(policy)
    waves, parts, vector = threads // 32, dtypes.parts(p.value), dot.vector_length(p)
    k, words = ceil_div(p.k, slices), dtypes.accumulator(p.value).itemsize // 4
    steps = ceil_div(k, lanes * vector)
    products = waves * steps * vector * rows * cols * parts**2
    shuffles = waves * rows * cols * words * (lanes.bit_length() - 1)
    conversions = (rows + cols) * vector * (p.a.dtype != dtypes.accumulator(p.value))
    instructions = products + 2 * shuffles + waves * (START_COST + 10 * rows * cols)
    instructions += waves * steps * ((rows + cols) * LOAD_COST + conversions)

    # L1 serves a line a cycle, and holds B for the teams that share it.
    def lines(stride: int, size: int) -> float:
        together = min(lanes, 32)
        return 32 / together * clamp(together * vector * abs(stride) * size // 128, 1, together)

    l1 = waves * steps * (rows * lines(p.a.col, p.a.size) + cols * lines(p.b.row, p.b.size))
    teams = threads // lanes
    b_copies = ceil_div(teams, ceil_div(p.m, rows))
    l2_bytes = k * (teams * rows * p.a.size + b_copies * cols * p.b.size) + teams * cols * 8
    registers = 32 + rows * cols * words + 2 * (rows + cols) * ceil_div(vector * p.a.size, 4)
    arithmetic = products * 32 / gpu_model.fma_rate(p.value, device)
    round_trips = 0.3 + ceil_div(steps, 4 if rows * cols <= 4 else 2)
    group = Group(
        threads, registers, 0, arithmetic, l1 + shuffles, instructions, l2_bytes, round_trips
    )
    groups = slices * dot.groups(p, policy)
    cycles = gpu_model.launch_cycles(device, group, groups, p.bytes_moved, gpu_model.STREAMING)
    return cycles + gpu_model.reduction_cycles(p, device, slices)


def candidates(
    p: Problem, device: Device, fixed: bool, transposed: bool, k_batch: int | None
) -> Iterator[Choice]:
    if p.n > 8 or p.k < 8:
        return
    loads = next_power_of_two(ceil_div(p.k, dot.vector_length(p)))
    if loads >= LONG_SUM and p.items * p.m < 32 * device.units:
        yield from whole_group(p, device, k_batch, transposed)
    cols = ceil_div(p.n, ceil_div(p.n, 4))
    for lanes in sorted(
        {clamp(loads // each, 1, min(device.wave_size, 32)) for each in (1, 4, 16)}
    ):
        for rows in sorted({min(most, p.m) for most in (1, 4 // dtypes.parts(p.value))}):
            policy = DotPolicy(lanes, rows, cols, fixed_sizes=fixed, transposed=transposed)
            for slices in gpu_model.useful_slices(p, device, dot.groups(p, policy), 4, k_batch):
                reason = f"few columns: {lanes} lanes share each sum along K"
                yield Choice(policy, slices, reason, estimate(p, policy, device, slices))


def whole_group(
    p: Problem, device: Device, k_batch: int | None, transposed: bool = False
) -> Iterator[Choice]:
    """For ragged products, whose groups take one tile each, and for a few very long sums."""
    side, lanes = 4 // dtypes.parts(p.value), min(512, device.max_group_size)
    policy = DotPolicy(lanes, min(p.m, side), min(p.n, side), transposed=transposed)
    resident = 4 if p.ragged else 1
    for slices in gpu_model.useful_slices(p, device, dot.groups(p, policy), resident, k_batch):
        reason = "long sums: a whole group shares each"
        yield Choice(policy, slices, reason, estimate(p, policy, device, slices))
