"""How long a launch takes on a GPU, from what one of its work-groups needs.

A compute unit's resources work in parallel, so the busiest sets the pace, provided that enough
groups are resident to hide each one's latency. Times are in cycles. The constants here, and beside
each mainloop's candidates, are effective values fitted to timings on Hopper.
"""

from dataclasses import dataclass
from typing import NamedTuple

from .. import dtypes
from ..arithmetic import ceil_div, round_up
from ..atoms import Atom
from ..device import Device
from ..dtypes import DType
from ..problem import Problem

#: Of memory's peak, in cycles of the clock that a busy GPU keeps.
MEMORY_SHARE = 1.07
#: What one compute unit's LDS moves in one cycle.
LDS_BYTES = 128.0
#: Multiply-adds of mma.sync in one cycle, times the bytes of one operand.
MMA_BYTES = 1600.0
#: The share of their peak that float32 multiply-adds reach.
FMA_SHARE = 0.94
MEMORY_LATENCY = 1000.0
LAUNCH = 4000.0
#: For the work-item that adds up the slices of one split-K sum.
SLICE_CYCLES = 30.0
MAX_RESIDENT_GROUPS = 32
#: Each has a quarter of a unit's arithmetic, and these registers for a lane of its waves.
SCHEDULERS, SCHEDULER_REGISTERS = 4, 512


class Pace(NamedTuple):
    """How the needs of one kind of group add up to a time."""

    #: What one compute unit takes from L2, and what it issues, in one cycle.
    l2_bytes: float
    instructions: float
    #: Between two groups' starts on one unit, and between two instructions of a wave on its own.
    group_start: float
    lone_wave: float
    #: The orders of the norms that combine a unit's busy resources, those of one group alone, and
    #: throughput with latency.
    overlap: float
    own_overlap: float
    hiding: float
    #: The arithmetic that is lost where schedulers have unequal numbers of waves, as an exponent,
    #: and where each has only one to choose from, as a share.
    imbalance: float = 0
    stalls: float = 0


#: Short groups that do little but stream memory, and those whose phases wait for one another.
STREAMING = Pace(23.0, 2.5, 260.0, 1.2, 6.7, 6.7, 1.1)
TILED = Pace(26.0, 4.2, 130.0, 3.1, 3.8, 2.2, 3.1, imbalance=0.22, stalls=0.42)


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
        SCHEDULERS * (SCHEDULER_REGISTERS // round_up(min(registers, 256), 8)) * 32 // threads,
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

    def spare_registers(self, device: Device) -> int:
        """How many more a work-item could have, with as many groups resident."""
        waves = ceil_div(self.resident(device) * ceil_div(self.threads, 32), SCHEDULERS)
        return min(SCHEDULER_REGISTERS // waves // 8 * 8, max_registers(device)) - self.registers


def norm(order: float, *times: float) -> float:
    return float(sum(time**order for time in times) ** (1 / order))


def memory_rate(device: Device) -> float:
    """Bytes for one unit in a cycle."""
    return MEMORY_SHARE * device.memory_bytes_per_cycle


def _imbalance(waves: int) -> float:
    """The busiest scheduler's waves, over the mean."""
    return round_up(waves, SCHEDULERS) / waves


def launch_cycles(
    device: Device, group: Group, groups: int, dram_bytes: float, pace: Pace
) -> float:
    waves = ceil_div(group.threads, 32)
    alone = norm(
        pace.own_overlap,
        group.arithmetic * _imbalance(waves),
        group.lds,
        group.instructions / waves * pace.lone_wave,
        group.l2_bytes / (2 * pace.l2_bytes),
    )
    alone += group.round_trips * MEMORY_LATENCY
    others = norm(
        pace.overlap,
        group.lds,
        group.instructions / pace.instructions,
        group.l2_bytes / pace.l2_bytes,
        dram_bytes / max(groups, device.units) / memory_rate(device),
        pace.group_start,
    )

    def together(count: int) -> float:
        # At a barrier, a group also waits for the scheduler that has the most of its own waves.
        imbalance = _imbalance(count * waves) * _imbalance(max(waves, SCHEDULERS))
        stalls = pace.stalls / max(count * waves / SCHEDULERS, 1)
        arithmetic = group.arithmetic * imbalance**pace.imbalance * (1 + stalls)
        return norm(pace.hiding, count * norm(pace.overlap, arithmetic, others), alone)

    resident = group.resident(device)
    full_rounds, rest = divmod(ceil_div(groups, device.units), resident)
    return full_rounds * together(resident) + (together(rest) if rest else 0)


def reduction_cycles(p: Problem, device: Device, slices: int) -> float:
    if slices == 1:
        return 0
    # Each partial sum is written and read again, which takes as long as three passes.
    traffic = 3 * slices * p.outputs * dtypes.sum_type(p.value).itemsize
    return LAUNCH + slices * SLICE_CYCLES + traffic / device.units / STREAMING.l2_bytes


def filling_slices(p: Problem, device: Device, groups: int, resident: int) -> int:
    """Enough slices of K to fill the device, if the groups cannot."""
    return max(min(device.units * min(resident, 4) // groups, p.k // 256), 1)


def useful_slices(
    p: Problem, device: Device, groups: int, resident: int, k_batch: int | None
) -> list[int]:
    return [k_batch] if k_batch else sorted({1, filling_slices(p, device, groups, resident)})
