"""Launches of the kernels in flatmm/."""

import math
from dataclasses import dataclass, replace
from typing import Any

from .. import atoms, dtypes, launch
from ..arithmetic import ceil_div, clamp, round_up
from ..atoms import ATOMS, Atom
from ..device import Device
from ..dtypes import KERNEL_NAMES
from ..launch import Launch, braces
from ..packing import PANEL, Packing
from ..policy import CpuFlatmmPolicy, FlatmmPolicy
from ..problem import WIDEST_ACCESS, Problem
from . import cpu, register_tiled

#: The lanes of `FmaColumns`.
PLAIN_LANES = 16
#: Limits on what is unrolled, which keep compile times to seconds.
MAX_WAVE_TILE = 16384
MAX_SLAB_STEPS = 32
#: The most groups that every GPU with clusters allows in one.
MAX_CLUSTER = 8


def packing_of(p: Problem) -> Packing:
    assert p.packing is not None
    return p.packing


def slices(p: Problem) -> int:
    return ceil_div(p.k, p.slice_depth) if p.slice_depth else 1


def cluster(slices: int, device: Device) -> int:
    """How many split-K slices meet in each other's LDS, with no workspace or second kernel."""
    return slices if device.compute_capability >= 90 and slices <= MAX_CLUSTER else 1


def tiling(p: Problem, device: Device, **members: int) -> str:
    """`Tiling` of tile.hpp, from its other members."""
    together = cluster(slices(p), device)
    return braces(**members, slices=together, partial=together < slices(p))


def staged_bytes(p: Problem, rows: int, cols: int, waves_k: int) -> int:
    """Of the sums that pass through LDS at once."""
    return 4 * waves_k * p.sums * rows * (cols + 4)


def build(
    p: Problem,
    device: Device,
    header: str,
    mainloop: str,
    block: tuple[int, int],
    **rest: Any,
) -> Launch:
    rows, cols = block
    return launch.build(
        p,
        device,
        header,
        mainloop,
        groups=p.items * slices(p) * ceil_div(p.m, rows) * ceil_div(p.n, cols),
        schedule=(cols, slices(p), p.slice_depth or p.k),
        strides=(launch.unit_strides(p.a), {}, launch.unit_strides(p.c)),
        cluster=cluster(slices(p), device),
        **rest,
    )


def lower_cpu(p: Problem, policy: CpuFlatmmPolicy, device: Device) -> Launch:
    cpu.check_fits(p, policy, device, policy.block_m * (policy.block_k + p.sums * policy.block_n))
    # Every further block of columns copies A again, so there are only a few for each thread.
    wanted = min(cpu.group_count(p, device), 8 * device.units)
    others = p.items * slices(p) * ceil_div(p.m, policy.block_m)
    blocks = max(ceil_div(p.n, policy.block_n), min(ceil_div(wanted, others), p.n // 256))
    blocks = round_up(blocks * others, min(wanted, device.units)) // others
    cols = policy.block_n if p.ragged else round_up(ceil_div(p.n, blocks), PANEL)
    members = braces(
        lanes=policy.lanes,
        tile_rows=policy.tile_rows,
        tile_vectors=policy.tile_vectors,
        block_m=policy.block_m,
        block_n=policy.block_n,
        block_k=policy.block_k,
        partial=p.slice_depth is not None,
    )
    arguments = (
        f"flatmm::{packing_of(p).cpp}, {cpu.atom_template(policy)}, flatmm::CpuPolicy{members}"
    )
    return build(
        p, device, "flatmm/cpu.hpp", f"flatmm::Cpu<P, {arguments}>", (policy.block_m, cols)
    )


@dataclass(frozen=True)
class Shape:
    """A FlatmmPolicy, as it comes out for one problem and device."""

    atom: Atom | None
    transposed: bool
    lanes: int
    threads: int
    #: `block_k` is rounded up to whole steps of the weights, so many for each wave.
    slab_steps: int
    block_k: int
    a_pitch: int
    lds_bytes: int


def own_atom(p: Problem, device: Device) -> Atom | None:
    return next((x for x in atoms.natives(p, device) if x.input != dtypes.float64), None)


def shape(p: Problem, policy: FlatmmPolicy, device: Device) -> Shape:
    atom = ATOMS[policy.atom] if policy.atom else own_atom(p, device)
    lanes, step = atom.lanes if atom else PLAIN_LANES, packing_of(p).step
    (block_m, _, block_k), (_, waves_n, waves_k) = policy.block, policy.waves
    slab_steps = ceil_div(block_k, waves_k * step)
    block_k = slab_steps * waves_k * step
    # Rows are padded by what neighbouring lanes read of one: four pieces on NVIDIA, else one.
    pad = min(32, 64 // p.a.size) if atom and atom.since else WIDEST_ACCESS // p.a.size
    a_pitch = (ceil_div(block_k, pad) | 1) * pad
    sums = staged_bytes(p, block_m, waves_n * policy.warp_tile[1], waves_k)
    lds_bytes = max(policy.stages * block_m * a_pitch * p.a.size, sums)
    transposed = atom is not None and (policy.traits is None or policy.traits.transpose_c)
    threads = math.prod(policy.waves) * lanes
    return Shape(atom, transposed, lanes, threads, slab_steps, block_k, a_pitch, lds_bytes)


def _atom_type(p: Problem, policy: FlatmmPolicy, device: Device, s: Shape) -> str:
    atom = s.atom
    if atom is None:
        return f"gpu::FmaColumns<{KERNEL_NAMES[dtypes.sum_type(p.value)]}, {policy.warp_tile[0]}>"
    rows = atom.n if s.transposed else atom.m
    if policy.warp_tile[0] % rows:
        raise ValueError(f"{atom.name} needs warp_tile's M in multiples of {rows}")
    if atom.accumulator.itemsize == 2 and packing_of(p).scale_dtype is not None:
        raise ValueError(f"{atom.name} sums in 16 bits, which cannot take scales")
    cpp = atom.cpp(p, device, s.transposed)
    return f"gpu::Transposed<{cpp}>" if s.transposed else cpp


def lower_gpu(p: Problem, policy: FlatmmPolicy, device: Device) -> Launch:
    s = shape(p, policy, device)
    (block_m, block_n, _), (waves_m, waves_n, waves_k) = policy.block, policy.waves
    for need, limit, what in (
        (p.sums * block_m * block_n // (waves_m * waves_n), MAX_WAVE_TILE, "sums"),
        (s.slab_steps, MAX_SLAB_STEPS, "steps of a slab"),
    ):
        if need > limit:
            raise ValueError(f"the policy gives each wave {need} {what}; the limit is {limit}")
    vector_size = policy.traits.vector_size if policy.traits else WIDEST_ACCESS
    along_k, vector, alignment = register_tiled.access(
        p.a, p.m, p.k, block_m, WIDEST_ACCESS, vector_size
    )
    tile = tiling(
        p,
        device,
        block_m=block_m,
        block_n=block_n,
        waves_m=waves_m,
        waves_n=waves_n,
        waves_k=waves_k,
        warp_m=policy.warp_tile[0],
        warp_n=policy.warp_tile[1],
    )
    members = braces(
        tiling=tile,
        block_k=s.block_k,
        stages=policy.stages,
        steps_ahead=math.gcd(policy.steps_ahead, s.slab_steps),
        a_pitch=s.a_pitch,
        a=braces(along_k=along_k, vector=vector, alignment=alignment),
    )
    arguments = f"flatmm::{packing_of(p).cpp}, {_atom_type(p, policy, device, s)}"
    return build(
        p,
        device,
        "flatmm/gpu.hpp",
        f"flatmm::Gpu<P, {arguments}, flatmm::GpuPolicy{members}>",
        (block_m, block_n),
        threads=s.threads,
        lds_bytes=s.lds_bytes,
        atom=s.atom,
    )


def lower_unpack(p: Problem, device: Device) -> Launch:
    """Fills the B of `p.unpacked()`."""
    plain = p.unpacked().b
    weights = Problem(p.k, p.n, 1, p.distinct_batch(p.b), plain, plain, p.b, plain.dtype)
    return lower_pack(weights, packing_of(p), device, unpack=True)


def lower_pack(p: Problem, packing: Packing, device: Device, unpack: bool) -> Launch:
    """`p` is as pack.hpp describes it."""
    units = p.items * ceil_div(p.m, packing.step) * ceil_div(p.n, PANEL)
    groups = clamp(units // 64, 1, 8 * device.units) if device.is_cpu else min(units, 1 << 20)
    per_group = ceil_div(units, groups)
    return launch.build(
        replace(p, value=packing.dtype),
        device,
        "flatmm/pack.hpp",
        f"flatmm::Packer<P, flatmm::{packing.cpp}, {str(unpack).lower()}>",
        groups=ceil_div(units, per_group),
        threads=1 if device.is_cpu else 64,
        schedule=(per_group, not p.a.by_rows(p.m, p.n)),
        rank=launch.COMMON_RANK,
    )
