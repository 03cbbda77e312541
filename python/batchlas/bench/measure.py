"""Times one case: batchlas and each peer in turn, on the same values, with every result checked."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import accuracy, calls, dtypes, plans
from .cases import Case
from .libraries import Library

OURS = "batchlas"
#: A prime, so that no two matrices of a batch hold the same values.
PATTERN_LENGTH = 1_000_003
#: Multiply-adds in each sample that is checked.
CHECKED_PRODUCTS = 5_000_000
#: OpenMP and OpenBLAS threads spin for up to 0.2 s after their work, and would slow the next.
SETTLE_SECONDS = 0.25
#: Asynchronous calls are queued for this long, so that one wait is a small part of the time.
SAMPLE_SECONDS = 0.005
#: A peer this many times slower than the best on a sample, and slow outright, runs only the sample.
HOPELESS_RATIO, HOPELESS_SECONDS = 3, 0.5

Multiply = Callable[[Any, Any, Any], Any]


class WrongResultError(RuntimeError):
    pass


@dataclass(frozen=True)
class Contender:
    name: str
    library: Library
    multiply: Multiply


@dataclass
class Timing:
    case: Case
    batch: int
    flops: int
    bytes_moved: int
    #: The library whose arrays batchlas was given.
    arrays: str
    seconds: dict[str, float] = field(default_factory=dict)
    #: Why a peer has no time.
    skipped: dict[str, str] = field(default_factory=dict)


@functools.lru_cache(2)
def _pattern(dtype: dtypes.DType, seed: int) -> np.ndarray:
    values = accuracy.random_values(np.random.default_rng(seed), PATTERN_LENGTH, dtype)
    # Some peers multiply integers as floats, which is right only while nothing wraps.
    if dtype.kind in "iu":
        values %= 2 if dtype.itemsize <= 2 else 50
    return values


def operands(case: Case, library: Library, total_bytes: int) -> tuple[Any, Any, Any]:
    a, b, c = case.storage(total_bytes)
    storage = (library.filled(shape, _pattern(case.dtype, i)) for i, shape in enumerate((a, b)))
    return (*case.views(*storage), library.filled(c, _pattern(case.dtype, 0)))


def _part(arrays: tuple[Any, Any, Any], items: slice, rows: slice) -> tuple[Any, Any, Any]:
    """A range of the first batch axis and of the rows."""
    a, b, c = (x[items] if x.ndim == arrays[2].ndim and len(x) > 1 else x for x in arrays)
    return a[..., rows, :], b, c[..., rows, :]


def _is_right(contender: Contender, arrays: tuple[Any, Any, Any], dtype: dtypes.DType) -> bool:
    """Runs into a poisoned output, and compares its start, middle and end with float64 NumPy."""
    library, (a, _, c) = contender.library, arrays
    c[...] = math.nan if dtypes.is_inexact(dtype) else 1
    contender.multiply(*arrays)
    library.wait()
    if dtypes.is_inexact(dtype) and bool(library.module.isnan(c).any()):
        return False
    k = a.shape[-1]
    count = max(CHECKED_PRODUCTS // (math.prod(c.shape[1:]) * max(k, 50)), 1)
    rows = slice(None, None, math.prod(c.shape[1:]) * k // CHECKED_PRODUCTS | 1)
    for first in {0, len(c) // 2, max(len(c) - count, 0)}:
        part = _part(arrays, slice(first, first + count), rows)
        if accuracy.wrong_elements(*map(library.download, part)):
            return False
    return True


def seconds_for(action: Callable[[], Any], library: Library, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    library.wait()
    return (time.perf_counter() - start) / repeats


def _projected(contender: Contender, arrays: tuple[Any, Any, Any]) -> float:
    """The time for the whole, from about a thirtieth of it."""
    c = arrays[2]
    rows = c.shape[-2] if len(c) >= 30 else -(-c.shape[-2] * len(c) // 30)
    part = _part(arrays, slice(-(-len(c) // 30)), slice(rows))
    action = functools.partial(contender.multiply, *part)
    seconds = min(seconds_for(action, contender.library) for _ in range(2))
    return seconds * math.prod(c.shape) / math.prod(part[2].shape)


def measure(
    case: Case,
    libraries: Sequence[Library],
    total_bytes: int,
    rounds: int,
    references: Sequence[Contender] = (),
) -> Timing:
    """batchlas uses the first library that has the type. `references` are timed like peers."""
    data, skipped = {}, {}
    for library in libraries:
        try:
            data[library.name] = operands(case, library, total_bytes)
        except TypeError:
            skipped[library.name] = "lacks the type"
    home = next((library for library in libraries if library.name in data), None)
    if home is None:
        raise TypeError(f"no installed library has {case.dtype} arrays on this device")
    ours = Contender(OURS, home, calls.matmul)
    plan = plans.plan(*data[home.name])
    problem = plan.problem
    timing = Timing(case, problem.items, problem.flops, problem.bytes_moved, home.name, {}, skipped)
    if not _is_right(ours, data[home.name], case.dtype):
        raise WrongResultError(f"batchlas's result for {case.name} is wrong\n{plan}")

    peers = [Contender(x.name, x, x.matmul) for x in libraries if x.name in data]
    projections = {}
    for peer in (*peers, *references):
        try:
            projections[peer] = _projected(peer, data[peer.library.name])
        except (TypeError, RuntimeError):
            skipped[peer.name] = "cannot multiply these"
    contenders, best = [ours], math.inf
    for peer in sorted(projections, key=projections.__getitem__):
        if projections[peer] > max(HOPELESS_RATIO * best, HOPELESS_SECONDS):
            skipped[peer.name] = f"about {projections[peer]:.1f} s, going by a sample"
        elif not _is_right(peer, data[peer.library.name], case.dtype):
            skipped[peer.name] = "wrong result"
        else:
            contenders.append(peer)
            best = best if peer in references else min(best, projections[peer])

    samples: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            if sum(samples[contender.name]) > 10 * HOPELESS_SECONDS:
                continue
            action = functools.partial(contender.multiply, *data[contender.library.name])
            time.sleep(SETTLE_SECONDS if plan.device.is_cpu else 0)
            # The first run wakes the threads. It counts only if it is too long for that to matter.
            first = seconds_for(action, contender.library)
            repeats = math.ceil(SAMPLE_SECONDS / first)
            runs = 0 if first > 0.2 else 3 if first < 0.05 else 1
            again = [seconds_for(action, contender.library, repeats) for _ in range(runs)]
            samples[contender.name].append(min(again or [first]))
    timing.seconds = {name: statistics.median(times) for name, times in samples.items()}
    return timing
