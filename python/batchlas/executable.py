"""A planned call on arrays of one shape, layout and place: what runs on every warm call."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from . import atom_check, dtypes, program, selector, tuning
from .arrays import Library
from .backends import Queue, Runner, launcher
from .device import Device
from .launch import Launch
from .layout import Layout
from .policy import checked_policy
from .problem import Buffer, Problem
from .program import Program
from .selector.choice import Choice
from .semantics import Options


class Request(NamedTuple):
    """All of a call's keywords."""

    options: Options
    k_batch: Any
    precision: Any
    policy: Any

    def checked(self) -> Self:
        """Refuses bad values of the last three."""
        precision = self.precision
        if precision is not None and not (
            isinstance(precision, str) and precision.lower() == "tf32"
        ):
            raise ValueError(f"precision must be None or 'tf32', not {precision!r}")
        if self.policy is not None:
            checked_policy(self.policy)
        return self._replace(k_batch=program.checked_k_batch(self.k_batch))


def planned_problem(
    layouts: Sequence[Any], request: Request, device: Device
) -> tuple[Problem, Layout]:
    """The problem and the result's layout, from the arrays' layouts in the order of `Buffer`."""
    product = request.options.product(*layouts)
    p = replace(product.problem, allow_tf32=request.precision is not None)
    used = map(dtypes.real_part, (p.value, *(x.dtype for x in p.tensors)))
    if not device.has_float64 and (p.epilogue.uses_float64 or dtypes.float64 in used):
        raise TypeError(f"this product needs float64, which {device.name} lacks")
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
        self.library, self._queue = library, library.queue(arrays)
        self.device = self._queue.device

        a_layout, b_layout, *further = inputs.values()
        layouts = (a_layout, b_layout, out_layout, *further)
        self.request = request = request.checked()
        p, self.result = planned_problem(layouts, request, self.device)
        #: In the order of `Buffer`.
        self.layouts = (a_layout, b_layout, self.result, *further)
        self.problem, k_batch = p, request.k_batch
        tuned = tuning.recall(p, self.device, k_batch) if request.policy is None else None
        self.choice = tuned or selector.choose(p, self.device, request.policy, k_batch)

        self._allocate = library.allocator(arrays, self.result) if out is None else None
        # An array of no size says where to allocate, so a plan keeps no memory alive.
        self._like = library.allocator(arrays, Layout.fresh((0,), dtypes.uint8))()[0]
        # The output overlaps an input if the distance between their addresses is in its range.
        # An epilogue may read the output itself, since each element is read before it is written.
        out_low, out_high = self.result.span
        self._overlaps = [
            (buffer, x.span[0] - out_high, x.span[1] - out_low)
            for buffer, x in inputs.items()
            if buffer < Buffer.EXTRA or x != out_layout
        ]

    def _build(self, choice: Choice, overlapping: bool = False) -> Program:
        policy, k_batch = choice.policy, choice.k_batch
        return program.build(self.problem, policy, k_batch, self.device, overlapping=overlapping)

    @cached_property
    def program(self) -> Program:
        """Built on demand, so that an output too large for memory is refused first."""
        return self._build(self.choice)

    @cached_property
    def is_possible(self) -> bool:
        """Whether the policy can multiply these arrays."""
        try:
            return self.program is not None
        except ValueError:
            return False

    def runner(self, choice: Choice, overlapping: bool = False) -> Runner:
        """Loads every kernel first, so that a failure comes before anything is written."""
        planned = choice is self.choice and not overlapping
        steps = self.program if planned else self._build(choice, overlapping)
        check_atoms(steps.launches, self.library, self._like, self._queue)
        launches = [launcher(self._queue, launch) for launch in steps.launches]
        scratch = [
            size and self.library.allocator([self._like], Layout.fresh((size,), dtypes.uint8))
            for size in (steps.plain_weights_bytes, steps.workspace_bytes, steps.spare_out_bytes)
        ]
        if len(launches) == 1 and not any(scratch):
            return launches[0]

        def run(addresses: Sequence[int], scalars: bytes, arrays: Sequence[Any]) -> None:
            for allocate in scratch:
                array, address = allocate() if allocate else (None, 0)
                arrays, addresses = (*arrays, array), (*addresses, address)
            for launch in launches:
                launch(addresses, scalars, arrays)

        return run

    @cached_property
    def _run(self) -> Runner:
        return self.runner(self.choice)

    @cached_property
    def _run_overlapping(self) -> Runner:
        return self.runner(self.choice, overlapping=True)

    def run(
        self, arrays: list[Any], addresses: list[int], scalars: Sequence[Any], borrowed: bool
    ) -> Any:
        """Runs on arrays like those it was planned for. Both lists are in the order of `Buffer`."""
        packed = self.problem.epilogue.packed(scalars) if scalars else b""
        given, overlapping = self._allocate is None, False
        if self._allocate is not None:
            arrays[2], addresses[2] = self._allocate()
        else:
            for buffer, low, high in self._overlaps:
                overlapping = overlapping or low < addresses[2] - addresses[buffer] < high
        (self._run_overlapping if overlapping else self._run)(addresses, packed, arrays)
        if borrowed:  # its owner does not know our stream, and may reuse the memory at any time
            self.library.wait(self._like)
        return self.library.finish(arrays[2], given)
