"""Launches of reduce.hpp."""

from dataclasses import replace

from .. import launch
from ..arithmetic import ceil_div
from ..device import Device
from ..launch import Launch
from ..problem import Operand, Problem
from . import cpu


def lower(p: Problem, source: Operand, slices: int, device: Device) -> Launch:
    """Finishes p's C from `slices` partial sums, each shaped like C and `p.outputs` apart.

    Those of a second weight matrix follow the first's.
    """
    slice_stride = p.outputs
    second = replace(source, offset=source.offset + slices * slice_stride * (p.sums - 1))
    p = _in_long_rows(replace(p, k=slices, a=source, b=second, packing=None))
    threads = 1 if device.is_cpu else min(256, device.max_group_size)
    per_thread = ceil_div(p.outputs, cpu.group_count(p, device)) if device.is_cpu else 1
    return launch.build(
        p,
        device,
        "reduce.hpp",
        f"Reduce<P, {threads}>",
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
