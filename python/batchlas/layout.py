"""An array as its shape, strides and type, whatever library it comes from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from .arithmetic import power_of_two_in
from .dtypes import DType
from .epilogue import View
from .problem import WIDEST_ACCESS


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    dtype: DType
    address: int = 0
    writable: bool = True
    conjugate: bool = False
    negative: bool = False

    @classmethod
    def fresh(cls, shape: tuple[int, ...], dtype: DType, fortran: bool = False) -> Self:
        strides = (
            math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape))
        )
        return cls(shape, tuple(strides), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def view(self) -> View:
        return View(self.dtype, self.conjugate and self.dtype.kind == "c", self.negative)

    @property
    def alignment(self) -> int:
        return power_of_two_in(self.address, WIDEST_ACCESS)

    @property
    def is_fortran(self) -> bool:
        wanted = self.fresh(self.shape, self.dtype, fortran=True).strides
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return all(extent == 1 or stride == want for extent, stride, want in axes)

    @property
    def order(self) -> Literal["C", "F"]:
        """For a fresh layout, the order to allocate it in."""
        return "C" if self.strides == self.fresh(self.shape, self.dtype).strides else "F"

    @property
    def span(self) -> tuple[int, int]:
        """From the first element's address to the lowest byte, and to just past the highest."""
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def may_overlap_itself(self) -> bool:
        """False if each stride steps over all that the smaller ones cover, as in any slice."""
        covered = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= covered:
                return 0 not in self.shape
            covered += stride * (extent - 1)
        return False

    def with_last(self, axes: Sequence[int]) -> Self:
        """The same array with `axes` moved to the end."""
        last = [axis % self.ndim for axis in axes]
        order = [axis for axis in range(self.ndim) if axis not in last] + last
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        """To a shape that it is known to broadcast to."""
        own = (stride * (n > 1) for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*(0,) * (len(shape) - self.ndim), *own))

    def with_new_axis(self, position: int) -> Self:
        return replace(
            self,
            shape=(*self.shape[:position], 1, *self.shape[position:]),
            strides=(*self.strides[:position], 0, *self.strides[position:]),
        )
