"""From a problem and a policy to a launch: one module for each mainloop in `csrc/kernels`."""

from ..device import Device
from ..launch import Launch
from ..policy import (
    CpuFlatmmPolicy,
    CpuPolicy,
    DotPolicy,
    FlatmmPolicy,
    Policy,
    RegisterTilePolicy,
    SmallMatrixPolicy,
    WarpgroupFlatmmPolicy,
    WarpgroupPolicy,
)
from ..problem import Problem
from . import cpu, dot, flatmm, register_tiled, small, warpgroup, warpgroup_flatmm


def lower(p: Problem, policy: Policy, device: Device) -> Launch:
    match policy:
        case RegisterTilePolicy():
            return register_tiled.lower(p, policy, device)
        case SmallMatrixPolicy():
            return small.lower(p, policy, device)
        case WarpgroupPolicy():
            return warpgroup.lower(p, policy, device)
        case DotPolicy() if not dot.uses_vectors(policy, device):
            return dot.lower(p, policy, device)
        case CpuPolicy() | DotPolicy() if p.ragged:
            return cpu.lower_tile(p, policy, device)
        case DotPolicy():
            return cpu.lower_dot(p, policy, device)
        case CpuPolicy():
            return cpu.lower_blocked(p, policy, device)
        case FlatmmPolicy():
            return flatmm.lower_gpu(p, policy, device)
        case WarpgroupFlatmmPolicy():
            return warpgroup_flatmm.lower(p, policy, device)
        case CpuFlatmmPolicy():
            return flatmm.lower_cpu(p, policy, device)
