"""Batches of equal matrices: `matmul`, `gemm` with beta, and a fused bias and gelu."""

import copy
import functools
import math
from typing import Any, Self

import batchlas

from .. import accuracy, dtypes, ops
from .cases import Case
from .libraries import Library, Run
from .workload import CHECKED_PRODUCTS, Workload, pattern, widened

BETA = 0.5


def _bias_gelu(x: Any, bias: Any) -> Any:
    return ops.gelu(x + bias)


class Batch(Workload):
    def __init__(self, case: Case, library: Library, total_bytes: int) -> None:
        super().__init__(case, library, total_bytes)
        a, b, c, self.bias = (
            library.filled(shape, pattern(case.dtype, i % 2))
            for i, shape in enumerate((*case.storage(total_bytes), (case.n,)))
        )
        try:
            self.arrays = (*case.views(library.module, a, b), c)
        except ValueError as error:  # PyTorch has no negative strides
            raise TypeError(error) from None
        p = batchlas.plan(*self.arrays).problem
        self.batch, self.flops = p.items, p.flops
        self.bytes_moved = p.bytes_moved + (case.call == "gemm") * p.outputs * p.c.size

    def ours(self) -> Run:
        a, b, c = self.arrays
        if self.case.call == "gemm":
            return functools.partial(batchlas.gemm, a, b, c, beta=BETA)
        fused: Any = (
            {"epilogue": _bias_gelu, "args": (self.bias,)} if self.case.call == "gelu" else {}
        )
        return functools.partial(batchlas.matmul, a, b, c if self.case.out else None, **fused)

    def theirs(self) -> list[Run]:
        library, (a, b, c) = self.library, self.arrays
        if (library.name, self.case.layout) == ("dpnp", "equal-rows"):
            raise TypeError("dpnp 0.20 reads past the end of broadcast rows, and may crash")
        product = functools.partial(library.module.matmul, a, b, out=c if self.case.out else None)

        def unfused() -> Any:
            x = product()
            x += self.bias
            return library.gelu(x)

        if self.case.call == "gemm":
            return [functools.partial(library.gemm, a, b, c, BETA)]
        return [unfused if self.case.call == "gelu" else product]

    def _part(self, c: Any, items: slice, rows: slice) -> tuple[Any, Any, Any]:
        """A range of the first batch axis and of the rows."""
        a, b, c = (
            x[items] if x.ndim == c.ndim and len(x) > 1 else x for x in (*self.arrays[:2], c)
        )
        return a[..., rows, :], b, c[..., rows, :]

    def sample(self) -> tuple[Self, float]:
        c, part = self.arrays[2], copy.copy(self)
        rows = c.shape[-2] if len(c) >= 30 else -(-c.shape[-2] * len(c) // 30)
        part.arrays = self._part(c, slice(-(-len(c) // 30)), slice(rows))
        return part, math.prod(c.shape) / math.prod(part.arrays[2].shape)

    def is_right(self, run: Run) -> bool:
        """Runs into a poisoned output, and compares its start, middle and end with NumPy's."""
        library, case = self.library, self.case
        inexact = dtypes.is_inexact(case.dtype)
        self.arrays[2][...] = math.nan if inexact and case.call != "gemm" else 1
        c = run()
        library.wait()
        if inexact and bool(library.module.isnan(c).any()):
            return False
        count = max(CHECKED_PRODUCTS // (math.prod(c.shape[1:]) * max(case.k, 50)), 1)
        rows = slice(None, None, math.prod(c.shape[1:]) * case.k // CHECKED_PRODUCTS | 1)
        parts = (
            self._part(c, slice(first, first + count), rows)
            for first in {0, len(c) // 2, max(len(c) - count, 0)}
        )
        return all(self._matches(*map(library.download, part)) for part in parts)

    def _matches(self, a: Any, b: Any, c: Any) -> bool:
        if self.case.call == "matmul":
            return not accuracy.wrong_elements(a, b, c.astype(self.case.dtype))
        sums, bias = widened(a) @ widened(b), widened(self.library.download(self.bias))
        wanted = sums + BETA if self.case.call == "gemm" else _bias_gelu(sums, bias)
        return accuracy.is_close(c.astype(self.case.dtype), wanted, self.case.k)
