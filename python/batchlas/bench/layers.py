"""Activations by fixed weights. Each run goes through enough layers to find all of them cold."""

import copy
import functools
from typing import Any, Self

import numpy as np

import batchlas

from .. import accuracy, dtypes, ops
from .cases import Case
from .libraries import Library, Run
from .workload import CHECKED_PRODUCTS, Workload, pattern, widened

#: Quantised weights have a scale for so many rows. A power of two keeps the peers' weights exact.
GROUP_SIZE, SCALE = 128, 2.0**-6
#: With more, calling would take longer than multiplying.
MAX_LAYERS = 64


def _gated(gate: Any, up: Any) -> Any:
    return ops.silu(gate) * up


class Layers(Workload):
    def __init__(self, case: Case, library: Library, total_bytes: int) -> None:
        super().__init__(case, library, total_bytes)
        self._sums = 2 if case.call == "gated" else 1
        self.a = library.filled((case.m, case.k), pattern(case.dtype, 0))
        self.c = library.filled((case.m, case.n), pattern(case.dtype, 0)) if case.out else None
        quantised = case.weights is not None
        self._values = pattern(case.dtype, 1) / 8
        if quantised:
            self._values = pattern(dtypes.int4, 1).astype(np.int8) * SCALE
        # Each contender has enough layers of its own type to fill the memory.
        weights = self._sums * case.k * case.n
        bits = 4 if case.weights == dtypes.int4 else 8 if quantised else 8 * case.dtype.itemsize
        self.calls = self.batch = min(case.count(total_bytes, weights * bits / 8), MAX_LAYERS)
        self.flops = 2 * self.batch * case.m * weights

    def _matrix(self, which: int, values: np.ndarray, transposed: bool = False) -> Any:
        """Every layer has the same values, in memory of its own."""
        matrix = self.library.filled((self.case.k, self.case.n), values[which:])
        if transposed:
            copied = self.library.filled((self.case.n, self.case.k), values)
            copied[...] = matrix.T
            return copied.T
        return matrix

    def _over(self, layers: list[Any], layer: Any) -> Run:
        def run() -> Any:
            for index in range(self.batch):
                result = layer(*layers[index % len(layers)])
            return result

        return self.library.replayed(run)

    def _packed(self, which: int) -> Any:
        case = self.case
        if case.weights is None:
            return batchlas.pack(self._matrix(which, self._values.astype(case.dtype)))
        shape = (-(-case.k // GROUP_SIZE), case.n)
        scales = self.library.filled(shape, np.full(case.n, SCALE, case.dtype))
        integers = self._matrix(which, (self._values / SCALE).astype(np.int8))
        return batchlas.pack(integers, case.weights, scales, group_size=GROUP_SIZE)

    def ours(self) -> Run:
        layers = [[tuple(map(self._packed, range(self._sums)))] for _ in range(self.batch)]
        epilogue = _gated if self._sums == 2 else None
        plan = batchlas.plan(self.a, layers[0][0], self.c, epilogue=epilogue)
        self.bytes_moved = self.batch * plan.problem.bytes_moved
        return self._over(layers, lambda w: batchlas.flatmm(self.a, w, self.c, epilogue=epilogue))

    def theirs(self) -> list[Run]:
        """With the weights stored either way round."""
        library, values = self.library, self._values.astype(self.case.dtype)
        product = functools.partial(library.module.matmul, self.a)

        def layer(first: Any, *second: Any) -> Any:
            x = product(first, out=self.c)
            if second:
                x = library.silu(x)
                x *= product(*second)
            return x

        # Wider weights fill the same memory with fewer layers, which then come round again.
        ratio = 1 if self.case.weights is None else 4 if self.case.weights == dtypes.int4 else 2
        count = -(-self.batch // ratio)
        return [
            self._over(
                [[self._matrix(i, values, way) for i in range(self._sums)] for _ in range(count)],
                layer,
            )
            for way in (True, False)
        ]

    def sample(self) -> tuple[Self, float]:
        part, rows = copy.copy(self), -(-self.case.m // 8)
        part.batch, part.a, part.c = 1, self.a[:rows], None
        # Reading the weights takes as long for any number of rows.
        return part, self.batch

    def is_right(self, run: Run) -> bool:
        case, download = self.case, self.library.download
        if self.c is not None:
            self.c[...] = np.nan
        result = download(run()).astype(case.dtype)
        cols = slice(None, None, case.m * case.n * case.k // CHECKED_PRODUCTS | 1)
        values = self._values.astype(case.dtype)
        sums = [
            widened(download(self.a)) @ widened(download(self._matrix(i, values)[:, cols]))
            for i in range(self._sums)
        ]
        wanted = _gated(*sums) if self._sums == 2 else sums[0]
        return not np.isnan(result).any() and accuracy.is_close(result[:, cols], wanted, case.k)
