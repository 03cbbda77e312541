"""A planned call on arrays of one shape, layout and place: what runs on every warm call."""

import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, program, selector
from .arrays import Library
from .device import Device
from .launch import Launch
from .layout import Layout
from .policy import Policy
from .problem import Problem
from .semantics import GemmOptions, MatmulOptions


class Request(NamedTuple):
    """All of a call's keywords."""

    options: MatmulOptions | GemmOptions
    k_batch: Any
    precision: Any
    policy: Any


#: Launches a program, given the addresses of A, B and the output, the scalars, and the arrays.
Runner = Callable[[tuple[int, ...], bytes, tuple[Any, ...]], None]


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


def _check_types(p: Problem, device: Device) -> None:
    used = (p.value, *(x.dtype for x in p.tensors), *p.epilogue.scalars)
    if not device.has_float64 and dtypes.float64 in map(dtypes.real_part, used):
        raise TypeError(f"this product needs float64, which {device.name} lacks")


class Executable:
    def __init__(self, library: Library, a: Any, b: Any, out: Any, request: Request) -> None:
        arrays = (a, b) if out is None else (a, b, out)
        a_layout, b_layout = library.layout(a, "a"), library.layout(b, "b")
        out_layout = None if out is None else library.layout(out, "the output")
        self._library, self._queue = library, library.queue(arrays)
        self.device = self._queue.device

        product = request.options.product(a_layout, b_layout, out_layout)
        self.result = product.result
        self.problem = replace(product.problem, allow_tf32=_allows_tf32(request.precision))
        _check_types(self.problem, self.device)
        if not isinstance(request.policy, Policy | None):
            raise TypeError(f"policy must be one of batchlas's policies, not {request.policy!r}")
        k_batch = _checked_k_batch(request.k_batch)
        self.choice = selector.choose(self.problem, self.device, request.policy, k_batch)
        self.program = self._build(overlapping=False)

        self._allocate = library.allocator(arrays, self.result) if out is None else None
        # Allocators remember only where arrays are, so a plan keeps no array alive.
        self._scratch = {
            size: library.allocator(arrays, Layout.fresh((size,), dtypes.uint8))
            for size in (self.program.workspace_bytes, self.problem.outputs * self.problem.c.size)
        }
        # The output overlaps an operand if the distance between their addresses is in its range.
        out_low, out_high = self.result.span
        self._a_range, self._b_range = (
            (low - out_high, high - out_low) for low, high in (a_layout.span, b_layout.span)
        )

    def _build(self, overlapping: bool) -> program.Program:
        policy, k_batch = self.choice.policy, self.choice.k_batch
        return program.build(self.problem, policy, k_batch, self.device, overlapping=overlapping)

    def _runner(self, steps: program.Program) -> Runner:
        """Loads every kernel first, so that a failure comes before anything is written."""
        launches = [self._launcher(launch) for launch in steps.launches]
        sizes = (steps.workspace_bytes, steps.spare_out_bytes)
        if len(launches) == 1 and not any(sizes):
            return launches[0]

        def run(addresses: tuple[int, ...], scalars: bytes, arrays: tuple[Any, ...]) -> None:
            for size in sizes:
                array, address = self._scratch[size]() if size else (None, 0)
                arrays, addresses = (*arrays, array), (*addresses, address)
            for launch in launches:
                launch(addresses, scalars, arrays)

        return run

    def _launcher(self, launch: Launch) -> Runner:
        start, constants = self._queue.load(launch), launch.constants
        takes_scalars = launch.takes_scalars
        buffers, offsets = zip(*launch.tensors, strict=True)
        pick, pack = operator.itemgetter(*buffers), struct.Struct(f"{len(buffers)}Q").pack
        shifted = any(offsets)

        def run(addresses: tuple[int, ...], scalars: bytes, arrays: tuple[Any, ...]) -> None:
            bound = map(operator.add, pick(addresses), offsets) if shifted else pick(addresses)
            start(pack(*bound) + (scalars + constants if takes_scalars else constants), arrays)

        return run

    @cached_property
    def _run(self) -> Runner:
        return self._runner(self.program)

    @cached_property
    def _run_overlapping(self) -> Runner:
        return self._runner(self._build(overlapping=True))

    def _pack(self, scalars: Sequence[Any]) -> bytes:
        kinds = self.problem.epilogue.scalars
        values = (np.array(x, kind) for kind, x in zip(kinds, scalars, strict=False))
        return b"".join(value.tobytes().ljust(16, b"\0") for value in values)

    def __call__(
        self, a: Any, b: Any, out: Any, at_a: int, at_b: int, at_out: int, scalars: Sequence[Any]
    ) -> Any:
        """Runs on arrays like those it was planned for, which are at the given addresses."""
        packed = self._pack(scalars) if scalars else b""
        if self._allocate is not None:
            out, at_out = self._allocate()
            run = self._run
        else:
            (a_low, a_high), (b_low, b_high) = self._a_range, self._b_range
            overlapping = a_low < at_out - at_a < a_high or b_low < at_out - at_b < b_high
            run = self._run_overlapping if overlapping else self._run
        run((at_a, at_b, at_out), packed, (a, b, out))
        return self._library.finish(out, self._allocate is None)
