"""Launches of flatmm/warpgroup.hpp."""

from collections.abc import Iterator
from dataclasses import replace

from .. import dtypes
from ..arithmetic import ceil_div, round_up
from ..device import Device
from ..launch import Launch, TensorMap, braces
from ..packing import PANEL, STEP_BYTES
from ..policy import WarpgroupFlatmmPolicy
from ..problem import WIDEST_ACCESS, Buffer, Problem
from . import flatmm, warpgroup
from .warpgroup import BATCH_AXES

#: Registers that wgmma's operands cannot take. A kernel that runs short waits for each instruction.
OTHER_REGISTERS = 26
#: Enough for `Control`, with the most stages and D tensors.
CONTROL_BYTES = 512


def obstacle(p: Problem, device: Device) -> str | None:
    """What keeps the problem from this mainloop, if anything does."""
    weights, a = flatmm.packing_of(p).dtype, p.a
    if device.compute_capability != 90:
        return f"a Hopper GPU, not {device.name}"
    halves = (dtypes.float16, dtypes.bfloat16)
    if (
        a.dtype != p.value
        or p.value not in halves
        or weights not in (p.value, dtypes.int8, dtypes.int4)
    ):
        return "16-bit activations, and weights of the same type or integers"
    if len(p.batch) > BATCH_AXES or max(p.m, p.k, p.items) >= 1 << 30:
        return f"at most {BATCH_AXES} batch axes, and sizes below 2**30"
    if p.k < 8 or (p.ragged and not p.ragged.count):
        return "weights with at least 8 rows"
    forwards = min(a.batch) >= 0 and (p.m == 1 or a.row > 0)
    rows = a.by_rows(p.m, p.k) and a.col == 1 and a.line_alignment(p.m, p.k) == WIDEST_ACCESS
    if not (forwards and rows):
        return "activations whose rows are contiguous and start on 16-byte boundaries"
    return None


def threads(policy: WarpgroupFlatmmPolicy) -> int:
    return policy.block[1] // 64 * policy.warpgroups_k * 128 + 32


def turn_k(p: Problem, policy: WarpgroupFlatmmPolicy) -> int:
    return max(flatmm.packing_of(p).step, 32 if policy.block[0] == 256 else 64)


def registers(p: Problem, policy: WarpgroupFlatmmPolicy) -> int:
    scaled = flatmm.packing_of(p).scale_dtype is not None
    return OTHER_REGISTERS + p.sums * ((1 + scaled) * policy.block[0] // 2 + turn_k(p, policy) // 4)


def block_k(p: Problem, policy: WarpgroupFlatmmPolicy) -> int:
    return round_up(policy.block[2], flatmm.packing_of(p).step)


def stage_bytes(p: Problem, policy: WarpgroupFlatmmPolicy) -> int:
    (rows, cols, _), packing, depth = policy.block, flatmm.packing_of(p), block_k(p, policy)
    steps = p.sums * cols // PANEL * depth // packing.step
    return rows * depth * p.a.size + steps * (STEP_BYTES + packing.scale_row_bytes)


def lds_bytes(p: Problem, policy: WarpgroupFlatmmPolicy) -> int:
    sums = flatmm.staged_bytes(p, *policy.block[:2], policy.warpgroups_k)
    return max(policy.stages * stage_bytes(p, policy), sums) + CONTROL_BYTES


def most_registers(policy: WarpgroupFlatmmPolicy) -> int:
    """Each of a unit's four schedulers has 512 for a lane."""
    waves = ceil_div(threads(policy) // 32 * policy.resident_groups, 4)
    return min(512 // waves // 8 * 8, 255)


def _weight_maps(p: Problem, policy: WarpgroupFlatmmPolicy) -> Iterator[TensorMap]:
    """Of each matrix's weights and scales, as 32-bit words."""
    packing = flatmm.packing_of(p)
    steps, panel_bytes = ceil_div(p.k, packing.step), packing.panel_bytes(p.k)
    batch = (p.ragged.count,) if p.ragged else p.batch
    last_item = sum((extent - 1) * step for extent, step in zip(batch, p.b.batch, strict=True))
    panels = last_item * p.b.size // panel_bytes + ceil_div(p.n, PANEL)
    parts = [(0, STEP_BYTES, steps)]
    if packing.scale_dtype is not None:
        rows = ceil_div(steps, ceil_div(packing.group_size, packing.step))
        parts.append((steps * STEP_BYTES, packing.scale_row_bytes, rows))
    for tensor in (Buffer.B, len(p.tensors))[: p.sums]:
        for offset, row_bytes, rows in parts:
            yield TensorMap(
                tensor,
                offset,
                4,
                (row_bytes // 4, rows, panels, 1),
                (row_bytes, panel_bytes, WIDEST_ACCESS),
                (row_bytes // 4, block_k(p, policy) // packing.step, policy.block[1] // PANEL, 1),
                swizzled=False,
            )


def lower(p: Problem, policy: WarpgroupFlatmmPolicy, device: Device) -> Launch:
    if needed := obstacle(p, device):
        raise ValueError(f"a WarpgroupFlatmmPolicy needs {needed}")
    if (need := registers(p, policy)) > most_registers(policy):
        raise ValueError(f"the policy needs {need} registers, but leaves {most_registers(policy)}")
    rows, cols, _ = policy.block
    tiling = flatmm.tiling(
        p,
        device,
        block_m=rows,
        block_n=cols,
        waves_m=1,
        waves_n=cols // PANEL,
        waves_k=policy.warpgroups_k,
        warp_m=rows,
        warp_n=PANEL,
    )
    members = braces(
        tiling=tiling, block_k=block_k(p, policy), stages=policy.stages, turn_k=turn_k(p, policy)
    )
    packing = flatmm.packing_of(p)
    return flatmm.build(
        # The kernel counts panels by this stride, which a lone column may have lost.
        replace(p, b=replace(p.b, col=packing.panel_bytes(p.k) // PANEL // p.b.size)),
        device,
        "flatmm/warpgroup.hpp",
        f"flatmm::Warpgroup<P, flatmm::{packing.cpp}, flatmm::WarpgroupPolicy{members}>",
        (rows, cols),
        threads=threads(policy),
        rank=BATCH_AXES,
        lds_bytes=lds_bytes(p, policy),
        wave_size=32,
        resident_groups=policy.resident_groups,
        tensor_maps=(warpgroup.tensor_map(p, Buffer.A, p.m, p.k, rows), *_weight_maps(p, policy)),
    )
