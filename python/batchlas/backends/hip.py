"""AMD GPUs, through hipRTC and HIP's module API."""

import contextlib
import ctypes
import functools
import re
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

from .. import cache
from ..device import Device
from ..launch import KERNEL_NAME, Kernel, Launch
from . import LOADED_KERNELS, Compiled, CompileError, Launcher

try:
    from rocm.bindings import hip, hiprtc
except ImportError as error:
    raise RuntimeError(
        f"AMD GPUs need batchlas's [rocm] extra, which is not installed ({error})"
    ) from error

#: Older compilers (before ROCm 7) crash when they are asked for gfx950.
FIRST_CLANG_WITH_GFX950 = 20


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status is hip.hipError_t.hipErrorOutOfMemory:
        raise MemoryError("the GPU is out of memory")
    if status:
        raise RuntimeError(f"HIP failed with {status.name}")
    return values[0] if values else None


def _options(kernel: Kernel, device: Device) -> list[str]:
    wide = kernel.wave_size == 64 != device.wave_size
    return [
        f"--offload-arch={device.arch}",
        "-std=c++20",
        "-O3",
        "-fno-strict-aliasing",
        "-Rpass-analysis=kernel-resource-usage",
        f"-I{cache.header_directory()}",
        *["-mwavefrontsize64"] * wide,
    ]


def _compiled(binary: bytes, log: str) -> Compiled:
    def count(*names: str) -> int:
        return sum(int(n) for name in names for n in re.findall(rf"\s{name}: (\d+)", log)[:1])

    return Compiled(binary, count("VGPRs", "AGPRs"), count(r"ScratchSize \[bytes/lane\]"))


def _run_hiprtc(source: str, options: list[str]) -> tuple[bytes | None, str]:
    """The code object unless the source is faulty, and the log."""
    try:
        program = _checked(hiprtc.hiprtcCreateProgram(source.encode(), b"kernel.hip", 0, [], []))
    except RuntimeError as error:
        raise RuntimeError(
            f"hipRTC did not load: set ROCM_PATH to ROCm's folder ({error})"
        ) from None

    def fetch(size_of: Callable[..., Any], content_of: Callable[..., Any]) -> bytes:
        content = bytearray(_checked(size_of(program)))
        if content:
            _checked(content_of(program, content))
        return bytes(content)

    try:
        (failed,) = hiprtc.hiprtcCompileProgram(program, len(options), [*map(str.encode, options)])
        log = fetch(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog).decode()
        return None if failed else fetch(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode), log
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())


@functools.cache
def _clang_version() -> str:
    """hiprtcVersion gives the same number in every release, so the compiler is asked."""
    _, log = _run_hiprtc('#pragma message "clang " __clang_version__', ["--offload-arch=gfx90a"])
    return str(re.findall(r"clang (\d.*)", log)[0])


def build(kernel: Kernel, device: Device, clang: str | None = None) -> Compiled:
    """The kernel's code object, from hipRTC or the program `clang`. This needs no GPU."""
    if clang:
        return _build_with_clang(kernel, device, clang)
    if device.arch == "gfx950" and int(_clang_version().split(".")[0]) < FIRST_CLANG_WITH_GFX950:
        raise RuntimeError("hipRTC needs ROCm 7 for gfx950; `batchlas compile` can use --clang")
    binary, log = _run_hiprtc(kernel.source, _options(kernel, device))
    if binary is None:
        raise CompileError(device, kernel.source, log or "no message")
    return _compiled(binary, log)


def _build_with_clang(kernel: Kernel, device: Device, clang: str) -> Compiled:
    """Without ROCm, and so without its mathematical functions."""
    bare = "-x hip --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc - -o -"
    command = [clang, *_options(kernel, device), *bare.split()]
    done = subprocess.run(command, input=kernel.source.encode(), capture_output=True, check=False)
    if done.returncode:
        raise CompileError(device, kernel.source, done.stderr.decode() or "no message")
    return _compiled(done.stdout, done.stderr.decode())


@functools.cache
def _struct_of(size: int) -> Any:
    return type("Arguments", (ctypes.Structure,), {"_fields_": [("bytes", ctypes.c_char * size)]})


class _Gpu:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        properties = _checked(hip.hipGetDeviceProperties(ordinal))
        self.device = Device(
            name=properties.name.decode(),
            arch=properties.gcnArchName.decode().partition(":")[0],
            units=properties.multiProcessorCount,
            wave_sizes=tuple(sorted({properties.warpSize, 64})),
            max_group_size=properties.maxThreadsPerBlock,
            lds_bytes=properties.sharedMemPerBlock,
            l2_bytes=properties.l2CacheSize,
        )
        self.load = functools.lru_cache(LOADED_KERNELS)(self._load)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        before = _checked(hip.hipGetDevice())
        _checked(hip.hipSetDevice(self._ordinal))
        try:
            yield
        finally:
            hip.hipSetDevice(before)

    def _load(self, kernel: Kernel) -> Any:
        name = cache.key(kernel.source, _options(kernel, self.device), _clang_version())
        binary = cache.fetch(name, lambda: build(kernel, self.device).binary)
        # Modules stay loaded: a captured graph may launch one long after its plan is gone.
        with self.current():
            module = _checked(hip.hipModuleLoadData(binary))
            return _checked(hip.hipModuleGetFunction(module, KERNEL_NAME.encode()))

    def launcher(self, function: Any, launch: Launch, stream: Callable[[], int]) -> Launcher:
        # The kernels declare their own LDS.
        shape = (launch.groups, 1, 1, launch.kernel.threads, 1, 1, 0)

        def run(arguments: bytes, arrays: object) -> None:
            if hip.hipGetDevice()[1] != self._ordinal:
                with self.current():
                    return run(arguments, arrays)
            by_value = _struct_of(len(arguments)).from_buffer_copy(arguments)
            _checked(hip.hipModuleLaunchKernel(function, *shape, stream(), None, (by_value,)))

        return run


gpu = functools.cache(_Gpu)
