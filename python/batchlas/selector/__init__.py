"""From a problem and a device description to a policy. Nothing here runs or times a kernel."""

import functools
from dataclasses import replace

from ..arithmetic import power_of_two_in, round_up
from ..device import Device
from ..policy import Policy
from ..problem import Operand, Problem
from . import cpu, flatmm, gpu, ragged
from .choice import Choice

#: Long batches, and tall matrices, that agree in so many leading bits of their length choose alike.
SIGNIFICANT_BITS = 5
#: The same for a length that grows with each call.
LENGTH_BITS = 2
#: The exact count can matter below this, and below so many matrices or rows for each compute unit.
FEW, FEW_ITEMS, FEW_ROWS = 512, 8, 32


def choose(
    p: Problem, device: Device, policy: Policy | None = None, k_batch: int | None = None
) -> Choice:
    """Fills in whichever of `policy` and `k_batch` the caller left open."""
    if policy is not None:
        return Choice(policy, k_batch or 1, "the caller chose the policy")
    return _best(_rounded(p if p.ragged else p.simplified(), device), device, k_batch)


def _rounded(p: Problem, device: Device) -> Problem:
    """A slightly larger problem, which stands for its neighbours: choosing takes milliseconds."""

    if p.growing_size and not device.is_cpu:
        p = _with_coarse_length(p, p.growing_size)
    outer, *inner = p.batch
    if outer >= max(FEW, FEW_ITEMS * device.units):
        stackable = not (p.a.batch[0] and p.b.batch[0])
        return replace(p, batch=((_coarse_rows if stackable else _coarse)(outer), *inner))
    if p.items == 1 and p.m >= max(FEW, FEW_ROWS * device.units) and p.a.col == p.c.col == 1:
        return replace(p, m=_coarse_rows(p.m))
    return p


def _with_coarse_length(p: Problem, size: str) -> Problem:
    """The strides that follow from the length stretch with it."""
    length = getattr(p, size)
    coarse = _coarse_rows(length, LENGTH_BITS)

    def scaled(stride: int) -> int:
        return stride if stride % length else stride // length * coarse

    def stretched(x: Operand) -> Operand:
        return replace(x, row=scaled(x.row), col=scaled(x.col), batch=tuple(map(scaled, x.batch)))

    m, n, k = (coarse if x == size else getattr(p, x) for x in "mnk")
    return replace(p.mapped(stretched, p.batch), m=m, n=n, k=k)


def _coarse(count: int, bits: int = SIGNIFICANT_BITS) -> int:
    return round_up(count, 1 << max(count.bit_length() - bits, 0))


def _coarse_rows(count: int, bits: int = SIGNIFICANT_BITS) -> int:
    """How they can be cut into equal parts stays the same, and so does their alignment."""
    return round_up(_coarse(count, bits), 16) + power_of_two_in(count, 16) % 16


@functools.lru_cache(1024)
def _best(p: Problem, device: Device, k_batch: int | None) -> Choice:
    if p.ragged:
        return min(ragged.candidates(p, device, k_batch), key=lambda choice: choice.cycles)
    if p.outputs == 0 or p.k == 0:
        tiny = replace(p.mapped(lambda x: replace(x, batch=(0,)), (1,)), m=1, n=1, k=1)
        return replace(choose(tiny, device), reason="there is nothing to multiply")
    if p.packing:
        return flatmm.choose(p, device, k_batch)
    return (cpu if device.is_cpu else gpu).choose(p, device, k_batch)


def ranked(p: Problem, device: Device, k_batch: int | None = None) -> list[Choice]:
    """The choice for a product that has work to do, and then the others, likeliest first."""
    first = choose(p, device, None, k_batch)
    if p.ragged:
        others = ragged.candidates(p, device, k_batch)
    elif p.packing:
        others = flatmm.candidates(p, device, k_batch)
    elif device.is_cpu:
        others = (replace(x, k_batch=first.k_batch) for x in cpu.candidates(p, device))
    else:
        others = (gpu.finished(p, device, x) for x in gpu.candidates(p, device, k_batch))
    distinct: dict[tuple[Policy, int], Choice] = {}
    for choice in (first, *sorted(others, key=lambda x: x.cycles)):
        distinct.setdefault((choice.policy, choice.k_batch), choice)
    return list(distinct.values())
