"""From a problem and a device description to a policy. Nothing here runs or times a kernel."""

from dataclasses import replace

from ..device import Device
from ..policy import Policy
from ..problem import Problem
from . import cpu, flatmm, gpu, ragged
from .choice import Choice


def choose(
    p: Problem, device: Device, policy: Policy | None = None, k_batch: int | None = None
) -> Choice:
    """Fills in whichever of `policy` and `k_batch` the caller left open."""
    if policy is not None:
        return Choice(policy, k_batch or 1, "the caller chose the policy")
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
