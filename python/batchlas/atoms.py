"""The multiply-accumulate instructions that a policy can name."""

from dataclasses import dataclass

import numpy as np

from . import dtypes
from .device import Device
from .dtypes import KERNEL_NAMES, DType, bfloat16, float16, float32, float64, int8, int32, uint8
from .problem import Problem


@dataclass(frozen=True)
class Atom:
    """One matrix instruction, shared by the lanes of a wave."""

    name: str
    cpp: str
    input: DType
    accumulator: DType
    m: int
    n: int
    k: int
    #: Each lane holds this many rows and columns of the sums.
    lane_rows: int
    lane_cols: int
    #: The first NVIDIA architecture that has it.
    since: int

    @property
    def lanes(self) -> int:
        return self.m // self.lane_rows * (self.n // self.lane_cols)

    def native_on(self, device: Device) -> bool:
        return device.compute_capability >= self.since

    def suits(self, p: Problem) -> bool:
        """Whether the instruction is at least as exact as the problem asks for."""
        if self.input == float32:
            return p.allow_tf32 and dtypes.real_part(p.value) == float32
        if self.input == float64:
            return dtypes.is_inexact(p.value)
        if self.accumulator == int32:
            return dtypes.accumulator(p.value).kind in "iu" and fits_words(p, self.input)
        return p.value == self.input


def fits_words(p: Problem, narrow: DType) -> bool:
    """Whether integer operands cast to `narrow`, summed in 32 bits, give the right result."""
    if dtypes.accumulator(p.value).itemsize != 4:
        return False
    if dtypes.sum_type(p.value).itemsize <= narrow.itemsize:
        return True  # only the low bits of the sum are kept
    return np.can_cast(p.value, narrow) or all(np.can_cast(x.dtype, narrow) for x in (p.a, p.b))


def _mma(input: DType, accumulator: DType, m: int, k: int, since: int) -> Atom:
    kind = KERNEL_NAMES[input]
    name = f"mma_m{m}n8k{k}_{'tf32' if input == float32 else kind}"
    return Atom(name, f"gpu::Mma<{kind}, {m}, {k}>", input, accumulator, m, 8, k, m // 8, 2, since)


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
    )
}


@dataclass(frozen=True)
class VectorAtom:
    """One x86 multiply-add, whose 32-bit lanes each hold `depth` elements along K."""

    cpp: str
    element: DType
    depth: int

    def suits(self, p: Problem) -> bool:
        if self.element == dtypes.int16:
            return dtypes.accumulator(p.value).kind in "iu" and fits_words(p, self.element)
        return p.value == self.element


VECTOR_ATOMS = {
    "bool_quads": VectorAtom("x86::BoolQuads", dtypes.boolean, 4),
    "int16_pairs": VectorAtom("x86::Int16Pairs", dtypes.int16, 2),
    "bfloat16_pairs": VectorAtom("x86::BFloatPairs", bfloat16, 2),
}
