"""From a problem and a policy to a launch: one module for each mainloop in `csrc/kernels`."""

from ..device import Device
from ..launch import Launch
from ..policy import (
    CpuPolicy,
    DotPolicy,
    Policy,
    RegisterTilePolicy,
    SmallMatrixPolicy,
    WarpgroupPolicy,
)
from ..problem import Problem
from . import cpu, dot, register_tiled, small, warpgroup


def lower(p: Problem, policy: Policy, device: Device) -> Launch:
    match policy:
        case RegisterTilePolicy():
            return register_tiled.lower(p, policy, device)
        case SmallMatrixPolicy():
            return small.lower(p, policy, device)
        case WarpgroupPolicy():
            return warpgroup.lower(p, policy, device)
        case DotPolicy():
            return (cpu.lower_dot if device.is_cpu else dot.lower)(p, policy, device)
        case CpuPolicy():
            return cpu.lower_blocked(p, policy, device)
