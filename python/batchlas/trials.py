"""Runs a planned call with other policies, on stand-ins for its arrays, to check and time them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import accuracy, timing
from .dispatch import Call
from .epilogue import Epilogue
from .layout import Layout
from .problem import WIDEST_ACCESS, Buffer, Operand
from .selector.choice import Choice

#: A prime, so that no two matrices hold the same values.
PATTERN_LENGTH = 100_003


class _StandIn:
    """Memory with an array's span and alignment. Its small integers add up exactly in any order."""

    def __init__(self, layout: Layout, seed: int) -> None:
        (low, high), dtype = layout.span, layout.dtype
        rng = np.random.default_rng(seed)
        real, imaginary = rng.integers(-2 * (dtype.kind not in "ub"), 3, (2, PATTERN_LENGTH))
        values = {"b": (real == 0) & (imaginary == 0), "c": real + 1j * imaginary}.get(
            dtype.kind, real
        )
        #: Of the first element, in bytes.
        self.offset = (layout.address + low) % WIDEST_ACCESS - low
        self.values = np.resize(values.astype(dtype), (self.offset + high) // dtype.itemsize + 1)

    def matrix(self, values: np.ndarray, x: Operand, index: Any, rows: int, cols: int) -> Any:
        start = self.offset // x.size + int(np.dot(index, x.batch))
        matrix = as_strided(values[start:], (rows, cols), (x.row * x.size, x.col * x.size))
        return matrix.conj() if x.conjugate else matrix


class Trials:
    """It reads only the call's packed weights and group sizes, and writes none of its arrays."""

    def __init__(self, call: Call, reference: Choice) -> None:
        self._planned, arrays, addresses, scalars, _ = call
        self._arrays, self._addresses, self._like = list(arrays), list(addresses), arrays[0]
        self._library, p = self._planned.library, self._planned.problem
        self._scalars = p.epilogue.packed(scalars)
        buffers = {x.buffer for x in p.tensors} - ({Buffer.B} if p.packing else set())
        self._stand_ins = {x: _StandIn(self._planned.layouts[x], seed=x) for x in buffers}
        for buffer in buffers:
            self._reset(buffer)
        self._expected = self._result(self.load(reference))
        if not (p.packing or p.ragged) and (p.epilogue, p.value) == (Epilogue(), p.c.dtype):
            self._check_expected(reference)

    def _reset(self, buffer: int) -> None:
        stand_in = self._stand_ins[buffer]
        values = stand_in.values.copy() if buffer == Buffer.OUT else stand_in.values
        self._arrays[buffer] = array = self._library.from_numpy(values.view(np.uint8), self._like)
        self._addresses[buffer] = self._library.inspect(array)[0] + stand_in.offset

    def load(self, choice: Choice) -> Callable[[], None]:
        """Compiles the kernels, and returns what launches them."""
        run = self._planned.runner(choice)
        return lambda: run(self._addresses, self._scalars, tuple(self._arrays))

    def _result(self, launch: Callable[[], None]) -> np.ndarray:
        """All of the output's memory, with its gaps."""
        self._reset(Buffer.OUT)
        launch()
        dtype = self._planned.result.dtype
        return self._library.to_numpy(self._arrays[Buffer.OUT]).copy().view(dtype)

    def _check_expected(self, reference: Choice) -> None:
        """Compares some rows of the first and last matrices with NumPy's."""
        p, (a, b, c) = self._planned.problem, map(self._stand_ins.__getitem__, range(3))
        rows = slice(None, None, p.m * p.n * p.k // 10**6 + 1)
        for index in ([0] * len(p.batch), [extent - 1 for extent in p.batch]):
            if accuracy.wrong_elements(
                a.matrix(a.values, p.a, index, p.m, p.k)[rows],
                b.matrix(b.values, p.b, index, p.k, p.n),
                c.matrix(self._expected, p.c, index, p.m, p.n)[rows],
            ):
                raise RuntimeError(
                    f"the selector's own choice, {reference.policy}, gave a wrong "
                    "result. Please report this with the output of `batchlas check`"
                )

    def is_right(self, launch: Callable[[], None]) -> bool:
        # An epilogue's functions may round otherwise in vectors, and packed weights are real ones.
        got, wanted = self._result(launch), self._expected
        differs = got != wanted
        if self._planned.problem.packing is None:
            got, wanted = got[differs], wanted[differs]
        return not differs.any() or accuracy.is_close(got, wanted, self._planned.problem.k)

    def seconds(self, launch: Callable[[], None]) -> float:
        return timing.best_seconds(launch, lambda: self._library.wait(self._like))
