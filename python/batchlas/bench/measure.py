"""Times one case: batchlas and each peer in turn, on the same values, with every result checked."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..timing import best_seconds, seconds_for
from .batches import Batch
from .cases import Case
from .layers import Layers
from .libraries import Library, Run
from .ragged import Experts, Lists
from .workload import Workload

OURS = "batchlas"
#: OpenMP and OpenBLAS threads spin for up to 0.2 s after their work, and would slow the next.
SETTLE_SECONDS = 0.25
#: A peer this many times slower than the best on a sample, and slow outright, runs only the sample.
HOPELESS_RATIO, HOPELESS_SECONDS = 3, 0.5
#: How peers say that they cannot do a case.
REFUSALS = (ImportError, KeyError, MemoryError, RuntimeError, TypeError, ValueError)

WORKLOADS: dict[str, type[Workload]] = {
    **dict.fromkeys(("matmul", "gemm", "gelu"), Batch),
    **dict.fromkeys(("flatmm", "gated"), Layers),
    **dict.fromkeys(("experts", "packed-experts"), Experts),
    **dict.fromkeys(("lists", "planned-lists"), Lists),
}


class WrongResultError(RuntimeError):
    pass


class Contender(NamedTuple):
    name: str
    library: Library
    #: Its ways to do a workload. It raises TypeError if it has none.
    runs: Callable[[Workload], list[Run]]


@dataclass
class Timing:
    case: Case
    batch: int
    flops: int
    bytes_moved: int
    #: How many calls one run makes.
    calls: int
    #: The library whose arrays batchlas was given.
    arrays: str
    seconds: dict[str, float] = field(default_factory=dict)
    #: Why a peer has no time.
    skipped: dict[str, str] = field(default_factory=dict)


def _projected(peer: Contender, workload: Workload) -> float:
    sample, factor = workload.sample()
    return factor * min(seconds_for(run, peer.library.wait) for run in 2 * peer.runs(sample))


def measure(
    case: Case,
    libraries: Sequence[Library],
    total_bytes: int,
    rounds: int,
    references: Sequence[Contender] = (),
) -> Timing:
    """batchlas uses the first library that can hold the case. `references` are timed like peers."""
    data, skipped = {}, {}
    for library in sorted(libraries, key=lambda x: x.name != case.arrays):
        try:
            data[library.name] = WORKLOADS[case.call](case, library, total_bytes)
        except (TypeError, NotImplementedError):
            skipped[library.name] = "cannot hold these"
        if data and case.alone:
            break
    if not data:
        raise TypeError(f"no installed library has arrays for {case.name} on this device")
    home = next(iter(data.values()))
    entries = [(OURS, home.library, ours := home.ours())]
    if not home.is_right(ours):
        raise WrongResultError(f"batchlas's result for {case.name} is wrong")

    peers = [Contender(name, x.library, lambda x: x.theirs()) for name, x in data.items()]
    projections = {}
    for peer in (*peers, *references):
        try:
            projections[peer] = _projected(peer, data[peer.library.name])
        except REFUSALS:
            skipped[peer.name] = "cannot multiply these"
    best = math.inf
    for peer in sorted(projections, key=projections.__getitem__):
        workload = data[peer.library.name]
        if projections[peer] > max(HOPELESS_RATIO * best, HOPELESS_SECONDS):
            skipped[peer.name] = f"about {projections[peer]:.1f} s, going by a sample"
            continue
        try:
            right = list(filter(workload.is_right, peer.runs(workload)))
        except REFUSALS:  # it may take another path than for the sample, or copy out a broadcast
            skipped[peer.name] = "cannot multiply so many"
            continue
        if right:
            entries += [(peer.name, peer.library, run) for run in right]
            best = best if peer in references else min(best, projections[peer])
        else:
            skipped[peer.name] = "wrong result"

    on_cpu = home.library.device.is_cpu
    samples: list[list[float]] = [[] for _ in entries]
    for _ in range(rounds):
        for (_, library, run), times in zip(entries, samples, strict=True):
            if sum(times) <= 10 * HOPELESS_SECONDS:
                time.sleep(SETTLE_SECONDS * on_cpu)
                times.append(best_seconds(run, library.wait))
    seconds: dict[str, float] = {}
    for (name, *_), times in zip(entries, samples, strict=True):
        seconds[name] = min(statistics.median(times), seconds.get(name, math.inf))
    work = home.batch, home.flops, home.bytes_moved, home.calls
    return Timing(case, *work, home.library.name, seconds, skipped)
