"""Fast batched matrix multiplication for dpnp, NumPy, PyTorch and CuPy arrays."""

from . import calls, grouped, ops
from .atoms import select_atom
from .backends import CompileError, opencl_driver
from .device import Device
from .frontends import public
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
    WarpgroupFlatmmPolicy,
    WarpgroupPolicy,
)
from .tuner import tune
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
    "WarpgroupFlatmmPolicy",
    "WarpgroupPolicy",
    "flatmm",
    "gemm",
    "grouped_matmul",
    "matmul",
    "ops",
    "pack",
    "plan",
    "select_atom",
    "tune",
]

matmul = public(calls.matmul)
gemm = public(calls.gemm)
flatmm = public(calls.flatmm)
grouped_matmul = public(grouped.grouped_matmul)

opencl_driver.register()
opencl_driver.limit_threads()
