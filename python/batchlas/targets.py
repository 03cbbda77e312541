"""A typical GPU of each architecture, and problems with no arrays: for work without a device."""

from typing import Any

import numpy as np

from . import dtypes
from .device import Device
from .layout import Layout
from .packing import Packing
from .problem import Problem
from .semantics import FlatmmOptions, MatmulOptions


def _nvidia(name: str, arch: str, units: int, lds_kib: int, l2_mib: int) -> Device:
    return Device(name, arch, units, (32,), 1024, lds_kib << 10, l2_mib << 20)


def _amd(name: str, arch: str, units: int, lds_kib: int, l2_mib: int) -> Device:
    waves = (64,) if arch.startswith("gfx9") else (32, 64)
    return Device(name, arch, units, waves, 1024, lds_kib << 10, l2_mib << 20)


TARGETS = {
    device.arch: device
    for device in (
        _nvidia("T4", "sm_75", 40, 64, 4),
        _nvidia("A100", "sm_80", 108, 163, 40),
        _nvidia("H100", "sm_90", 132, 227, 50),
        _nvidia("RTX 5090", "sm_120", 170, 99, 96),
        _amd("MI210", "gfx90a", 104, 64, 8),
        _amd("MI300X", "gfx942", 304, 64, 32),
        _amd("MI355X", "gfx950", 256, 160, 32),
        _amd("RX 7900 XTX", "gfx1100", 48, 64, 6),
        _amd("RX 9070 XT", "gfx1201", 32, 64, 8),
    )
}


def dense_problem(batch: int, m: int, n: int, k: int, dtype: Any = "float32") -> Problem:
    a, b = (Layout.fresh((batch, *shape), np.dtype(dtype)) for shape in ((m, k), (k, n)))
    return MatmulOptions().product(a, b, None).problem


def packed_problem(
    m: int,
    n: int,
    k: int,
    dtype: Any = "bfloat16",
    weights: Any = None,
    group_size: int | None = None,
) -> Problem:
    """With a `group_size`, integer weights have scales."""
    a = Layout.fresh((m, k), np.dtype(dtype))
    stored = a.dtype if weights is None else np.dtype(weights)
    scales = a.dtype if dtypes.is_inexact(a.dtype) else dtypes.float32
    packing = Packing(stored, scales, group_size) if group_size else Packing(stored)
    return FlatmmOptions(None, packing, (k, n), 1, None).product(a, a, None).problem
