"""Launches of gpu/dot.hpp."""

from .. import dtypes, launch
from ..arithmetic import ceil_div
from ..device import Device
from ..launch import Launch, braces
from ..policy import DotPolicy
from ..problem import Problem

FEWEST_THREADS = 128


def uses_vectors(policy: DotPolicy, device: Device) -> bool:
    """Whether the policy means the CPU's own mainloop instead."""
    return device.is_cpu and policy.lanes < FEWEST_THREADS


def threads(policy: DotPolicy) -> int:
    return max(policy.lanes, FEWEST_THREADS)


def groups(p: Problem, policy: DotPolicy) -> int:
    teams = p.items * ceil_div(p.m, policy.tile_rows) * ceil_div(p.n, policy.tile_cols)
    return ceil_div(teams * policy.lanes, threads(policy))


def vector_length(p: Problem) -> int:
    """Elements along K in one load of either operand."""
    if p.a.col != 1 or p.b.row != 1:
        return 1
    a = p.a.alignment(*p.a.batch, p.a.row * (p.m > 1)) // p.a.size
    b = p.b.alignment(*p.b.batch, p.b.col * (p.n > 1)) // p.b.size
    return max(min(a, b), 1)


def lower(p: Problem, policy: DotPolicy, device: Device) -> Launch:
    vector = vector_length(p)
    members = braces(
        lanes=policy.lanes,
        tile_rows=policy.tile_rows,
        tile_cols=policy.tile_cols,
        vector=vector,
        a_alignment=min(p.a.alignment(), vector * p.a.size),
        b_alignment=min(p.b.alignment(), vector * p.b.size),
    )
    fixed = ("mnk" if p.items > 1 else "nk") if policy.fixed_sizes else ""
    fixed = fixed.replace(p.growing_size or "", "")
    wave_size = max(policy.lanes * (policy.lanes < FEWEST_THREADS), device.wave_size)
    waves = ceil_div(policy.lanes, wave_size)
    sums_bytes = policy.tile_rows * policy.tile_cols * dtypes.accumulator(p.value).itemsize
    return launch.build(
        p,
        device,
        "gpu/dot.hpp",
        f"gpu::Dot<P, gpu::DotPolicy{members}>",
        groups=groups(p, policy),
        threads=threads(policy),
        sizes=fixed + "n" * (p.n == 1) + "m" * (p.m == 1),
        strides=tuple(launch.unit_strides(x) for x in (p.a, p.b, p.c)),
        lds_bytes=(waves > 1) * waves * sums_bytes,
        wave_size=wave_size,
    )
