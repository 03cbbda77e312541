"""How long a launch takes on a GPU, from what one of its work-groups needs.

A compute unit's resources work in parallel, so the busiest sets the pace, provided that enough
groups are resident to hide each one's latency. Times are in cycles. The constants here, and beside
each mainloop's candidates, are effective values fitted to timings on Hopper.
"""

from dataclasses import dataclass

from .. import dtypes
from ..arithmetic import ceil_div, round_up
from ..atoms import Atom
from ..device import Device
from ..dtypes import DType
from ..problem import Problem

#: Of memory's peak, in cycles of the clock that a busy GPU keeps.
MEMORY_SHARE = 1.07
#: What one compute unit moves or issues in one cycle.
L2_BYTES = 34.0
LDS_BYTES = 128.0
INSTRUCTIONS = 4.0
#: Multiply-adds of mma.sync in one cycle, times the bytes of one operand.
MMA_BYTES = 1600.0
#: The share of their peak that float32 multiply-adds reach.
FMA_SHARE = 0.94
MEMORY_LATENCY = 1000.0
#: Between two groups' starts on one unit.
GROUP_START = 140.0
LAUNCH = 4000.0
#: A wave on its own issues an instruction once in so many cycles.
LONE_WAVE_CYCLES = 2.9
#: The orders of the norms that combine a unit's busy resources, those of one group alone, and
#: throughput with latency.
OVERLAP = 3.4
OWN_OVERLAP = 2.1
HIDING = 2.6
MAX_RESIDENT_GROUPS = 32


def has_fast_float64(device: Device) -> bool:
    return device.compute_capability in (80, 90, 100) or device.arch.startswith("gfx9")


def fma_rate(value: DType, device: Device) -> float:
    """Real multiply-adds a cycle, without matrix instructions."""
    lane = dtypes.real_part(dtypes.accumulator(value))
    if lane == dtypes.float32:
        return 128 * FMA_SHARE
    if lane == dtypes.float64:
        return 64 if has_fast_float64(device) else 4
    return 64 if lane.itemsize == 4 else 16


def atom_rate(atom: Atom, device: Device) -> float:
    if atom.input == dtypes.float64:
        return atom.m * 8 if has_fast_float64(device) else 4
    return MMA_BYTES / atom.input.itemsize


def max_registers(device: Device) -> int:
    """The 32-bit registers of one work-item."""
    return 128 if device.arch == "intel" else 255


def resident(device: Device, threads: int, registers: int, lds_bytes: int) -> int:
    """How many groups fit one compute unit."""
    threads = round_up(threads, 32)
    most_threads = 2048 if has_fast_float64(device) else 1024
    return min(
        MAX_RESIDENT_GROUPS,
        most_threads // threads,
        # Each of the four schedulers has its own 512 registers for a lane.
        4 * (512 // round_up(min(registers, 256), 8)) * 32 // threads,
        (device.lds_bytes + 1024) // (lds_bytes + 1024),
    )


@dataclass
class Group:
    """What one work-group needs."""

    threads: int
    registers: int
    lds_bytes: int
    #: Cycles of the arithmetic units, and of the LDS.
    arithmetic: float
    lds: float
    #: Instructions, counted once for each wave that issues them.
    instructions: float
    l2_bytes: float
    #: How often it waits for memory with nothing else to do.
    round_trips: float

    def resident(self, device: Device) -> int:
        return resident(device, self.threads, self.registers, self.lds_bytes)


def norm(order: float, *times: float) -> float:
    return float(sum(time**order for time in times) ** (1 / order))


def memory_rate(device: Device) -> float:
    """Bytes for one unit in a cycle."""
    return MEMORY_SHARE * device.memory_bytes_per_cycle


def launch_cycles(device: Device, group: Group, groups: int, dram_bytes: float) -> float:
    waves = ceil_div(group.threads, 32)
    # A group's waves are spread over four schedulers, each with a quarter of the arithmetic.
    alone = norm(
        OWN_OVERLAP,
        group.arithmetic * 4 * ceil_div(waves, 4) / waves,
        group.lds,
        group.instructions / waves * LONE_WAVE_CYCLES,
        group.l2_bytes / (2 * L2_BYTES),
    )
    alone += group.round_trips * MEMORY_LATENCY
    shared = norm(
        OVERLAP,
        group.arithmetic,
        group.lds,
        group.instructions / INSTRUCTIONS,
        group.l2_bytes / L2_BYTES,
        dram_bytes / max(groups, device.units) / memory_rate(device),
        GROUP_START,
    )
    resident = group.resident(device)
    full_rounds, rest = divmod(ceil_div(groups, device.units), resident)
    cycles = full_rounds * norm(HIDING, resident * shared, alone)
    return cycles + (rest > 0) * norm(HIDING, rest * shared, alone)


def reduction_cycles(p: Problem, device: Device, slices: int) -> float:
    if slices == 1:
        return 0
    traffic = 2 * slices * p.outputs * dtypes.sum_type(p.value).itemsize
    return LAUNCH + slices * MEMORY_LATENCY / 16 + traffic / device.units / L2_BYTES


def filling_slices(p: Problem, device: Device, groups: int, resident: int) -> int:
    """Enough slices of K to fill the device, if the groups cannot."""
    return max(min(device.units * min(resident, 4) // groups, p.k // 256), 1)


def useful_slices(
    p: Problem, device: Device, groups: int, resident: int, k_batch: int | None
) -> list[int]:
    return [k_batch] if k_batch else sorted({1, filling_slices(p, device, groups, resident)})
