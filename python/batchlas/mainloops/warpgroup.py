"""Launches of gpu/warpgroup.hpp."""

from .. import dtypes, launch
from ..arithmetic import ceil_div
from ..device import Device
from ..launch import Launch, TensorMap, braces
from ..policy import WarpgroupPolicy
from ..problem import WIDEST_ACCESS, Problem

BOX_LINES, BOX_LINE_BYTES = 64, 128
BATCH_AXES = 2


def obstacle(p: Problem, device: Device) -> str | None:
    """What keeps the problem from this mainloop, if anything does."""
    if device.compute_capability != 90:
        return f"a Hopper GPU, not {device.name}"
    if not p.a.dtype == p.b.dtype == p.value or p.value not in (dtypes.float16, dtypes.bfloat16):
        return "two float16 or two bfloat16 operands"
    if p.c.size not in (2, 4) or p.c.col != 1:
        return "a row-major output of 16 or 32 bits"
    if p.last_k is not None:
        return "k_batch=1"
    if len(p.batch) > BATCH_AXES or max(p.m, p.n, p.k, p.items, p.outputs >> 12) >= 1 << 30:
        return f"at most {BATCH_AXES} batch axes, and sizes below 2**30"
    for x, rows, cols in ((p.a, p.m, p.k), (p.b, p.k, p.n), (p.c, p.m, p.n)):
        ordinary = x.contiguous(rows, cols) and min(x.row, x.col) > 0 and min(x.batch) >= 0
        if not ordinary or min(rows, cols) == 1 or x.line_alignment(rows, cols) < WIDEST_ACCESS:
            return "matrices whose rows or columns are contiguous and start on 16-byte boundaries"
    return None


def threads(policy: WarpgroupPolicy) -> int:
    return policy.tile_m // BOX_LINES * 128 + 32


def lds_bytes(policy: WarpgroupPolicy) -> int:
    lines = policy.stages * (policy.tile_m + policy.tile_n) + 2 * policy.tile_m
    return lines * BOX_LINE_BYTES + 16 * policy.stages


def tensor_map(p: Problem, tensor: int, rows: int, cols: int, lines: int = BOX_LINES) -> TensorMap:
    x = p.tensors[tensor]
    along_row, down = (cols, x.col), (rows, x.row * (rows > 1))
    inner, outer = (along_row, down) if x.by_rows(rows, cols) else (down, along_row)
    batch = [*zip(reversed(p.batch), reversed(x.batch), strict=True), (1, 0)][:BATCH_AXES]
    axes = [(extent, step) if step else (1, WIDEST_ACCESS) for extent, step in (outer, *batch)]
    return TensorMap(
        tensor,
        0,
        x.size,
        (inner[0], *(extent for extent, _ in axes)),
        tuple(step * x.size for _, step in axes),
        (BOX_LINE_BYTES // x.size, lines, 1, 1),
        swizzled=True,
    )


def tile_counts(p: Problem, policy: WarpgroupPolicy) -> tuple[int, int]:
    """Down and across one matrix, where a cluster's tiles count as one."""
    return ceil_div(p.m, policy.cluster * policy.tile_m), ceil_div(p.n, policy.tile_n)


def cluster_tiles(p: Problem, policy: WarpgroupPolicy) -> int:
    down, across = tile_counts(p, policy)
    return p.items * down * across


def lower(p: Problem, policy: WarpgroupPolicy, device: Device) -> Launch:
    if needed := obstacle(p, device):
        raise ValueError(f"a WarpgroupPolicy needs {needed}")
    members = braces(
        tile_m=policy.tile_m,
        tile_n=policy.tile_n,
        stages=policy.stages,
        cluster=policy.cluster,
        a_along_k=p.a.by_rows(p.m, p.k),
        b_along_k=not p.b.by_rows(p.k, p.n),
        staged_d=p.d_like_c,
    )
    clusters = min(
        cluster_tiles(p, policy), device.units * policy.resident_groups // policy.cluster
    )
    shapes = {0: (p.m, p.k), 1: (p.k, p.n), 2: (p.m, p.n)}
    if p.d_like_c >= 0:
        shapes[3 + p.d_like_c] = p.m, p.n
    return launch.build(
        p,
        device,
        "gpu/warpgroup.hpp",
        f"gpu::Warpgroup<P, gpu::WarpgroupPolicy{members}>",
        groups=clusters * policy.cluster,
        threads=threads(policy),
        rank=BATCH_AXES,
        lds_bytes=lds_bytes(policy),
        wave_size=32,
        resident_groups=policy.resident_groups,
        cluster=policy.cluster,
        tensor_maps=tuple(tensor_map(p, i, *shape) for i, shape in shapes.items()),
    )
