"""The order of packed weights, as packing.hpp defines it."""

from dataclasses import dataclass

from . import dtypes
from .arithmetic import ceil_div, round_up
from .dtypes import KERNEL_NAMES, DType

#: Columns in one panel, and the bytes of a panel that one step along K takes.
PANEL = 16
STEP_BYTES = 1024
#: Stands for a group that is all of K.
WHOLE_COLUMN = 1 << 30
WEIGHT_TYPES = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.int8, dtypes.int4)


@dataclass(frozen=True)
class Packing:
    dtype: DType
    scale_dtype: DType | None = None
    #: The rows of weights that share a scale.
    group_size: int = WHOLE_COLUMN

    @property
    def bits(self) -> int:
        return 4 if self.dtype == dtypes.int4 else 8 * self.dtype.itemsize

    @property
    def has_plain_form(self) -> bool:
        """Whether one array of its type can stand in for the weights."""
        return self.scale_dtype is None and self.bits >= 8

    @property
    def step(self) -> int:
        """The rows in one step."""
        return 8 * STEP_BYTES // PANEL // self.bits

    @property
    def scale_row_bytes(self) -> int:
        """Of the scales that one step of a panel needs."""
        size = 0 if self.scale_dtype is None else self.scale_dtype.itemsize
        return ceil_div(self.step, self.group_size) * PANEL * size

    @property
    def cpp(self) -> str:
        scale = "void" if self.scale_dtype is None else KERNEL_NAMES[self.scale_dtype]
        return f"Packing<{KERNEL_NAMES[self.dtype]}, {scale}, {self.group_size}>"

    def panel_bytes(self, k: int) -> int:
        """Its weights, then its scales, in whole cache lines."""
        steps = ceil_div(k, self.step)
        if self.scale_dtype is None:
            return steps * STEP_BYTES
        scales = ceil_div(steps * self.step, self.group_size) * PANEL
        return steps * STEP_BYTES + round_up(scales * self.scale_dtype.itemsize, 128)

    def matrix_bytes(self, k: int, n: int) -> int:
        return ceil_div(n, PANEL) * self.panel_bytes(k)
