"""What a benchmark needs of a case, once its data is in one library's arrays."""

import functools
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from .. import accuracy, dtypes
from .cases import Case
from .libraries import Library, Run

#: A prime, so that no two matrices of a batch hold the same values.
PATTERN_LENGTH = 1_000_003
#: Multiply-adds in each sample that is checked.
CHECKED_PRODUCTS = 5_000_000


@functools.lru_cache(4)
def pattern(dtype: dtypes.DType, seed: int) -> np.ndarray:
    values = accuracy.random_values(np.random.default_rng(seed), PATTERN_LENGTH, dtype)
    # Some peers multiply integers as floats, which is right only while nothing wraps.
    if dtype.kind in "iu":
        values %= 2 if dtype.itemsize <= 2 else 50
    return values


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.promote_types(dtypes.computed_as(x.dtype), np.float64))


class Workload(ABC):
    """Making one raises TypeError if the library cannot hold the case."""

    batch: int
    flops: int
    bytes_moved: int
    calls = 1

    def __init__(self, case: Case, library: Library, total_bytes: int) -> None:
        self.case, self.library = case, library

    @abstractmethod
    def ours(self) -> Run:
        """Also sets `flops` and `bytes_moved`, if they depend on how batchlas holds the data."""

    @abstractmethod
    def theirs(self) -> list[Run]:
        """The library's own ways to do the work, of which the fastest counts."""

    @abstractmethod
    def is_right(self, run: Run) -> bool: ...

    def sample(self) -> tuple[Self, float]:
        """Some of the work, and how many times more there is."""
        return self, 1
