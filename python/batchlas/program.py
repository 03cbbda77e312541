"""The launches that solve a problem: one as a rule, more for split-K or an overlapping output."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from . import dtypes, mainloops
from .arithmetic import ceil_div, round_up
from .device import Device
from .epilogue import Epilogue
from .launch import Launch
from .mainloops import cpu, flatmm, ragged, reduce, register_tiled, small
from .policy import FlatmmPolicy, PackedPolicy, Policy, RegisterTilePolicy, SmallMatrixPolicy
from .problem import Buffer, Operand, Problem, dense

MAX_WORKSPACE_BYTES = 32 << 20
MAX_K_BATCH = 4096
#: All the partial sums of a call, which pass through the workspace in turn.
MAX_PARTIAL_BYTES = 64 << 30
#: For each thread of a CPU, about a second of work. Python sees Ctrl-C only between launches.
UNINTERRUPTED_FLOPS = 10**11
MAX_INTERRUPTIBLE_PARTS = 256
MAX_WORK_ITEMS = 2**31 - 1


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
    spare_out_bytes: int = 0
    plain_weights_bytes: int = 0


def checked_k_batch(k_batch: Any) -> int | None:
    if k_batch is None:
        return None
    if not hasattr(k_batch, "__index__"):
        raise TypeError(f"k_batch must be an integer or None, not {k_batch!r}")
    if not 1 <= k_batch <= MAX_K_BATCH:
        raise ValueError(f"k_batch must be from 1 to {MAX_K_BATCH}, not {k_batch}")
    return operator.index(k_batch)


def check_partial_bytes(size: int, k_batch: int) -> None:
    if size > MAX_PARTIAL_BYTES:
        raise ValueError(
            f"k_batch={k_batch} would make {size >> 30} GiB of partial sums; "
            f"the limit is {MAX_PARTIAL_BYTES >> 30} GiB"
        )


def slice_depth(k: int, k_batch: int) -> int:
    """A function of K and `k_batch` alone, so that they pin the bits. Long slices stay aligned."""
    depth = ceil_div(k, k_batch)
    return min(round_up(depth, 64), k) if depth >= 256 else depth


def build(
    p: Problem, policy: Policy, k_batch: int, device: Device, *, overlapping: bool = False
) -> Program:
    """With `overlapping`, C is written only after A and B have been read."""
    if p.can_unpack and not isinstance(policy, PackedPolicy):
        return _with_plain_weights(p, policy, k_batch, device, overlapping)
    if (p.packing is not None) != isinstance(policy, PackedPolicy):
        operand = "these packed weights" if p.packing else "plain arrays"
        raise ValueError(f"a {type(policy).__name__} cannot multiply {operand}")
    if p.outputs == 0:
        return Program(())
    p = p.oriented(policy.transposed)
    if isinstance(policy, RegisterTilePolicy | FlatmmPolicy):
        register_tiled.check_traits(p, policy)
    if p.k == 0 and not p.ragged:
        nothing = replace(p.c, dtype=dtypes.sum_type(p.value))
        return Program((reduce.lower(p, nothing, 0, device),))

    spare = dense(Buffer.SPARE_OUT, p.c.dtype, p.batch, p.m, p.n)
    parts = _interruptible(replace(p, c=spare) if overlapping else p, device)
    if k_batch > 1:
        sums = p.sums * min(k_batch, p.k) * p.outputs
        check_partial_bytes(sums * dtypes.sum_type(p.value).itemsize, k_batch)
    steps = [step for part in parts for step in _steps(part, policy, k_batch, device)]
    launches = [launch for launch, _ in steps]
    if overlapping:
        copy = replace(p, value=p.c.dtype, epilogue=Epilogue(), d=(), second_b=None, ragged=None)
        launches.append(reduce.lower(copy, spare, 1, device))
    if device.is_cpu:
        launches = [cpu.marked_if_brief(launch, cpu.rough_cycles(p)) for launch in launches]
    workspace = max(size for _, size in steps)
    return Program(tuple(launches), workspace, overlapping * p.outputs * p.c.size)


def _with_plain_weights(
    p: Problem, policy: Policy, k_batch: int, device: Device, overlapping: bool
) -> Program:
    product = build(p.unpacked(), policy, k_batch, device, overlapping=overlapping)
    if not (p.outputs and p.k):
        return product
    launches = (flatmm.lower_unpack(p, device), *product.launches)
    size = p.distinct_items(p.b) * p.k * p.n * p.b.size
    return replace(product, launches=launches, plain_weights_bytes=size)


def _interruptible(p: Problem, device: Device) -> list[Problem]:
    if not device.is_cpu or p.ragged:
        return [p]
    most = max(UNINTERRUPTED_FLOPS * device.units, p.flops // MAX_INTERRUPTIBLE_PARTS)

    def cut(part: Problem) -> list[Problem]:
        whole = part.flops <= most or (part.items == 1 and max(part.m, part.n) <= 512)
        return [part] if whole else [x for half in part.halves() for x in cut(half)]

    return cut(p)


def _sliced(p: Problem, depth: int, partial: Operand) -> Problem:
    """The problem whose outputs are the plain sums of each slice of K."""
    p = replace(p, d=(), epilogue=Epilogue())
    if p.packing:
        return replace(p, c=replace(partial, batch=partial.batch[1:]), slice_depth=depth)
    slices = ceil_div(p.k, depth)
    return replace(
        p,
        k=depth,
        last_k=p.k - (slices - 1) * depth,
        batch=(slices, *p.batch),
        a=replace(p.a, batch=(depth * p.a.col, *p.a.batch)),
        b=replace(p.b, batch=(depth * p.b.row, *p.b.batch)),
        c=partial,
    )


def _steps(
    p: Problem, policy: Policy, k_batch: int, device: Device
) -> Iterator[tuple[Launch, int]]:
    """Launches and their workspace, for parts of the problem that are within the limits."""
    if p.ragged and (k_batch == 1 or p.k <= 1):
        yield ragged.lower_row_groups(p, policy, device), 0
        return
    if p.ragged and p.packing:
        raise ValueError("groups of rows against packed weights need k_batch=1")
    depth = round_up(slice_depth(p.k, k_batch), max(p.packing.step, 64) if p.packing else 1)
    slices = ceil_div(p.k, depth)
    partial = dense(Buffer.WORKSPACE, dtypes.sum_type(p.value), (slices, *p.batch), p.m, p.n)
    first_slice = replace(partial, batch=partial.batch[1:])
    sums_bytes, workspace = p.sums * slices * p.outputs * partial.size, 0
    if p.ragged:  # where its groups start is known only on the device, so it cannot be halved
        yield ragged.lower_row_groups(_sliced(p, depth, partial), policy, device), sums_bytes
        yield ragged.lower_sum_of_slices(p, first_slice, slices, device), sums_bytes
        return
    if isinstance(policy, SmallMatrixPolicy):
        launches = [small.lower(p, policy, device, depth)]
    elif slices == 1:
        launches = [mainloops.lower(p, policy, device)]
    elif p.packing and flatmm.cluster(slices, device) > 1:
        launches = [mainloops.lower(replace(p, slice_depth=depth), policy, device)]
    else:
        workspace = sums_bytes
        launches = [
            mainloops.lower(_sliced(p, depth, partial), policy, device),
            reduce.lower(p, first_slice, slices, device),
        ]
    # CUDA counts the groups of a launch in 32 bits, and SYCL its work-items.
    per_group = 1 if device.compute_capability else launches[0].kernel.threads
    if workspace <= MAX_WORKSPACE_BYTES and launches[0].groups * per_group <= MAX_WORK_ITEMS:
        yield from ((launch, workspace) for launch in launches)
    else:
        for half in p.halves():
            yield from _steps(half, policy, k_batch, device)
