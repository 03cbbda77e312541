"""The wall-clock time of work that may be asynchronous."""

import math
import time
from collections.abc import Callable
from typing import Any

type Action = Callable[[], Any]

#: Work is queued for this long, so that one wait is a small part of the time.
SAMPLE_SECONDS = 0.005


def seconds_for(run: Action, wait: Action, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    wait()
    return (time.perf_counter() - start) / repeats


def best_seconds(run: Action, wait: Action) -> float:
    # The first run wakes the threads. It counts only if it is too long for that to matter.
    first = seconds_for(run, wait)
    repeats = math.ceil(SAMPLE_SECONDS / first)
    samples = 0 if first > 0.2 else 3 if first < 0.05 else 1
    return min((seconds_for(run, wait, repeats) for _ in range(samples)), default=first)
