"""Back ends compile, load and launch kernels on one kind of runtime."""

import re
from collections.abc import Callable
from typing import Protocol

from ..device import Device
from ..launch import Launch

#: Loaded kernels that each device keeps for later plans.
LOADED_KERNELS = 1024


#: Launches after all earlier work, given the argument bytes and the arrays that must outlive it.
Launcher = Callable[[bytes, object], None]


class Queue(Protocol):
    """A device, and the order that the array library gives to work on it."""

    device: Device

    def load(self, launch: Launch) -> Launcher:
        """Takes the kernel from memory or the disk cache, or compiles it now."""


class CompileError(RuntimeError):
    """A kernel did not compile. `source` and `log` hold the details, for a bug report."""

    def __init__(self, device: Device, source: str, log: str) -> None:
        lines = [line.strip() for line in log.splitlines() if line.strip(" \0")]
        cause = next((line for line in lines if re.search(r"error *:", line)), lines[-1])
        super().__init__(f"a kernel for {device.name} did not compile: {cause[:300]}")
        self.source, self.log = source, log
