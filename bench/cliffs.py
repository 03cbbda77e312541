"""Looks for cliffs in the time for one matrix: between sizes, and at ten times the batch.

Usage: cliffs.py [DTYPE] [cpu|cuda]
"""

import operator
import statistics
import sys

import numpy as np

from batchlas.bench import libraries, report
from batchlas.bench.batches import Batch
from batchlas.bench.cases import Case
from batchlas.timing import seconds_for

SIZES = range(1, 131)


def main(dtype: str = "float32", device: str = "cpu") -> None:
    library = min(libraries.installed(device), key=lambda x: x.name != "numpy")
    total_bytes = report.default_megabytes(library) * 10**6

    def seconds(*cases: tuple[int, int]) -> list[float]:
        """For one matrix of each (size, memory factor), taken in turns."""
        work = [
            Batch(Case("", n, n, n, np.dtype(dtype), fill=x), library, total_bytes)
            for n, x in cases
        ]
        runs = [x.ours() for x in work]
        turns = [[seconds_for(run, library.wait, 2) for run in runs] for _ in range(8)]
        return [statistics.median(times) / x.batch for x, *times in zip(work, *turns, strict=True)]

    steps = {}
    for n in SIZES[1:]:
        before, now = seconds((n - 1, 1), (n, 1))
        # Time may rightly grow with anything from the memory to the arithmetic.
        growth = n / (n - 1)
        steps[n] = max(now / before / growth**3, before / now)
    tenfold = {n: operator.truediv(*seconds((n, 10), (n, 1))) for n in SIZES[3::9]}
    for title, ratios in (("step from the size before", steps), ("ten times the batch", tenfold)):
        worst = sorted(ratios, key=ratios.__getitem__)[:-4:-1]
        print(f"{title}, at worst: " + ", ".join(f"{ratios[n]:.2f}x at {n}" for n in worst))


if __name__ == "__main__":
    main(*sys.argv[1:])
