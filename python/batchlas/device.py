"""What the selector knows about a device. A description needs no hardware."""

from dataclasses import dataclass


def compute_capability(arch: str) -> int:
    """90 for sm_90, and 0 for anything but an NVIDIA GPU."""
    return int(arch[3:].rstrip("af")) if arch.startswith("sm_") else 0


@dataclass(frozen=True)
class Device:
    name: str
    #: "x86", "intel" for Intel's GPUs, or an architecture such as "sm_90" or "gfx942".
    arch: str
    #: Hardware threads of a CPU; multiprocessors or Xe cores of a GPU.
    units: int
    wave_sizes: tuple[int, ...]
    max_group_size: int
    #: The most LDS that one work-group may have, in bytes.
    lds_bytes: int
    l2_bytes: int
    has_float64: bool = True
    #: The width of a CPU's vector registers.
    vector_bytes: int = 16
    #: A CPU's flags, as Linux names them.
    features: frozenset[str] = frozenset()
    #: What a GPU's memory delivers to each unit in a cycle, at peak. Unknown, it is an H100's.
    memory_bytes_per_cycle: int = 13

    @property
    def is_cpu(self) -> bool:
        return self.arch == "x86"

    @property
    def compute_capability(self) -> int:
        return compute_capability(self.arch)

    @property
    def is_amd(self) -> bool:
        return self.arch.startswith("gfx")

    @property
    def wave_size(self) -> int:
        """The sub-group size that kernels ask for, unless an atom needs another."""
        return 16 if 16 in self.wave_sizes else min(self.wave_sizes)
