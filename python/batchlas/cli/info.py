"""list the devices, versions and cache"""

import argparse
import contextlib
import importlib.metadata
import platform

from .. import __version__
from ..bench import libraries
from ..bench.libraries import Library
from ..device import Device
from . import cache

EXAMPLES = "  batchlas info\n"

_DISTRIBUTIONS = (
    "numpy dpnp dpctl intel-sycl-rt intel-opencl-rt torch cupy-cuda13x cuda-core nvidia-cuda-nvrtc "
    "rocm-bindings-hip"
)
_CURES = {
    "cpu": "install batchlas with its dependencies, which include intel-opencl-rt, and check that "
    "ONEAPI_DEVICE_SELECTOR does not hide opencl:cpu",
    "gpu": "an Intel GPU needs Intel's compute runtime, and access to /dev/dri",
    "cuda": "an NVIDIA or AMD GPU needs its build of PyTorch or CuPy, and batchlas's [cuda] or "
    "[rocm] extra",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def versions() -> str:
    found = [f"batchlas {__version__}", f"Python {platform.python_version()}"]
    for name in _DISTRIBUTIONS.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{name} {importlib.metadata.version(name)}")
    return f"{platform.platform()}\n{', '.join(found)}"


def usable(name: str) -> tuple[list[Library], Device]:
    try:
        found = libraries.installed(name)
        return found, found[0].device
    except RuntimeError as error:
        raise RuntimeError(f"no {name} device: {_CURES[name]}\n  ({error})") from None


def described(device: Device) -> str:
    waves = " or ".join(map(str, device.wave_sizes))
    facts = f"waves of {waves}, {device.lds_bytes >> 10} KiB of LDS"
    facts = f"{8 * device.vector_bytes}-bit vectors" if device.is_cpu else facts
    facts += ", no float64" * (not device.has_float64)
    return f"{device.name} ({device.arch}, {device.units} compute units, {facts})"


def run(options: argparse.Namespace) -> None:
    print(versions(), end="\n\n")
    for name in libraries.DEVICES:
        try:
            found, device = usable(name)
            print(f"{name}: {described(device)}, for {', '.join(x.name for x in found)}")
        except RuntimeError as error:
            print(error)
    print(f"\n{cache.summary()}")
