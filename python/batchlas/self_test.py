"""A numerical test of every mainloop and matrix instruction that a device has."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import accuracy, arrays, calls, dtypes, grouped, ops, selector, targets, weights
from .atoms import ATOMS, Atom
from .device import Device
from .dtypes import DType
from .policy import RegisterTilePolicy

PASSED, FAILED = "ok", "FAILED"
#: Each type meets the selector's policy for these (batch, M, N, K), on a few matrices.
_SHAPES = {"small": (10**6, 5, 7, 3), "large": (20, 328, 264, 520)}
_TYPES = "float32 float64 float16 bfloat16 complex64 int8 int32 bool"


class _Missing(Exception):
    """The array library or the device lacks a type."""


class _Tester:
    def __init__(self, like: Any, device: Device) -> None:
        self._like, self._library, self._device = like, arrays.library_of(like), device
        self._rng = np.random.default_rng(0)

    def _placed(self, values: np.ndarray) -> Any:
        if values.dtype == dtypes.float64 and not self._device.has_float64:
            raise _Missing
        try:
            return self._library.from_numpy(values, self._like)
        except TypeError:
            raise _Missing from None

    def _random(self, shape: tuple[int, ...], dtype: Any = "float32") -> tuple[np.ndarray, Any]:
        values = accuracy.random_values(self._rng, shape, np.dtype(dtype))
        return values, self._placed(values)

    def _equals(self, a: np.ndarray, b: np.ndarray, result: Any) -> bool:
        return not accuracy.wrong_elements(a, b, self._library.to_numpy(result))

    def _is_close(self, result: Any, wanted: np.ndarray, k: int) -> bool:
        return accuracy.is_close(self._library.to_numpy(result), wanted, k)

    def matmul(self, shape: tuple[int, ...], dtype: Any, **keywords: Any) -> bool:
        batch, m, n, k = shape
        if "policy" not in keywords:
            problem = targets.dense_problem(*shape, dtype)  # type: ignore[call-arg]
            keywords["policy"] = selector.choose(problem, self._device).policy
        batch = min(batch, 500 if m < 10 else 2)
        (a, x), (b, y) = self._random((batch, m, k), dtype), self._random((batch, k, n), dtype)
        return self._equals(a, b, calls.matmul(x, y, **keywords))

    def atom(self, atom: Atom) -> bool:
        """Every type holds these values, and their sums, exactly."""
        a, b = (self._rng.integers(0, 3, shape) for shape in ((37, 50), (50, 41)))
        rows, cols = 2 * atom.lane_rows, 2 * atom.lane_cols
        policy = RegisterTilePolicy(32, 32, max(atom.k, 16), rows, cols, atom=atom.name)
        x, y = (self._placed(values.astype(atom.input)) for values in (a, b))
        return self._is_close(calls.gemm(x, y, policy=policy, precision="tf32"), a @ b, 0)

    def gemm(self) -> bool:
        (a, x), (b, y), (c, z) = (self._random((3, 45, 45), "complex64") for _ in "abc")
        wanted = 2j * a.conj().mT @ b - c
        return self._is_close(calls.gemm(x, y, z, alpha=2j, beta=-1, trans_a="C"), wanted, 45)

    def epilogue(self) -> bool:
        (a, x), (b, y), (bias, z) = map(self._random, [(3, 50, 60), (60, 70), (70,)])
        result = calls.matmul(x, y, epilogue=lambda s, d: ops.gelu(s + d), args=(z,))
        return self._is_close(result, ops.gelu(a @ b + bias), 60)

    def flatmm(self, m: int, dtype: Any, packed: DType) -> bool:
        (a, x), b = (
            self._random((m, 384), dtype),
            accuracy.random_values(self._rng, (384, 75), packed),
        )
        wanted, scales = b.astype(float), None
        if not dtypes.is_inexact(packed):
            factors, scales = self._random((3, 75), dtype)
            b, wanted = b.astype(np.int8), wanted * factors.astype(float).repeat(128, 0)
        result = calls.flatmm(x, weights.pack(self._placed(b), packed, scales))
        return self._is_close(result, a.astype(float) @ wanted, 384)

    def gated_experts(self) -> bool:
        (a, x), (gate, y), (up, z) = map(self._random, [(30, 70), (2, 70, 50), (2, 70, 50)])
        pair = weights.pack(y), weights.pack(z)
        result = grouped.grouped_matmul(x, pair, group_sizes=[0, 30], epilogue=np.multiply)
        return self._is_close(result, a @ gate[1] * (a @ up[1]), 70)

    def lists(self) -> bool:
        sizes = [(5, 13, 23), (26, 5, 13), (70, 90, 40)]
        a, x = zip(*(self._random((m, k)) for m, _, k in sizes), strict=True)
        b, y = zip(*(self._random((k, n)) for _, n, k in sizes), strict=True)
        return all(map(self._equals, a, b, grouped.grouped_matmul(x, y)))


def _checks(device: Device) -> Iterator[tuple[str, Callable[[_Tester], bool]]]:
    def matmul(shape: tuple[int, ...], dtype: str, **keywords: Any) -> Callable[[_Tester], bool]:
        return functools.partial(_Tester.matmul, shape=shape, dtype=dtype, **keywords)

    for dtype in _TYPES.split():
        for size, shape in _SHAPES.items():
            yield f"matmul, {size} {dtype}", matmul(shape, dtype)
    yield "matmul, any shape", matmul((2, 33, 35, 37), "float32", policy=None)
    yield "matmul, by a vector", matmul((10**4, 100, 1, 300), "float32")
    yield "matmul, split-K", matmul((1, 20, 20, 5000), "float32", policy=None, k_batch=7)
    staged = RegisterTilePolicy(32, 32, 8, 4, stages=2)
    yield "matmul, staged through LDS", matmul((2, 45, 50, 55), "float32", policy=staged)
    for atom in ATOMS.values():
        if atom.native_on(device):
            yield atom.name, functools.partial(_Tester.atom, atom=atom)
    yield "gemm", _Tester.gemm
    yield "an epilogue", _Tester.epilogue
    for dtype, packed in (
        *((x, x) for x in ("float32", "float16", "bfloat16")),
        *(("float16", x) for x in ("int8", "int4")),
    ):
        for m in (3, 70):
            check = functools.partial(_Tester.flatmm, m=m, dtype=dtype, packed=np.dtype(packed))
            yield f"flatmm, {m} rows of {dtype} by {packed}", check
    yield "grouped_matmul, gated experts", _Tester.gated_experts
    yield "grouped_matmul, lists", _Tester.lists


def run(likes: Sequence[Any], device: Device) -> Iterator[tuple[str, str]]:
    """Each check's title and outcome. It runs beside the first of `likes` that has its types."""
    for title, check in _checks(device):
        outcome = "skipped: no such type here"
        for like in likes:
            try:
                outcome = PASSED if check(_Tester(like, device)) else f"{FAILED}: wrong result"
            except _Missing:
                continue
            except Exception as error:  # whatever went wrong belongs in the report
                outcome = f"{FAILED}: {type(error).__name__}: {error}"
            break
        yield title, outcome
