"""Policies for ragged products: those for a typical one, with no size compiled in."""

from collections.abc import Iterator
from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, clamp, round_up
from ..device import Device
from ..policy import RegisterTilePolicy
from ..problem import Problem
from . import cpu, cpu_model, cpu_policies, flatmm, gpu, gpu_dot, gpu_tiled
from .choice import Choice
from .cpu_model import L1_BYTES

#: Up to this size, one wave takes a product of a list, with one stage.
SMALL_SIZE = 32
#: On a CPU, a result longer than two pages is worth prefetching.
LONG_RESULT_BYTES = 8192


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


def candidates(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    typical = _typical(p)
    if p.packing:
        yield from (replace(x, k_batch=k_batch or 1) for x in flatmm.candidates(typical, device, 1))
    elif device.is_cpu:
        slices = k_batch or cpu.slices(typical, device)
        yield from (replace(x, k_batch=slices) for x in _for_cpu(typical, device))
    else:
        yield from _for_gpu(typical, device, k_batch)


def _for_gpu(p: Problem, device: Device, k_batch: int | None) -> Iterator[Choice]:
    assert p.ragged is not None
    small = p.ragged.sizes_dtype is None and max(p.m, p.n, p.k) <= SMALL_SIZE
    if small:
        # Many of a list's products are well below its typical size, and waste less of a low tile.
        p = replace(p, m=min(p.m, SMALL_SIZE // 2), k=min(p.k, 128 // p.a.size))
    for choice in gpu_tiled.candidates(p, device, small, False, False, k_batch):
        policy = choice.policy
        assert isinstance(policy, RegisterTilePolicy)
        if small and (policy.stages > 1 or policy.threads_per_group > max(device.wave_size, 32)):
            continue
        # Rows this short have more loose ends than wide stores.
        policy = replace(policy, stage_c=policy.stage_c and not small)
        yield gpu.finished(p, device, replace(choice, policy=policy))
    yield from gpu_dot.whole_group(p, device, k_batch)
    yield gpu_tiled.general(p, device, k_batch or 1, "the kernel for any shape")


def _for_cpu(p: Problem, device: Device) -> Iterator[Choice]:
    small = p.k * p.n * p.b.size <= L1_BYTES // 2 and p.b.col == 1
    thin = not small and p.m <= cpu_policies.THIN_ROWS
    lanes, vectors = cpu_policies.lanes_for(p, device), 2 // dtypes.parts(p.value)
    types = {p.a.dtype, p.b.dtype, p.value, dtypes.accumulator(p.value)}
    plain = len(types) == 1 and p.value.kind != "c"
    narrow = plain and not (small or thin) and p.a.col == 1 and p.n <= 2 * lanes
    most_rows, b_in_place = 8, p.m <= 4
    # Few and uneven rows waste least in a low tile, which has to be wide to fill the ports.
    if thin and p.n >= 16 * lanes and cpu_policies.tallest(p, device, 2 * vectors) >= 4:
        vectors, most_rows = 2 * vectors, 4
    elif thin and p.n <= lanes:
        vectors, most_rows = 1, 4 if p.m <= 8 else 8
        # A masked load takes one register, which complex values fill with half as many lanes.
        if p.m <= 8 and p.value.kind == "c":
            lanes, b_in_place = lanes // 2, True
    elif narrow:
        vectors = ceil_div(p.n, lanes)
    rows = min(cpu_policies.tallest(p, device, vectors), most_rows)
    policy = cpu_policies.cache_blocked(
        p, lanes, rows, vectors, cpu_policies.vector_atom(p, device)
    )
    # Widening bytes takes so much code that unrolling it further would be slow to compile.
    unroll_k = min(policy.unroll_k, 2 if p.b.size == 1 else 4)
    policy = replace(policy, fixed_layouts=True, unroll_k=unroll_k)
    reason = "large or strided matrices: each tile packs its operands"
    if small:
        policy = replace(policy, pack_a=not plain, pack_b=not plain, unroll_k=1)
        reason = "small matrices, read where they lie"
        if p.m * p.n * p.c.size > LONG_RESULT_BYTES:
            # Only an unrolled loop prefetches, and low bands write C in the order of its memory.
            policy = replace(policy, unroll_k=2, band_rows=rows)
    elif thin:
        if p.b.col == 1 and (b_in_place or plain):
            policy = replace(policy, pack_b=False, atom=None)
        policy = cpu_policies.streaming(p, policy, round_up(48 if p.m > 4 else 12, rows))
        reason = "few rows: B streams from memory in long runs"
    elif narrow:
        policy = replace(policy, pack_a=False, band_rows=2 * rows)
        reason = "few columns: A is read where it lies"
    yield Choice(policy, 1, reason, cpu_model.blocked_cycles(p, policy))
    if p.a.col == 1 and p.k >= 4 * lanes:
        dot = cpu_policies.dot_policy(p, device, fixed=False)
        yield Choice(
            dot, 1, "with so few columns, vectors are fuller along K", cpu_model.dot_cycles(p, dot)
        )
