"""One kernel and one launch of it, as values: source text, grid and argument bytes."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import dtypes
from .atoms import Atom
from .device import Device
from .dtypes import KERNEL_NAMES
from .problem import Operand, Problem

KERNEL_NAME = "batchlas_kernel"
#: Kernels that compile no sizes in take this many batch axes, so that one serves most arrays.
COMMON_RANK = 3


@dataclass(frozen=True)
class Kernel:
    #: Its source, without the line that `resident_groups` adds.
    body: str
    threads: int
    lds_bytes: int
    wave_size: int = 1
    #: The matrix instruction that it uses.
    atom: str | None = None
    #: How many groups the compiler must leave room for on one compute unit.
    resident_groups: int = 1

    @property
    def source(self) -> str:
        return f"#define BL_RESIDENT_GROUPS {self.resident_groups}\n{self.body}"


class TensorMap(NamedTuple):
    """A tensor as Hopper's copy engine sees it, innermost axis first."""

    #: Which of the launch's addresses it starts from, and how many bytes further on.
    tensor: int
    offset: int
    element_bytes: int
    extents: tuple[int, ...]
    #: In bytes, for all axes but the innermost.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: Whether a box arrives as wgmma reads it.
    swizzled: bool


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    groups: int
    #: The buffer and byte offset of each tensor and pointer. Their addresses lead the arguments.
    tensors: tuple[tuple[int, int], ...]
    #: Whether the call's scalars follow the addresses.
    takes_scalars: bool
    #: The rest of the arguments, which no call changes.
    constants: bytes
    #: How many neighbouring groups can read each other's LDS.
    cluster: int = 1
    #: The back end puts them in front of the arguments.
    tensor_maps: tuple[TensorMap, ...] = ()
    #: Whether one CPU thread would finish it before others could be of help.
    brief: bool = False


def braces(**members: Any) -> str:
    """A C++ initialiser for the members that are not None, in their order."""
    texts = {k: str(v).lower() if isinstance(v, bool) else v for k, v in members.items()}
    return "{" + ", ".join(f".{k} = {v}" for k, v in texts.items() if v is not None) + "}"


def known_strides(x: Operand, limit: int) -> dict[str, int]:
    """The strides to compile in: those up to `limit`. Larger ones tend to vary between calls."""
    strides = {"row": x.row, "col": x.col, "step": x.batch[-1]}
    return {name: stride for name, stride in strides.items() if abs(stride) <= limit}


def unit_strides(x: Operand) -> dict[str, int]:
    return {name: 1 for name, stride in (("row", x.row), ("col", x.col)) if stride == 1}


def build(
    p: Problem,
    device: Device,
    header: str,
    mainloop: str,
    *,
    groups: int,
    threads: int = 1,
    schedule: tuple[int, ...] = (0,),
    sizes: str = "",
    strides: tuple[Mapping[str, int], ...] = ({}, {}, {}),
    rank: int = 0,
    lds_bytes: int = 0,
    wave_size: int = 1,
    resident_groups: int = 1,
    cluster: int = 1,
    atom: Atom | None = None,
    tensor_maps: tuple[TensorMap, ...] = (),
) -> Launch:
    """Instantiates `mainloop`, a C++ type in terms of the problem `P`.

    `sizes` names those of "m", "n" and "k" to compile in, and `strides` the same for A, B and C.
    """
    for need, limit, what in (
        (threads, device.max_group_size, "work-items in a group"),
        (lds_bytes, device.lds_bytes, "bytes of LDS"),
    ):
        if need > limit:
            raise ValueError(f"the policy needs {need} {what}, but {device.name} allows {limit}")
    wave_size = atom.lanes if atom else wave_size
    if wave_size > 1 and wave_size not in device.wave_sizes:
        raise ValueError(f"the policy needs waves of {wave_size} lanes, which {device.name} lacks")

    rank = max(rank, len(p.batch))
    if p.last_k not in (None, p.k):
        sizes = sizes.replace("k", "")
    pointers = [(p.second_b, p.b.offset * p.b.size)] if p.second_b is not None else []
    headers = (
        [header]
        + ([atom.header] if atom else [])
        + ["elementwise.hpp"] * ("elementwise::" in p.epilogue.code)
    )
    if p.ragged:
        pointers.append((p.ragged.buffer, 0))
        headers.append("ragged.hpp")
        size = p.ragged.sizes_dtype
        mainloop = (
            f"ragged::Tasks<P, {mainloop}>"
            if size is None
            else f"ragged::RowGroups<P, {mainloop}, {KERNEL_NAMES[size]}>"
        )
    if tensor_maps:
        mainloop = f"hopper::WithMaps<{mainloop}, {len(tensor_maps)}>"
    includes = "\n".join(f'#include "{name}"' for name in headers)
    facts = braces(
        rank=rank,
        d_tensors=len(p.d),
        pointers=len(pointers),
        scalars=len(p.epilogue.scalars),
        sums=p.sums,
        reads_c=p.reads_c,
        conjugate_a=p.a.conjugate,
        conjugate_b=p.b.conjugate,
        **{size: getattr(p, size) for size in "mnk" if size in sizes},
        **{name: braces(**known) for name, known in zip("abc", strides, strict=True)},
        **{
            f"d_{axis}_{name}": sum((getattr(x, axis) == stride) << i for i, x in enumerate(p.d))
            for axis in ("row", "col")
            for stride, name in enumerate(("zero", "one"))
        },
        d_size_logs=sum((x.size.bit_length() - 1) << 4 * i for i, x in enumerate(p.d)),
    )
    types = (p.a.dtype, p.b.dtype, p.value, dtypes.sum_type(p.value), p.c.dtype)
    body = f"""\
#define BL_THREADS {threads}
#define BL_WAVE_SIZE {wave_size}
#define BL_LDS_BYTES {lds_bytes}
#define BL_EMULATED {int(not atom.native_on(device) if atom else device.is_cpu)}
{includes}
using namespace batchlas;
struct Epilogue {{
BL_INLINE static auto apply(const auto& inputs, auto sum0, auto sum1) {{
{p.epilogue.code}
}}
}};
using P = Problem<{", ".join(KERNEL_NAMES[t] for t in types)}, Epilogue, Facts{facts}>;
using Mainloop = {mainloop};
BL_KERNEL(Mainloop)
"""
    return Launch(
        Kernel(body, threads, lds_bytes, wave_size, atom.name if atom else None, resident_groups),
        groups,
        (*((int(x.buffer), x.offset * x.size) for x in p.tensors), *pointers),
        bool(p.epilogue.scalars),
        _constants(p, rank, schedule),
        cluster,
        tensor_maps,
    )


def _constants(p: Problem, rank: int, schedule: tuple[int, ...]) -> bytes:
    """The words of `Arguments` in problem.hpp that follow `bound`."""
    missing = rank - len(p.batch)
    words = [p.m, p.n, p.k, p.items]
    words += [p.items, 0] if p.last_k is None else [p.items - math.prod(p.batch[1:]), p.last_k]
    words += [x.row for x in p.tensors] + [x.col for x in p.tensors]
    words += [*reversed(p.batch), *[1] * missing]
    words += [x.batch[axis] for axis in reversed(range(len(p.batch))) for x in p.tensors]
    words += [0] * (missing * len(p.tensors)) + list(schedule)
    return struct.pack(f"{len(words)}q", *words)
