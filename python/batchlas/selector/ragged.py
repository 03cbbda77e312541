"""Policies for ragged products: those for a typical one, with no size compiled in."""

from collections.abc import Iterator
from dataclasses import replace

from ..arithmetic import ceil_div, clamp
from ..device import Device
from ..problem import Problem
from . import cpu, flatmm, gpu, gpu_tiled
from .choice import Choice


def _typical(p: Problem) -> Problem:
    assert p.ragged is not None
    if p.ragged.sizes_dtype is None:
        return replace(p, batch=(p.ragged.count,))
    # Groups are uneven, and a second tile for one of them would read its weights again.
    count = clamp(p.ragged.count, 1, max(p.m, 1))
    rows = max(min(ceil_div(3 * p.m, 2 * count), p.m), 8)
    return replace(
        p,
        m=rows,
        n=max(p.n, 1),
        k=max(p.k, 1),
        batch=(count,),
        b=replace(p.b, batch=(p.b.batch[0] or 16,)),
    )


def candidates(p: Problem, device: Device) -> Iterator[Choice]:
    typical = _typical(p)
    if p.packing:
        yield from flatmm.candidates(typical, device, 1)
    elif device.is_cpu:
        yield from cpu.for_any_size(typical, device)
    else:
        for choice in gpu_tiled.candidates(typical, device, False, False, 1):
            yield gpu.finished(typical, device, choice)
        yield Choice(
            gpu_tiled.GENERAL,
            1,
            "the kernel for any shape",
            gpu_tiled.estimate(typical, gpu_tiled.GENERAL, device, 1),
        )
