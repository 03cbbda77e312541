"""Fast batched matrix multiplication for dpnp, NumPy, PyTorch and CuPy arrays."""

from .backends import CompileError, opencl_driver
from .calls import Plan, gemm, matmul, plan
from .device import Device
from .policy import (
    CpuPolicy,
    DotPolicy,
    RegisterTilePolicy,
    SmallMatrixPolicy,
    TileGemmTraits,
    WarpgroupPolicy,
)

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "CpuPolicy",
    "Device",
    "DotPolicy",
    "Plan",
    "RegisterTilePolicy",
    "SmallMatrixPolicy",
    "TileGemmTraits",
    "WarpgroupPolicy",
    "gemm",
    "matmul",
    "plan",
]

opencl_driver.register()
