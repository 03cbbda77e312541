"""Policies for GPUs: every mainloop offers candidates, and the model's fastest wins."""

from collections.abc import Iterator
from dataclasses import replace

from ..device import Device
from ..policy import RegisterTilePolicy
from ..problem import Problem
from . import gpu_dot, gpu_small, gpu_tiled, gpu_warpgroup
from .choice import Choice
from .gpu_tiled_model import group_needs

#: A kernel that is done in so many cycles is hidden behind the time it takes to launch one.
TRIVIAL_CYCLES = 12_000
#: A batch of so many repays a kernel with its sizes compiled in. Fewer share a few kernels.
ITEMS_THAT_REPAY = 64
#: So much traffic, or arithmetic that takes as long, repays tiles that are shaped to the sizes.
BYTES_THAT_REPAY = 100e6


def choose(p: Problem, device: Device, k_batch: int | None) -> Choice:
    reason = "little to gain: the kernel for any shape"
    fallback = gpu_tiled.general(p.oriented(False), device, k_batch or 1, reason)
    if fallback.cycles < TRIVIAL_CYCLES:
        return fallback
    return finished(
        p, device, min([fallback, *candidates(p, device, k_batch)], key=lambda x: x.cycles)
    )


def candidates(p: Problem, device: Device, k_batch: int | None = None) -> Iterator[Choice]:
    upright = p.oriented(False)
    for transposed in (False, True):
        q = p.oriented(transposed)
        fitted = q.items >= ITEMS_THAT_REPAY or (q.m >= 64 * ITEMS_THAT_REPAY and q.n <= 256)
        yield from gpu_dot.candidates(q, device, fitted, transposed, k_batch)
        # The other kernels write along C's rows, and seldom gain from a transpose that breaks them.
        if transposed and q.c.col != 1 and upright.c.col == 1:
            continue
        fitted = fitted and not q.growing_size  # these would compile it in
        shaped = fitted or max(q.flops / 20, q.bytes_moved) >= BYTES_THAT_REPAY
        yield from gpu_tiled.candidates(q, device, shaped, fitted, transposed, k_batch)
        # In stacked items, a sum's order would depend on its item's place in the batch.
        if fitted and q.items == p.items >= ITEMS_THAT_REPAY:
            yield from gpu_tiled.fringed(q, device, transposed, k_batch)
        if k_batch in (None, 1):
            yield from gpu_warpgroup.candidates(q, device, transposed)
        if fitted:
            for choice in gpu_small.candidates(q, device, transposed):
                yield replace(choice, k_batch=k_batch or 1)


def finished(p: Problem, device: Device, choice: Choice) -> Choice:
    """Holds the compiler to the registers that the estimate's occupancy assumed."""
    policy = choice.policy
    if not isinstance(policy, RegisterTilePolicy):
        return choice
    group = group_needs(p.oriented(policy.transposed), policy, device, p.k)
    return replace(choice, policy=replace(policy, resident_groups=group.resident(device)))
