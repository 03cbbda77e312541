"""A planned product of lists of matrices: its arrays, and the launches over their tiles."""

from collections.abc import Sequence
from typing import Any

from . import arrays, dtypes, lists, tasks
from ._arrays import have_same_items
from .backends import Runner, launcher
from .executable import Request, check_atoms
from .layout import Layout
from .problem import Buffer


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
        self._borrowed = any(arrays.is_foreign(x[0]) for x in given_arrays)
        library, (like,) = arrays.adopt({"a[0]": a[0]})
        self._library, self._like = library, like
        a, b, *each = (
            arrays.adopt_each(like, x, name)
            for x, name in zip(given_arrays, ("a", "b", *["args"] * len(tensors)), strict=True)
        )
        out = arrays.adopt_each(like, out, "out", written=True) if out else None
        self.arrays: list[Any] = [a, b, out, *each]
        self._written = out or []
        self._returned: list[Any] = []
        self._queue = library.queue([like])
        self.device, self.is_pinned = self._queue.device, library.FIXED_IN_PLACE

        operands = lists.Operands(library, like, self.arrays)
        self.products, stand_ins, c = operands.products, operands.stand_ins, operands.c
        self._stacks = None
        if c is None:
            _, result = tasks.typed(stand_ins, request, self.device)
            self._stacks = lists.Stacks(self.products, result.dtype)
            self._allocate = library.allocator([like], self._stacks.whole)
            c = self._stacks.outputs
        surveyed = [operands.a, operands.b, c, *operands.d]
        kernels, self._steps, self.workspace_bytes = tasks.schedule(
            self.products, surveyed, stand_ins, request, self.device
        )
        self.problem, self.choice = kernels.problem, kernels.choice
        self.launches = [launch for launch, _ in self._steps if launch.groups]
        self._loaded: list[tuple[Runner, Any, int]] = []

    def _load(self) -> list[tuple[Runner, Any, int]]:
        """Each launch, and its table on the device."""
        check_atoms(self.launches, self._library, self._like, self._queue)
        loaded = []
        for launch, words in self._steps:
            if launch.groups:
                table = self._library.from_numpy(words, self._like)
                loaded.append(
                    (launcher(self._queue, launch), table, self._library.inspect(table)[0])
                )
        return loaded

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
        self._loaded = self._loaded or self._load()
        # The tables hold whole addresses, except in new memory.
        whole, addresses = None, [0] * len(self.arrays)
        if self._stacks:
            whole, addresses[Buffer.OUT] = self._allocate()
        workspace, at_workspace = None, 0
        if self.workspace_bytes:
            sums = Layout((self.workspace_bytes,), (1,), dtypes.uint8)
            workspace, at_workspace = self._library.allocator([self._like], sums)()
        for run, table, at_table in self._loaded:
            held = (self.arrays, table, whole, workspace)
            run([*addresses, at_table, at_workspace, 0], packed, held)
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
