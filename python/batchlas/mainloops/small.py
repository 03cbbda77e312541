"""Launches of gpu/small.hpp: where a group's matrices lie in LDS, and how they get there."""

from dataclasses import asdict, dataclass

from .. import launch
from ..arithmetic import ceil_div, round_up
from ..device import Device
from ..launch import Launch, braces
from ..policy import SmallMatrixPolicy
from ..problem import WIDEST_ACCESS, Operand, Problem

MAX_FIXED_STRIDE = 1 << 16


@dataclass(frozen=True)
class Staging:
    """`Staging` in small.hpp."""

    along_k: bool
    gap_free: bool
    vector: int
    alignment: int
    pitch: int
    step: int
    offset: int


def matrix_rows(p: Problem, max_rows: int) -> int:
    """A taller A is taken as a batch of equal parts."""
    return next(rows for rows in range(min(p.m, max_rows), 0, -1) if p.m % rows == 0)


def _stage(
    p: Problem, x: Operand, rows: int, tile: int, matrices: int, offset: int
) -> tuple[Staging, int]:
    """Places `x`, seen as rows by K, at `offset`. Also returns the next free offset."""
    along_k = x.by_rows(rows, p.k)
    lines, length = (rows, p.k) if along_k else (p.k, rows)
    by_lines = x if along_k else x.transposed()
    line_bytes = length * x.size
    # Lines of 64 bytes or more that neighbouring work-items read side by side would share banks.
    pad = WIDEST_ACCESS // x.size if along_k and line_bytes % 64 == 0 and rows * matrices > 1 else 0
    gap_free = p.gap_free(by_lines, lines, length)
    if gap_free:
        alignment = x.alignment(matrices * rows * p.k)
    elif x.contiguous(rows, p.k):
        alignment = x.line_alignment(rows, p.k)
    else:
        alignment = min(x.alignment(*x.batch, x.row, x.col), x.size)
    vector = max(alignment // x.size, 1)
    pitch = (length if gap_free else round_up(length, vector)) + pad
    step = 0 if x.shared and not gap_free else lines * pitch
    # Thread tiles that overhang the last matrix read on past it.
    overhang = (round_up(rows, tile) - rows) * (pitch if along_k else 1)
    elements = (matrices - 1) * step + lines * pitch + overhang
    staging = Staging(along_k, gap_free, vector, alignment, pitch, step, offset)
    return staging, offset + round_up(elements * x.size, WIDEST_ACCESS)


def arrange(p: Problem, policy: SmallMatrixPolicy) -> tuple[Staging, Staging, int, int]:
    """The stagings of A and B, C's offset in LDS (-1 if it has none), and the total bytes."""
    a, end = _stage(p, p.a, p.m, policy.thread_tile_rows, policy.matrices, 0)
    b, end = _stage(p, p.b.transposed(), p.n, policy.thread_tile_cols, policy.matrices, end)
    if policy.stage_c and p.gap_free(p.c, p.m, p.n) and p.c.alignment() >= p.c.size:
        return a, b, end, end + policy.matrices * p.m * p.n * p.c.size + WIDEST_ACCESS
    return a, b, -1, end


def lower(p: Problem, policy: SmallMatrixPolicy, device: Device, k_slice: int = 0) -> Launch:
    p = p.unstacked(matrix_rows(p, policy.max_rows))
    a, b, c_offset, lds_bytes = arrange(p, policy)
    c = p.c
    run = policy.thread_tile_cols if c.col == 1 and not b.along_k else c.col
    members = braces(
        matrices=policy.matrices,
        thread_tile_rows=policy.thread_tile_rows,
        thread_tile_cols=policy.thread_tile_cols,
        unroll_k=policy.unroll_k,
        k_slice=k_slice or p.k,
        a=braces(**asdict(a)),
        b=braces(**asdict(b)),
        c_alignment=c.alignment(*c.batch, c.row, run),
        c_offset=c_offset,
    )
    return launch.build(
        p,
        device,
        "gpu/small.hpp",
        f"gpu::Small<P, gpu::SmallPolicy{members}>",
        groups=ceil_div(p.items, policy.matrices),
        threads=policy.threads,
        sizes="mnk",
        strides=tuple(launch.known_strides(x, MAX_FIXED_STRIDE) for x in (p.a, p.b, p.c)),
        lds_bytes=lds_bytes,
    )
