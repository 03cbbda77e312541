"""Policies that give a GPU's work-group many whole matrices."""

from collections import Counter
from collections.abc import Iterator

from .. import dtypes
from ..arithmetic import ceil_div, power_of_two_in, round_up
from ..device import Device
from ..mainloops import small
from ..policy import SmallMatrixPolicy
from ..problem import WIDEST_ACCESS, Problem
from . import gpu_model
from .choice import Choice
from .gpu_model import Group

#: Instructions for one copy, for one with its own address to work out, for one output, and for a
#: wave's start.
COPY_COST = 5.1
SCATTERED_COPY_COST = 40.0
OUTPUT_COST = 1.2
START_COST = 91.0
#: What LDS hands each lane in a cycle, however many read the same address.
LANE_BYTES = 4.3
MAX_MATRIX_BYTES = 40 << 10
#: A group should have at least this much to move.
GROUP_BYTES = 6 << 10


def _bank_cycles(addresses: list[int], width: int) -> int:
    """For one wave's access to LDS: the most distinct words that any of the 32 banks must serve."""
    words = {address // 4 + i for address in addresses for i in range(ceil_div(width, 4))}
    return max(Counter(word % 32 for word in words).values())


def group_needs(p: Problem, policy: SmallMatrixPolicy, device: Device) -> Group:
    a, b, c_offset, lds_bytes = small.arrange(p, policy)
    rows, cols, parts = policy.thread_tile_rows, policy.thread_tile_cols, dtypes.parts(p.value)
    row_threads, col_threads = ceil_div(p.m, rows), ceil_div(p.n, cols)
    team, col_run = row_threads * col_threads, 1 if b.along_k else cols
    lanes = [
        (t // team, t // col_threads % row_threads, t % col_threads * col_run) for t in range(32)
    ]
    passes = ceil_div(policy.matrices * team, 32)
    accumulator = dtypes.accumulator(p.value)

    products = passes * rows * cols * p.k * parts**2
    instructions = products + passes * (rows * cols * parts * OUTPUT_COST + 20)
    instructions += policy.threads // 32 * START_COST
    lds = l2_bytes = 0.0
    for x, staging, size, per_thread, axis in ((p.a, a, p.m, rows, 1), (p.b, b, p.n, cols, 2)):
        adjacent = (
            power_of_two_in(policy.unroll_k, p.k, 4)
            if staging.along_k
            else col_run
            if axis == 2
            else 1
        )
        width = x.size * power_of_two_in(
            adjacent, staging.pitch, staging.step, WIDEST_ACCESS // x.size
        )
        stride = staging.pitch if staging.along_k else 1
        addresses = [(lane[0] * staging.step + lane[axis] * stride) * x.size for lane in lanes]
        reads = passes * per_thread * p.k * x.size / width
        elements = size * p.k * (policy.matrices if staging.step else 1)
        copies = elements / staging.vector / 32
        lds += reads * max(_bank_cycles(addresses, width), width / LANE_BYTES) + max(
            copies, elements * x.size / 128
        )
        instructions += reads + (x.dtype != accumulator) * passes * per_thread * p.k
        instructions += copies * (
            COPY_COST if staging.gap_free else SCATTERED_COPY_COST * len(p.batch)
        )
        l2_bytes += elements * x.size

    c_bytes = policy.matrices * p.m * p.n * p.c.size
    width = p.c.size * power_of_two_in(col_run, p.n, WIDEST_ACCESS // p.c.size)
    addresses = [((matrix * p.m + row) * p.n + col) * p.c.size for matrix, row, col in lanes]
    stores = passes * rows * cols * p.c.size / width
    if c_offset >= 0:
        lds += stores * _bank_cycles(addresses, width) + c_bytes / 128
        instructions += c_bytes / 512 * COPY_COST + policy.threads // 32 * START_COST / 2
        l2_bytes += c_bytes
    else:
        sectors = len({address // 32 for address in addresses}) if p.c.col == 1 else 32
        l2_bytes += stores * sectors * 32
    words = accumulator.itemsize // 4
    registers = 28 + words * (rows * cols + 2 * (rows + cols))
    arithmetic = products * 32 / gpu_model.fma_rate(p.value, device)
    return Group(policy.threads, registers, lds_bytes, arithmetic, lds, instructions, l2_bytes, 1.3)


def _even_parts(size: int) -> set[int]:
    """Thread tile sides that cut `size` with little left over."""
    sides = {ceil_div(size, ceil_div(size, most)) for most in (1, 2, 4, 6, 8)}
    return {side for side in sides if 16 * side > size} or {8}


def candidates(p: Problem, device: Device, transposed: bool) -> Iterator[Choice]:
    # A tall A is many small ones that share B. One row divides any height, and fixes no size.
    max_rows = p.m if p.m <= 128 and p.items > 1 else power_of_two_in(p.m, 16)
    q = p.unstacked(small.matrix_rows(p, max_rows))
    sizes = (q.m * q.k * q.a.size, q.k * q.n * q.b.size, q.m * q.n * q.c.size)
    if sum(sizes) > MAX_MATRIX_BYTES:
        return
    own = [size for size, x in zip(sizes, q.tensors, strict=False) if not x.shared] or [sizes[2]]
    # So that every group's run starts on a 16-byte boundary.
    multiple = WIDEST_ACCESS // power_of_two_in(WIDEST_ACCESS, *own)
    words = dtypes.accumulator(p.value).itemsize // 4
    for rows in sorted(_even_parts(q.m)):
        for cols in sorted(_even_parts(q.n)):
            if rows * cols * words > gpu_model.max_registers(device) // 4:
                continue
            team = ceil_div(q.m, rows) * ceil_div(q.n, cols)
            for most_threads in (128, min(256, device.max_group_size)):
                at_once = most_threads // team
                rounds = ceil_div(GROUP_BYTES + sum(sizes) - sum(own), max(at_once, 1) * sum(own))
                matrices = max(at_once * rounds // multiple, 1) * multiple
                threads = min(round_up(matrices * team, 32), most_threads)
                unroll_k = q.k if q.k * rows * cols * words <= 256 and q.k <= 32 else 4
                for stage_c in (True, False):
                    policy = SmallMatrixPolicy(
                        matrices,
                        threads,
                        rows,
                        cols,
                        unroll_k,
                        max_rows=max_rows,
                        stage_c=stage_c,
                        transposed=transposed,
                    )
                    group = group_needs(q, policy, device)
                    if group.lds_bytes > device.lds_bytes // 2:
                        continue
                    groups = ceil_div(q.items, matrices)
                    cycles = gpu_model.launch_cycles(
                        device, group, groups, p.bytes_moved, gpu_model.STREAMING
                    )
                    reason = f"small matrices: each group moves {matrices} of them in wide copies"
                    yield Choice(policy, 1, reason, cycles)
