"""The multiply-accumulate instructions that a policy can name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from . import dtypes
from .device import Device, compute_capability
from .dtypes import (
    KERNEL_NAMES,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int4,
    int8,
    int32,
    uint8,
)
from .problem import Problem


@dataclass(frozen=True)
class Atom:
    """One matrix instruction, shared by the lanes of a wave."""

    name: str
    header: str
    #: The C++ type. {a} and {b} stand for the operands' types.
    template: str
    #: The types that either operand may have.
    inputs: tuple[DType, ...]
    accumulator: DType
    m: int
    n: int
    k: int
    #: Each lane holds this many rows and columns of the sums.
    lane_rows: int
    lane_cols: int
    #: The first NVIDIA architecture that has it, or the beginnings of the names of AMD's that do.
    since: int = 0
    targets: tuple[str, ...] = ()
    #: How many lanes hold each element of an operand.
    copies: int = 1

    @property
    def input(self) -> DType:
        return self.inputs[0]

    @property
    def lanes(self) -> int:
        return self.m // self.lane_rows * (self.n // self.lane_cols)

    @property
    def takes_fringes(self) -> bool:
        """Whether each lane's values of A and B all lie at one depth."""
        return self.k == 4

    def exists_on(self, arch: str) -> bool:
        return 0 < self.since <= compute_capability(arch) or arch.startswith(self.targets)

    def native_on(self, device: Device) -> bool:
        return self.exists_on(device.arch) and self.lanes in device.wave_sizes

    def _input_types(self, p: Problem) -> list[DType] | None:
        if self.accumulator == int32:
            if dtypes.accumulator(p.value).kind not in "iu":
                return None
            found = [
                next((t for t in self.inputs if fits_words(p, t, x.dtype)), None)
                for x in (p.a, p.b)
            ]
            return None if any(t is None for t in found) else found  # type: ignore[return-value]
        if self.name.endswith("tf32"):
            exact = p.allow_tf32 and dtypes.real_part(p.value) == float32
        elif self.input.itemsize > 2:
            exact = dtypes.is_inexact(p.value) and np.can_cast(
                dtypes.real_part(p.value), self.input
            )
        else:
            exact = p.value == self.input
        return [self.input] * 2 if exact else None

    def suits(self, p: Problem) -> bool:
        """Whether the instruction takes the operands as exactly as the problem asks for."""
        return self._input_types(p) is not None

    def cpp(self, p: Problem, device: Device, transposed: bool) -> str:
        """For a product whose operands are swapped, if `transposed`."""
        types = self._input_types(p)
        if types is None:
            hint = ' without precision="tf32"' * self.name.endswith("tf32")
            raise ValueError(f"the atom {self.name} cannot multiply {p.value} operands{hint}")
        a, b = (
            "nibble" if t == int4 else KERNEL_NAMES[t] for t in types[:: -1 if transposed else 1]
        )
        if device.is_amd and self.lanes > device.wave_size and not self.native_on(device):
            raise ValueError(
                f"{device.arch} cannot emulate {self.name}: its shuffles span 32 lanes"
            )
        instruction = self.template.format(a=a, b=b)
        return instruction if self.native_on(device) else f"gpu::Emulated<{instruction}>"


def fits_words(p: Problem, narrow: DType, *operands: DType) -> bool:
    """Whether integer operands cast to `narrow`, summed in 32 bits, give the right result."""
    if dtypes.accumulator(p.value).itemsize != 4:
        return False
    if dtypes.sum_type(p.value).itemsize <= narrow.itemsize:
        return True  # only the low bits of the sum are kept
    return np.can_cast(p.value, narrow) or all(np.can_cast(x, narrow) for x in operands)


def _mma(input: DType, accumulator: DType, m: int, k: int, since: int) -> Atom:
    name = f"mma_m{m}n8k{k}_{'tf32' if input == float32 else KERNEL_NAMES[input]}"
    template = f"gpu::Mma<{{a}}, {m}, {k}>"
    return Atom(
        name, "atoms/nvidia.hpp", template, (input,), accumulator, m, 8, k, m // 8, 2, since
    )


def _amd(
    name: str,
    family: str,
    wave: int,
    k: int,
    inputs: tuple[DType, ...],
    accumulator: DType,
    *targets: str,
) -> Atom:
    template = f"gpu::Amd<gpu::{family}, {wave}, {k}, {{a}}, {{b}}, {KERNEL_NAMES[accumulator]}>"
    copies = wave // 16 if family == "wmma_gfx11" else 1
    return Atom(
        name,
        "atoms/amd.hpp",
        template,
        inputs,
        accumulator,
        16,
        16,
        k,
        256 // wave,
        1,
        0,
        targets,
        copies,
    )


def _mfma(input: DType, accumulator: DType, k: int, *targets: str) -> Atom:
    name = f"mfma_{KERNEL_NAMES[accumulator]}_16x16x{k}_{KERNEL_NAMES[input]}"
    return _amd(
        name, "mfma", 64, k, (input,), accumulator, *targets or ("gfx90a", "gfx942", "gfx950")
    )


def _wmma(input: DType, accumulator: DType, target: str, wave: int) -> Atom:
    kind = KERNEL_NAMES[input].replace("i", "iu")
    name = f"wmma_{KERNEL_NAMES[accumulator]}_16x16x16_{kind}_w{wave}" + "_gfx12" * (
        target == "gfx12"
    )
    inputs = (int8, uint8) if input == int8 else (input,)
    # gfx125x has other instructions.
    return _amd(
        name,
        f"wmma_{target}",
        wave,
        16,
        inputs,
        accumulator,
        "gfx120" if target == "gfx12" else target,
    )


_WMMA = (
    (float16, float32, "gfx11"),
    (bfloat16, float32, "gfx11"),
    (float16, float16, "gfx11"),
    (bfloat16, bfloat16, "gfx11"),
    (int4, int32, "gfx11"),
    (int8, int32, "gfx11"),
    (float16, float32, "gfx12"),
    (bfloat16, float32, "gfx12"),
    (int8, int32, "gfx12"),
)

#: For each input type, the better instructions come first.
ATOMS = {
    atom.name: atom
    for atom in (
        _mma(float16, float32, 16, 16, since=80),
        _mma(float16, float32, 16, 8, since=75),
        _mma(bfloat16, float32, 16, 16, since=80),
        _mma(int8, int32, 16, 32, since=80),
        _mma(int8, int32, 8, 16, since=75),
        _mma(uint8, int32, 16, 32, since=80),
        _mma(uint8, int32, 8, 16, since=75),
        _mma(float32, float32, 16, 8, since=80),
        _mma(float64, float64, 16, 8, since=90),
        _mma(float64, float64, 16, 4, since=90),
        _mma(float64, float64, 8, 4, since=80),
        _mfma(float16, float32, 32, "gfx950"),
        _mfma(float16, float32, 16),
        _mfma(bfloat16, float32, 32, "gfx950"),
        _mfma(bfloat16, float32, 16),
        _mfma(int8, int32, 32, "gfx942", "gfx950"),
        _mfma(int8, int32, 16, "gfx90a"),
        _mfma(float32, float32, 4),
        _mfma(float64, float64, 4),
        *(_wmma(*instruction, wave) for instruction in _WMMA for wave in (32, 64)),
    )
}


def natives(p: Problem, device: Device) -> list[Atom]:
    """The device's instructions that suit the problem and sum in 32 bits or more, best first."""
    own = (x for x in ATOMS.values() if x.native_on(device) and x.lanes == device.wave_size)
    return [x for x in own if x.accumulator.itemsize >= 4 and x.suits(p)]


def select_atom(a_dtype: Any, b_dtype: Any, acc_dtype: Any, arch: str, wave_size: int) -> str:
    """The name of the matrix instruction for these types, as a policy's `atom` takes it.

    `arch` is a name like "gfx942" or "sm_90". TF32 is never the answer: it is not exact.
    """
    a, b, accumulator = map(dtypes.parse, (a_dtype, b_dtype, acc_dtype))
    target = str(arch).strip().lower().partition(":")[0]
    for atom in ATOMS.values():
        fits = {a, b} <= set(atom.inputs) and (atom.accumulator, atom.lanes) == (
            accumulator,
            wave_size,
        )
        if fits and atom.exists_on(target) and not atom.name.endswith("tf32"):
            return atom.name
    raise ValueError(
        f"{arch} has no matrix instruction that sums {a} by {b} in {accumulator} "
        f"with waves of {wave_size} lanes"
    )


@dataclass(frozen=True)
class VectorAtom:
    """One x86 multiply-add, whose 32-bit lanes each hold `depth` elements along K."""

    cpp: str
    element: DType
    depth: int

    def suits(self, p: Problem) -> bool:
        if self.element == dtypes.int16:
            return dtypes.accumulator(p.value).kind in "iu" and fits_words(
                p, self.element, p.a.dtype, p.b.dtype
            )
        return p.value == self.element


VECTOR_ATOMS = {
    "bool_quads": VectorAtom("x86::BoolQuads", dtypes.boolean, 4),
    "int16_pairs": VectorAtom("x86::Int16Pairs", dtypes.int16, 2),
    "bfloat16_pairs": VectorAtom("x86::BFloatPairs", bfloat16, 2),
}
