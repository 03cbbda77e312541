"""The launches for a list of products, each over a table of tasks."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, program, selector
from .arithmetic import ceil_div, next_power_of_two, round_up
from .device import Device
from .epilogue import Epilogue
from .executable import Request, planned_problem
from .launch import Launch
from .layout import Layout
from .lists import Common, Surveyed
from .mainloops import cpu, ragged, reduce
from .problem import WIDEST_ACCESS, Buffer, Operand, Problem, Ragged
from .selector.choice import Choice

#: Slices of K start at multiples of this, and so are as well aligned as their matrices.
SLICE_UNIT = 64


class Kernels(NamedTuple):
    """For all lists of about the same sizes. The launches still lack their grids."""

    problem: Problem
    choice: Choice
    #: The products, and with split-K the sum of their slices.
    launches: tuple[Launch, ...]


class Schedule(NamedTuple):
    kernels: Kernels
    steps: list[tuple[Launch, np.ndarray]]
    workspace_bytes: int


typed = functools.lru_cache(256)(planned_problem)


@functools.lru_cache(256)
def _kernels(
    stand_ins: tuple[Layout | None, ...],
    request: Request,
    device: Device,
    commons: tuple[Common, ...],
    typical: tuple[int, ...],
) -> Kernels:
    p, _ = typed(stand_ins, request, device)
    a, b, c, *d = (
        replace(x, batch=(0,), **common._asdict())
        for x, common in zip(p.tensors, commons, strict=True)
    )
    m, n, k, count = typical
    table, unshared = Ragged(Buffer.EXTRA + len(d), count), replace(b, batch=(WIDEST_ACCESS,))
    p = replace(p, m=m, n=n, k=k, batch=(1,), a=a, b=unshared, c=c, d=tuple(d), ragged=table)
    choice = selector.choose(p, device, request.policy, request.k_batch)
    if choice.k_batch == 1:
        return Kernels(p, choice, (ragged.lower_tile(p, choice.policy, device),))
    sums = dtypes.sum_type(p.value)
    any_stride = 3
    partial = Operand(Buffer.WORKSPACE, sums, any_stride, any_stride, (0,), sums.itemsize)
    sliced = replace(p, c=partial, d=(), epilogue=Epilogue())
    launches = (
        ragged.lower_tile(sliced, choice.policy, device),
        reduce.lower_tile(p, partial, 1, 1, device),
    )
    return Kernels(p, choice, launches)


def _step(
    launch: Launch,
    products: Any,
    tensors: Sequence[Any],
    tile: tuple[int, int],
    depth: int,
    device: Device,
) -> tuple[Launch, np.ndarray]:
    """A GPU's group takes one task, and a CPU's takes a run of them."""
    cycles = int(products.work) // 8
    runs = cpu.groups_for(cycles, device) if launch.kernel.threads == 1 else 0
    table, groups = products.task_table(tensors, *tile, depth, runs)
    return cpu.marked_if_brief(ragged.with_grid(launch, groups, count=groups), cycles), table


def schedule(
    products: Any,
    tensors: Sequence[Surveyed],
    stand_ins: tuple[Layout | None, ...],
    request: Request,
    device: Device,
) -> Schedule:
    # Rounded, so that like lists share a kernel.
    *sizes, count = (next_power_of_two(max(int(x), 1)) for x in products.typical)
    typical = (*(max(size, 2) for size in sizes), count)
    kernels = _kernels(stand_ins, request, device, tuple(x.common for x in tensors), typical)
    p, choice, (launch, *adding) = kernels
    tile_m, tile_n = ragged.largest_tile(choice.policy, device)
    # No tile may be more than a CPU thread's share.
    share = products.work / (2 * device.units)
    while launch.kernel.threads == 1 and tile_m > 64 and tile_m * tile_n * p.k > share:
        tile_m, tile_n = tile_m // 2, max(tile_n // 2, min(tile_n, 256))
    a, b, *rest = (x.matrices for x in tensors)
    if not adding:
        step = _step(launch, products, [a, b, *rest], (tile_m, tile_n), 0, device)
        return Schedule(kernels, [step], 0)

    depth = round_up(ceil_div(max(products.longest_k, 1), choice.k_batch), SLICE_UNIT)
    partial, size = products.partial_sums(depth, dtypes.sum_type(p.value).itemsize)
    program.check_partial_bytes(size, choice.k_batch)
    rows = reduce.tile_rows(p.n), sys.maxsize
    steps = [
        _step(launch, products, [a, b, partial], (tile_m, tile_n), depth, device),
        _step(adding[0], products.of_slices(depth), [partial, partial, *rest], rows, 0, device),
    ]
    return Schedule(kernels, steps, size)
