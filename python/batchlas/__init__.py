"""Fast batched matrix multiplication for dpnp, NumPy, PyTorch and CuPy arrays."""

from . import ops
from .atoms import select_atom
from .backends import CompileError, opencl_driver
from .calls import flatmm, gemm, matmul
from .device import Device
from .grouped import grouped_matmul
from .plans import Plan, plan
from .policy import (
    CpuFlatmmPolicy,
    CpuPolicy,
    DotPolicy,
    FLATMM_32x512x128,
    FlatmmPolicy,
    RegisterTilePolicy,
    SmallMatrixPolicy,
    TileGemmTraits,
    WarpgroupPolicy,
)
from .weights import PackedWeights, pack

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "CpuFlatmmPolicy",
    "CpuPolicy",
    "Device",
    "DotPolicy",
    "FLATMM_32x512x128",
    "FlatmmPolicy",
    "PackedWeights",
    "Plan",
    "RegisterTilePolicy",
    "SmallMatrixPolicy",
    "TileGemmTraits",
    "WarpgroupPolicy",
    "flatmm",
    "gemm",
    "grouped_matmul",
    "matmul",
    "ops",
    "pack",
    "plan",
    "select_atom",
]

opencl_driver.register()
