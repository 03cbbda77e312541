"""Back ends compile, load and launch kernels on one kind of runtime."""

from typing import Any, Protocol

from ..device import Device
from ..launch import Kernel

#: Loaded kernels that each device keeps for later plans.
LOADED_KERNELS = 1024


class Queue(Protocol):
    """A device, and the order that the array library gives to work on it."""

    device: Device

    def load(self, kernel: Kernel) -> Any:
        """The kernel, ready to launch: from memory, from the disk cache, or compiled now."""

    def launch(self, loaded: Any, groups: int, arguments: bytes, arrays: object) -> None:
        """Runs after all earlier work. The memory of `arrays` outlives the kernel."""


class CompileError(RuntimeError):
    """A kernel did not compile. `source` and `log` hold the details, for a bug report."""

    def __init__(self, device: Device, source: str, log: str) -> None:
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        super().__init__(f"a kernel for {device.name} did not compile: {cause[:300]}")
        self.source, self.log = source, log
