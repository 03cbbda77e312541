"""A planned call on arrays of one shape, layout and place: what runs on every warm call."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from . import atom_check, dtypes, program, selector
from .arrays import Library
from .backends import Queue, Runner, launcher
from .device import Device
from .launch import Launch
from .layout import Layout
from .policy import Policy
from .problem import Buffer, Problem
from .semantics import Options


class Request(NamedTuple):
    """All of a call's keywords."""

    options: Options
    k_batch: Any
    precision: Any
    policy: Any


def _checked_k_batch(k_batch: Any) -> int | None:
    if k_batch is None:
        return None
    if not hasattr(k_batch, "__index__"):
        raise TypeError(f"k_batch must be an integer or None, not {k_batch!r}")
    if not 1 <= k_batch <= program.MAX_K_BATCH:
        raise ValueError(f"k_batch must be from 1 to {program.MAX_K_BATCH}, not {k_batch}")
    return operator.index(k_batch)


def _allows_tf32(precision: Any) -> bool:
    if precision is not None and not (isinstance(precision, str) and precision.lower() == "tf32"):
        raise ValueError(f"precision must be None or 'tf32', not {precision!r}")
    return precision is not None


def planned_problem(
    layouts: Sequence[Any], request: Request, device: Device
) -> tuple[Problem, Layout]:
    """The problem and the result's layout, from the arrays' layouts in the order of `Buffer`."""
    product = request.options.product(*layouts)
    p = replace(product.problem, allow_tf32=_allows_tf32(request.precision))
    used = map(dtypes.real_part, (p.value, *(x.dtype for x in p.tensors)))
    if not device.has_float64 and (p.epilogue.uses_float64 or dtypes.float64 in used):
        raise TypeError(f"this product needs float64, which {device.name} lacks")
    if not isinstance(request.policy, Policy | None):
        raise TypeError(f"policy must be one of batchlas's policies, not {request.policy!r}")
    return p, product.result


def check_atoms(launches: Sequence[Launch], library: Library, like: Any, queue: Queue) -> None:
    for name in {launch.kernel.atom for launch in launches}:
        if name and atom_check.is_untried(name, queue.device):
            atom_check.check(name, library, like, queue)


class Executable:
    def __init__(
        self, library: Library, a: Any, b: Any, out: Any, extras: Sequence[Any], request: Request
    ) -> None:
        arrays = (a, b, *extras) if out is None else (a, b, out, *extras)
        inputs = {Buffer.A: library.layout(a, "a"), Buffer.B: library.layout(b, "b")} | {
            buffer: library.layout(x, "an epilogue's array")
            for buffer, x in enumerate(extras, Buffer.EXTRA)
        }
        out_layout = None if out is None else library.layout(out, "the output")
        self._library, self._queue = library, library.queue(arrays)
        self.device = self._queue.device

        a_layout, b_layout, *further = inputs.values()
        layouts = (a_layout, b_layout, out_layout, *further)
        self.problem, self.result = planned_problem(layouts, request, self.device)
        k_batch = _checked_k_batch(request.k_batch)
        self.choice = selector.choose(self.problem, self.device, request.policy, k_batch)
        self.program = self._build(overlapping=False)

        self._allocate = library.allocator(arrays, self.result) if out is None else None
        # Allocators remember only where arrays are, so a plan keeps no array alive.
        self._scratch = {
            size: library.allocator(arrays, Layout.fresh((size,), dtypes.uint8))
            for size in (
                0,
                self.program.workspace_bytes,
                self.problem.outputs * self.problem.c.size,
            )
        }
        # The output overlaps an input if the distance between their addresses is in its range.
        # An epilogue may read the output itself, since each element is read before it is written.
        out_low, out_high = self.result.span
        self._overlaps = [
            (buffer, x.span[0] - out_high, x.span[1] - out_low)
            for buffer, x in inputs.items()
            if buffer < Buffer.EXTRA or x != out_layout
        ]

    def _build(self, overlapping: bool) -> program.Program:
        policy, k_batch = self.choice.policy, self.choice.k_batch
        return program.build(self.problem, policy, k_batch, self.device, overlapping=overlapping)

    def _runner(self, steps: program.Program) -> Runner:
        """Loads every kernel first, so that a failure comes before anything is written."""
        check_atoms(steps.launches, self._library, self._scratch[0]()[0], self._queue)
        launches = [launcher(self._queue, launch) for launch in steps.launches]
        sizes = (steps.workspace_bytes, steps.spare_out_bytes)
        if len(launches) == 1 and not any(sizes):
            return launches[0]

        def run(addresses: Sequence[int], scalars: bytes, arrays: Sequence[Any]) -> None:
            for size in sizes:
                array, address = self._scratch[size]() if size else (None, 0)
                arrays, addresses = (*arrays, array), (*addresses, address)
            for launch in launches:
                launch(addresses, scalars, arrays)

        return run

    @cached_property
    def _run(self) -> Runner:
        return self._runner(self.program)

    @cached_property
    def _run_overlapping(self) -> Runner:
        return self._runner(self._build(overlapping=True))

    def run(self, arrays: list[Any], addresses: list[int], scalars: Sequence[Any]) -> Any:
        """Runs on arrays like those it was planned for. Both lists are in the order of `Buffer`."""
        packed = self.problem.epilogue.packed(scalars) if scalars else b""
        given = self._allocate is None
        if self._allocate is not None:
            arrays[2], addresses[2] = self._allocate()
        else:
            for buffer, low, high in self._overlaps:
                if low < addresses[2] - addresses[buffer] < high:
                    self._run_overlapping(addresses, packed, arrays)
                    return self._library.finish(arrays[2], given)
        self._run(addresses, packed, arrays)
        return self._library.finish(arrays[2], given)
