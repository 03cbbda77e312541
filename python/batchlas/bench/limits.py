"""The device's measured limits, and the least time that they leave for a product."""

import functools
from collections.abc import Sequence

import numpy as np

from ..dtypes import DType, float64
from ..timing import seconds_for
from .cases import Case
from .libraries import Library
from .measure import Timing, measure


class Limits:
    def __init__(self, libraries: Sequence[Library], total_bytes: int, square: int) -> None:
        self._libraries, self._square = libraries, square
        # On a CPU, a product that only streams its data often outruns every library's copy.
        stream = measure(Case("limit", 4, 4, 4, float64), libraries, total_bytes, 3)
        #: In bytes read and written a second.
        self.bandwidth = max(
            stream.bytes_moved / min(stream.seconds.values()),
            *(self._copy_rate(library, total_bytes) for library in libraries),
        )
        #: For each type, the fastest contender's rate on a large square product.
        self.flop_rates: dict[str, float] = {}

    @staticmethod
    def _copy_rate(library: Library, total_bytes: int) -> float:
        pattern = np.random.default_rng(0).random(1 << 20, np.float32)
        source, target = (library.filled((max(total_bytes, 64 << 20) // 8,), pattern) for _ in "ab")
        action = functools.partial(library.copy, source, target)
        return 8 * len(source) / min(seconds_for(action, library.wait, 5) for _ in range(5))

    def _flop_rate(self, dtype: DType) -> float:
        if dtype.name not in self.flop_rates:
            size = self._square
            timing = measure(Case("limit", size, size, size, dtype, batch=4), self._libraries, 0, 1)
            self.flop_rates[dtype.name] = timing.flops / min(timing.seconds.values())
        return self.flop_rates[dtype.name]

    def floor(self, timing: Timing) -> float:
        memory = timing.bytes_moved / self.bandwidth
        return max(memory, timing.flops / self._flop_rate(timing.case.dtype))
