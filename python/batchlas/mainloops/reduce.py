"""Launches of reduce.hpp."""

from dataclasses import replace

from .. import launch
from ..arithmetic import ceil_div
from ..device import Device
from ..launch import Launch
from ..problem import Operand, Problem
from . import cpu

THREADS = 256


def lower(p: Problem, source: Operand, slices: int, device: Device) -> Launch:
    """Finishes p's C from `slices` partial sums, each shaped like C and `p.outputs` apart.

    Those of a second weight matrix follow the first's.
    """
    slice_stride = p.outputs
    second = replace(source, offset=source.offset + slices * slice_stride * (p.sums - 1))
    p = _in_long_rows(replace(p, k=slices, a=source, b=second, packing=None))
    per_thread = ceil_div(p.outputs, cpu.group_count(p, device)) if device.is_cpu else 1
    return _build(p, slice_stride, per_thread, device)


def lower_tile(
    p: Problem, source: Operand, slices: int, slice_stride: int, device: Device
) -> Launch:
    """For a ragged launch, whose tiles must be whole rows."""
    return _build(replace(p, k=slices, a=source, b=source), slice_stride, 1 << 40, device)


def tile_rows(n: int) -> int:
    return ceil_div(THREADS, n)


def slices_together(slices: int, device: Device) -> int:
    return 1 if device.is_cpu else 4 if slices <= 16 else 32


def _build(p: Problem, slice_stride: int, per_thread: int, device: Device) -> Launch:
    threads = 1 if device.is_cpu else min(THREADS, device.max_group_size)
    return launch.build(
        p,
        device,
        "reduce.hpp",
        f"Reduce<P, {threads}, {slices_together(p.k, device)}>",
        groups=ceil_div(p.outputs, threads * per_thread),
        threads=threads,
        schedule=(slice_stride, per_thread),
        rank=launch.COMMON_RANK,
    )


def _in_long_rows(p: Problem) -> Problem:
    """The work is elementwise, so any axes can merge, and the innermost becomes the row."""

    def all_batch(x: Operand) -> Operand:
        return replace(x, batch=(*x.batch, x.row, x.col))

    def last_as_row(x: Operand) -> Operand:
        return replace(x, row=0, col=x.batch[-1], batch=x.batch[:-1] or (0,))

    flat = replace(p.mapped(all_batch, (*p.batch, p.m, p.n)), m=1, n=1).simplified()
    return replace(flat.mapped(last_as_row, flat.batch[:-1] or (1,)), n=flat.batch[-1])
