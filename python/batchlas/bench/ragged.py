"""Ragged batches: rows that are grouped by expert, and lists of matrices."""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

import batchlas

from .. import accuracy, dtypes
from .cases import Case
from .libraries import Library, Run
from .workload import CHECKED_PRODUCTS, Workload, pattern

#: Each size in a list is one of these 26ths of the case's.
SHARES = np.array([5, 13, 23, 26])
MAX_PRODUCTS, MAX_EXPERTS = 20_000, 256


def _flops(case: Case, products: Any) -> int:
    return 2 * int(products) * dtypes.parts(case.dtype) ** 2


def _has_product(library: Library, case: Case, a: Any, b: Any, c: Any) -> bool:
    cols = slice(None, None, len(a) * case.n * case.k // CHECKED_PRODUCTS | 1)
    a, b, c = map(library.download, (a, b[:, cols], c[:, cols]))
    return not accuracy.wrong_elements(a, b, c.astype(case.dtype))


class Experts(Workload):
    def __init__(self, case: Case, library: Library, total_bytes: int) -> None:
        super().__init__(case, library, total_bytes)
        m, n, k = case.m, case.n, case.k
        item_bytes = (m * k + k * n + m * n) * case.dtype.itemsize
        self.batch = count = min(case.count(total_bytes, item_bytes), MAX_EXPERTS)
        self.sizes = np.random.default_rng(0).multinomial(count * m, [1 / count] * count)
        self.a, self.b, self.c = (
            library.filled(shape, pattern(case.dtype, i % 2))
            for i, shape in enumerate([(count * m, k), (count, k, n), (count * m, n)])
        )
        self.flops, self.bytes_moved = _flops(case, count * m * n * k), count * item_bytes

    def _groups(self) -> list[slice]:
        return list(
            itertools.starmap(slice, itertools.pairwise([0, *self.sizes.cumsum().tolist()]))
        )

    @functools.cached_property
    def _transposed(self) -> Any:
        """The same weights with K innermost, as a linear layer holds them."""
        copied = self.library.filled(
            (len(self.b), self.case.n, self.case.k), pattern(self.case.dtype, 0)
        )
        copied[...] = self.b.swapaxes(1, 2)
        return copied.swapaxes(1, 2)

    def ours(self) -> Run:
        b = batchlas.pack(self.b) if self.case.call == "packed-experts" else self.b
        out, sizes = self.c if self.case.out else None, self.library.upload(self.sizes)
        return functools.partial(batchlas.grouped_matmul, self.a, b, out, group_sizes=sizes)

    def theirs(self) -> list[Run]:
        module, groups = self.library.module, self._groups()

        def loop(b: Any) -> Any:
            c = self.c if self.case.out else module.empty_like(self.c)
            for rows, matrix in zip(groups, b, strict=False):
                module.matmul(self.a[rows], matrix, out=c[rows])
            return c

        forms = [loop]
        if getattr(self.a, "is_cuda", False) and self.case.dtype == dtypes.bfloat16:
            ends = self.library.upload(self.sizes.cumsum().astype(np.int32))
            forms.append(lambda b: module._grouped_mm(self.a, b, offs=ends))
        return [functools.partial(form, b) for form in forms for b in (self.b, self._transposed)]

    def sample(self) -> tuple[Self, float]:
        part = copy.copy(self)
        part.sizes = self.sizes[: -(-self.batch // 30)]
        part.b = self.b[: len(part.sizes)]
        return part, self.batch / len(part.sizes)

    def is_right(self, run: Run) -> bool:
        self.c[...] = np.nan
        c, groups = run(), self._groups()
        return not bool(self.library.module.isnan(c).any()) and all(
            _has_product(self.library, self.case, self.a[groups[i]], self.b[i], c[groups[i]])
            for i in {0, self.batch // 2, self.batch - 1}
        )


class Lists(Workload):
    """Unplanned, the peer is a loop. Planned, it is one batch that has been padded beforehand."""

    def __init__(self, case: Case, library: Library, total_bytes: int) -> None:
        super().__init__(case, library, total_bytes)
        most = np.array([[case.m], [case.n], [case.k]])
        item_bytes = (case.m * case.k + case.k * case.n + case.m * case.n) * case.dtype.itemsize
        self.batch = min(case.count(total_bytes, item_bytes * 0.4), MAX_PRODUCTS)
        shares = np.random.default_rng(0).choice(SHARES, (3, self.batch))
        self.sizes = m, n, k = -(-most * shares // SHARES.max())
        self.a, self.b, self.c = (self._list(which, library.filled) for which in range(3))
        self.flops = _flops(case, (m * n * k).sum())
        self.bytes_moved = int((m * k + k * n + m * n).sum()) * case.dtype.itemsize

    def _list(self, which: int, filled: Callable[..., Any]) -> list[Any]:
        """A's, B's or C's matrices."""
        m, n, k = self.sizes
        rows, cols = ((m, k), (k, n), (m, n))[which]
        ends = (rows * cols).cumsum().tolist()
        whole = filled((ends[-1],), pattern(self.case.dtype, which % 2))
        shapes = zip(ends, rows.tolist(), cols.tolist(), strict=True)
        return [whole[end - m * n : end].reshape(m, n) for end, m, n in shapes]

    def ours(self) -> Run:
        arrays = self.a, self.b, self.c if self.case.out else None
        if self.case.call == "planned-lists":
            return batchlas.plan(*arrays)  # type: ignore[return-value]
        return functools.partial(batchlas.grouped_matmul, *arrays)

    def _padded(self, which: int, rows: int, cols: int) -> Any:
        whole = np.zeros((len(self.a), rows, cols), self.case.dtype)
        for target, x in zip(
            whole, self._list(which, lambda shape, values: np.resize(values, shape)), strict=False
        ):
            target[: len(x), : x.shape[1]] = x
        return self.library.upload(whole)

    def theirs(self) -> list[Run]:
        matmul, case = self.library.module.matmul, self.case
        if case.call == "planned-lists":
            a, b = self._padded(0, case.m, case.k), self._padded(1, case.k, case.n)
            out = self._padded(2, case.m, case.n) if case.out else None
            return [functools.partial(matmul, a, b, out=out)]
        each = list(zip(self.a, self.b, self.c if case.out else [None] * len(self.a), strict=True))
        return [lambda: [matmul(a, b, out=c) for a, b, c in each]]

    def sample(self) -> tuple[Self, float]:
        part, count = copy.copy(self), -(-self.batch // 30)
        part.a, part.b, part.c = self.a[:count], self.b[:count], self.c[:count]
        return part, self.batch / count

    def is_right(self, run: Run) -> bool:
        checked = {*range(0, self.batch, -(-self.batch // 20)), self.batch - 1}
        for i in checked:
            self.c[i][...] = np.nan
        results, (m, n, _) = run(), self.sizes.tolist()
        return all(
            _has_product(self.library, self.case, self.a[i], self.b[i], results[i][: m[i], : n[i]])
            for i in checked
        )
