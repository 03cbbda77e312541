"""Back ends compile, load and launch kernels on one kind of runtime."""

import functools
import importlib
import operator
import re
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ..device import Device
from ..launch import Launch

#: Loaded kernels that each device keeps for later plans.
LOADED_KERNELS = 1024


#: Launches after all earlier work, given the argument bytes and the arrays that must outlive it.
type Launcher = Callable[[bytes, object], None]


class Queue(Protocol):
    """A device, and the order that the array library gives to work on it."""

    device: Device

    def load(self, launch: Launch) -> Launcher:
        """Takes the kernel from memory or the disk cache, or compiles it now."""


#: Launches a program, given the address of each `Buffer`, the scalars, and the arrays.
type Runner = Callable[[Sequence[int], bytes, Sequence[Any]], None]


def launcher(queue: Queue, launch: Launch) -> Runner:
    start, constants = queue.load(launch), launch.constants
    takes_scalars = launch.takes_scalars
    buffers, offsets = zip(*launch.tensors, strict=True)
    pick, pack = operator.itemgetter(*buffers), struct.Struct(f"{len(buffers)}Q").pack
    shifted = any(offsets)

    def run(addresses: Sequence[int], scalars: bytes, arrays: Sequence[Any]) -> None:
        bound = map(operator.add, pick(addresses), offsets) if shifted else pick(addresses)
        start(pack(*bound) + (scalars + constants if takes_scalars else constants), arrays)

    return run


class StreamQueue:
    """Launches on the array library's current stream. Its allocator reuses memory in that order."""

    _compiling = threading.Lock()

    def __init__(self, amd: bool, ordinal: int, current_stream: Callable[[int], int]) -> None:
        self._gpu = importlib.import_module(f"{__name__}.{'hip' if amd else 'cuda'}").gpu(ordinal)
        self._stream = functools.partial(current_stream, ordinal)
        self.device: Device = self._gpu.device

    def load(self, launch: Launch) -> Launcher:
        with self._compiling:
            function = self._gpu.load(launch.kernel)
        return self._gpu.launcher(function, launch, self._stream)


class Compiled(NamedTuple):
    """Machine code, and what one work-item needs."""

    binary: bytes
    registers: int
    spilled_bytes: int


class CompileError(RuntimeError):
    """A kernel did not compile. `source` and `log` hold the details, for a bug report."""

    def __init__(self, device: Device, source: str, log: str) -> None:
        lines = [line.strip() for line in log.splitlines() if line.strip(" \0")]
        cause = next((line for line in lines if re.search(r"error *:", line)), lines[-1])
        super().__init__(f"a kernel for {device.name} did not compile: {cause[:300]}")
        self.source, self.log = source, log
