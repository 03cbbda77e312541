"""A planned product of lists of matrices: one launch over a table of their tiles."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import arrays, lists, selector
from ._arrays import have_same_items
from .arithmetic import next_power_of_two
from .arrays import dlpack
from .backends import Runner, launcher
from .device import Device
from .executable import Request, check_atoms, planned_problem
from .launch import Launch
from .layout import Layout
from .lists import ADDRESS, COLS, ROWS, Matrices
from .mainloops import cpu, ragged
from .policy import Policy
from .problem import WIDEST_ACCESS, Buffer, Problem, Ragged
from .selector.choice import Choice

#: In multiply-adds: the cost of storing an output, and of starting a task.
OUTPUT_WORK, TASK_WORK = 8.0, 1600


@functools.lru_cache(256)
def _lowered(p: Problem, device: Device, policy: Policy | None) -> tuple[Choice, Launch]:
    choice = selector.choose(p, device, policy)
    return choice, ragged.lower_tile(p, choice.policy, device)


def _work(m: np.ndarray, n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return np.asarray(m * n * (k + OUTPUT_WORK) + TASK_WORK)


def _check_shapes(sizes: np.ndarray, b: Matrices, out: Matrices | None) -> None:
    m, n, k = sizes
    if (wrong := k != b.table[ROWS]).any():
        i = wrong.argmax()
        raise ValueError(
            f"mismatch in the summed dimension of product {i} ({k[i]} and {b.table[ROWS, i]})"
        )
    if out is None:
        return
    if (wrong := (out.table[ROWS] != m) | (out.table[COLS] != n)).any():
        i = wrong.argmax()
        raise ValueError(f"out[{i}] must have shape ({m[i]}, {n[i]})")
    starts = np.sort(out.table[ADDRESS].compress(m * n > 0))
    if (starts[1:] == starts[:-1]).any():
        raise ValueError("two arrays of out share memory")


def _stand_in(x: Matrices, address: int = WIDEST_ACCESS) -> Layout:
    """One small matrix of the same type, from which a call's types and epilogue follow."""
    return replace(x.layout, shape=(2, 2), strides=(2, 1), address=address, writable=True)


def _typical(p: Problem, tensors: Sequence[Matrices], sizes: np.ndarray) -> Problem:
    """With the sizes at which the work is done, rounded so that like lists share a kernel."""
    work = _work(*sizes)
    m, n, k = (next_power_of_two(max(int((x * work).sum() / work.sum()), 2)) for x in sizes)
    a, b, c, *d = map(Matrices.as_operand, tensors, p.tensors)
    table = Ragged(Buffer.EXTRA + len(d), next_power_of_two(len(work)))
    unshared = replace(b, batch=(WIDEST_ACCESS,))
    return replace(p, m=m, n=n, k=k, batch=(1,), a=a, b=unshared, c=c, d=tuple(d), ragged=table)


class ListProduct:
    """It holds on to its arrays. `tensors` are the epilogue's: each one array, or a list."""

    def __init__(
        self,
        a: Sequence[Any],
        b: Sequence[Any],
        out: Sequence[Any] | None,
        tensors: Sequence[Any],
        request: Request,
    ) -> None:
        for name, x in (("b", b), ("out", out), *(("an epilogue's list", x) for x in tensors)):
            if isinstance(x, list | tuple) and len(x) != len(a):
                raise ValueError(f"a has {len(a)} matrices, but {name} has {len(x)}")
        given_arrays = [a, b, *(x if isinstance(x, list | tuple) else [x] for x in tensors)]
        self._borrowed = any(dlpack.is_foreign(x[0]) for x in given_arrays)
        library, (like,) = arrays.adopt({"a[0]": a[0]})
        self._library, self._like = library, like
        adopted = functools.partial(arrays.adopt_each, like)
        a, b, *each = map(adopted, given_arrays, ("a", "b", *["args"] * len(tensors)))
        out = adopted(out, "out", written=True) if out else None
        self.arrays: list[Any] = [a, b, out, *each]
        self._written = out or []
        self._returned: list[Any] = []
        self._queue = library.queue([like])
        self.device, self.is_pinned = self._queue.device, library.FIXED_IN_PLACE

        left, right = lists.survey(library, a, like, "a"), lists.survey(library, b, like, "b")
        given = lists.survey(library, out, like, "out") if out else None
        self.sizes = m, n, _ = np.stack([left.table[ROWS], right.table[COLS], left.table[COLS]])
        _check_shapes(self.sizes, right, given)
        further = [
            lists.survey(library, x, like, "args").broadcast_to(m, n)
            for x in self.arrays[Buffer.EXTRA :]
        ]

        # An epilogue may read the outputs themselves. Any other overlap needs spare outputs.
        layouts: list[Any] = [_stand_in(left), _stand_in(right), None, *map(_stand_in, further)]
        c = None
        if given is not None:
            same = list(map(given.is_same_as, further))
            others = [left, right, *(x for x, y in zip(further, same, strict=True) if not y)]
            layouts[Buffer.OUT] = Layout.fresh((2, 2), given.layout.dtype)
            if not any(map(given.overlaps, others)):
                c, layouts[Buffer.OUT] = given, _stand_in(given, 0)
                layouts[Buffer.EXTRA :] = (
                    _stand_in(x, 0) if y else _stand_in(x)
                    for x, y in zip(further, same, strict=True)
                )
        p, result = planned_problem(layouts, request, self.device)
        self._stacks = None
        if c is None:
            self._stacks = lists.Stacks(m, n, result)
            self._allocate = library.allocator([like], self._stacks.whole)
            c = self._stacks.matrices
        self.problem = _typical(p, [left, right, c, *further], self.sizes)
        self.choice, launch = _lowered(self.problem, self.device, request.policy)
        self._table, self.launch = self._schedule([left, right, c, *further], launch)

    def _schedule(self, tensors: Sequence[Matrices], launch: Launch) -> tuple[np.ndarray, Launch]:
        """A GPU's group takes one task, and a CPU's takes a run of them."""
        tile_m, tile_n = ragged.largest_tile(self.choice.policy, self.device)
        if launch.kernel.threads > 1:
            table = lists.tasks(tensors, tile_m, tile_n)
            return table.ravel(), ragged.with_grid(launch, len(table))
        work = float(_work(*self.sizes).sum())
        # No tile may be more than a thread's share.
        while tile_m > 64 and 2 * self.device.units * tile_m * tile_n * self.problem.k > work:
            tile_m, tile_n = tile_m // 2, max(tile_n // 2, min(tile_n, 256))
        table = lists.tasks(tensors, tile_m, tile_n)
        done = np.cumsum(_work(*table.T[:3]))
        groups = cpu.groups_for(int(work) // 8, self.device)
        cuts = np.searchsorted(done, np.arange(1, groups) * done[-1:].sum() / groups)
        starts = np.unique(np.concatenate([[0, len(table)], cuts]))
        runs = len(starts) - 1
        return np.concatenate([starts, table.ravel()]), ragged.with_grid(launch, runs, count=runs)

    @functools.cached_property
    def _loaded(self) -> tuple[Runner, Any, int]:
        check_atoms([self.launch], self._library, self._like, self._queue)
        table = self._library.from_numpy(self._table, self._like)
        return launcher(self._queue, self.launch), table, self._library.inspect(table)[0]

    def pin(self) -> None:
        """Keeps the arrays' memory alive, even if they are later pointed elsewhere."""
        self._views = [x[...] for each in self.arrays for x in each or ()]
        self._written = self._library.owners(self._written)
        self.is_pinned = True

    def is_for(self, *given: Any) -> bool:
        """Whether these are the arrays that it holds: A, B, the outputs and the epilogue's."""
        return len(given) == len(self.arrays) and all(map(self._is_held, given, self.arrays))

    def _is_held(self, new: Any, held: list[Any] | None) -> bool:
        if new is held or new is None or held is None:
            return new is held
        new = new if isinstance(new, list | tuple) else [new]
        return self._library.FIXED_IN_PLACE and have_same_items(new, held)

    def run(self, scalars: Sequence[Any]) -> list[Any]:
        out, packed = self.arrays[Buffer.OUT], self.problem.epilogue.packed(scalars)
        # The table holds whole addresses, except for new results.
        whole, addresses = None, [0] * len(self.arrays)
        if self._stacks:
            whole, addresses[Buffer.OUT] = self._allocate()
        if self.launch.groups:
            run, table, at_table = self._loaded
            run([*addresses, at_table], packed, (self.arrays, table, whole))
        if self._borrowed:
            self._library.wait(self._like)
        if self._stacks:
            results = self._stacks.cut(self._library, whole)
            if out is None:
                return results
            for target, result in zip(out, results, strict=True):
                target[...] = result
        self._library.written(self._written)
        # On a GPU, a new list would take longer than the products.
        if not have_same_items(self._returned, out):
            self._returned = list(out)
        return self._returned
