"""NVIDIA GPUs, through NVRTC and the driver API."""

import contextlib
import ctypes
import functools
import io
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .. import cache
from ..device import Device
from ..launch import KERNEL_NAME, Kernel, Launch, TensorMap
from . import LOADED_KERNELS, Compiled, CompileError, Launcher

try:
    from cuda import core
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise RuntimeError(
        f"arrays on an NVIDIA GPU need batchlas's [cuda] extra, which is not installed ({error})"
    ) from error

OLDEST_ARCHITECTURE = 75
#: In bytes. Spilling more costs more than a quarter of the resident groups gain, and more than one
#: of only two or three gains.
HARMLESS_SPILL, BEARABLE_SPILL = 48, 160


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return values[0] if values else None


def _settings(device: Device) -> dict[str, Any]:
    # Hopper's own instructions are in the "a" variant of its architecture.
    arch = device.arch + "a" * (device.compute_capability == 90)
    return {"arch": arch, "std": "c++20", "device_as_default_execution_space": True}


def _compile(kernel: Kernel, device: Device) -> Compiled:
    headers, log = str(cache.header_directory()), io.StringIO()
    options = core.ProgramOptions(include_path=headers, ptxas_options="-v", **_settings(device))
    try:
        binary = core.Program(kernel.source, "c++", options).compile("cubin", logs=log).code
    except Exception as error:  # cuda.core's error types are public only in recent releases
        raise CompileError(device, kernel.source, str(error)) from None
    registers, spilled = (
        max(map(int, re.findall(pattern, log.getvalue())), default=0)
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes stack frame")
    )
    return Compiled(bytes(binary), registers, spilled)


def build(kernel: Kernel, device: Device) -> Compiled:
    """The kernel's cubin. This needs no GPU."""
    compiled = _compile(kernel, device)
    fewer = kernel.resident_groups * 3 // 4
    if compiled.spilled_bytes <= HARMLESS_SPILL or not fewer:
        return compiled
    looser = _compile(replace(kernel, resident_groups=fewer), device)
    loses_one_of_few = kernel.resident_groups < 4 and looser.registers > compiled.registers
    return compiled if loses_one_of_few and compiled.spilled_bytes <= BEARABLE_SPILL else looser


def cached_binary(kernel: Kernel, device: Device) -> bytes:
    name = cache.key(kernel.source, _settings(device), nvrtc.nvrtcVersion()[1:])
    return cache.fetch(name, lambda: build(kernel, device).binary)


@functools.lru_cache(4096)
def _encoded(tensor: TensorMap, address: int) -> bytes:
    kinds, swizzles = driver.CUtensorMapDataType, driver.CUtensorMapSwizzle
    kind = {2: kinds.CU_TENSOR_MAP_DATA_TYPE_UINT16, 4: kinds.CU_TENSOR_MAP_DATA_TYPE_UINT32}
    encoded = _checked(
        driver.cuTensorMapEncodeTiled(
            kind[tensor.element_bytes],
            len(tensor.extents),
            address + tensor.offset,
            [driver.cuuint64_t(extent) for extent in tensor.extents],
            [driver.cuuint64_t(stride) for stride in tensor.strides],
            [driver.cuuint32_t(side) for side in tensor.box],
            [driver.cuuint32_t(1) for _ in tensor.box],
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzles.CU_TENSOR_MAP_SWIZZLE_128B
            if tensor.swizzled
            else swizzles.CU_TENSOR_MAP_SWIZZLE_NONE,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), 128)


def configuration(launch: Launch, device: Device, stream: int) -> Any:
    config, attributes = driver.CUlaunchConfig(), []
    config.gridDimX, config.blockDimX = launch.groups, launch.kernel.threads
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.sharedMemBytes, config.hStream = launch.kernel.lds_bytes, stream

    def attribute(name: Any) -> Any:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = name
        return attributes[-1].value

    names = driver.CUlaunchAttributeID
    if device.compute_capability >= 90:  # see await_previous_kernel in cuda.hpp
        early = attribute(names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        early.programmaticStreamSerializationAllowed = 1
    if launch.cluster > 1:
        cluster = attribute(names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim
        cluster.x, cluster.y, cluster.z = launch.cluster, 1, 1
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class _Gpu:
    """One GPU in its primary context, which PyTorch and CuPy also use."""

    def __init__(self, ordinal: int) -> None:
        card = core.Device(ordinal)
        properties = card.properties
        bandwidth = 2 * properties.memory_clock_rate * properties.global_memory_bus_width / 8
        cycles = properties.clock_rate * properties.multiprocessor_count
        self.device = Device(
            name=card.name,
            arch=f"sm_{card.arch}",
            units=properties.multiprocessor_count,
            wave_sizes=(32,),
            max_group_size=properties.max_threads_per_block,
            lds_bytes=properties.max_shared_memory_per_block_optin,
            l2_bytes=properties.l2_cache_size,
            memory_bytes_per_cycle=max(round(bandwidth / cycles), 1),
        )
        if self.device.compute_capability < OLDEST_ARCHITECTURE:
            raise RuntimeError(f"{card.name} is {self.device.arch}; batchlas needs sm_75 or newer")
        self.context = _checked(driver.cuDevicePrimaryCtxRetain(ordinal))
        self.load = functools.lru_cache(LOADED_KERNELS)(self._load)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _load(self, kernel: Kernel) -> Any:
        binary = cached_binary(kernel, self.device)
        # Modules stay loaded: a captured graph may launch one long after its plan is gone.
        with self.current():
            module = _checked(driver.cuModuleLoadData(binary))
            function = _checked(driver.cuModuleGetFunction(module, KERNEL_NAME.encode()))
            lds = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _checked(driver.cuFuncSetAttribute(function, lds, kernel.lds_bytes))
        return function

    def launcher(self, function: Any, launch: Launch, stream: Callable[[], int]) -> Launcher:
        on_stream = functools.lru_cache(64)(functools.partial(configuration, launch, self.device))
        context, maps = int(self.context), launch.tensor_maps
        addresses_in = struct.Struct(f"{len(launch.tensors)}Q").unpack_from

        def run(arguments: bytes, arrays: object) -> None:
            if int(driver.cuCtxGetCurrent()[1]) != context:
                with self.current():
                    return run(arguments, arrays)
            if maps:
                at = addresses_in(arguments)
                encoded = [_encoded(x, at[x.tensor]) for x in maps]
                # The maps align the whole struct to 64 bytes, and the driver copies its padding.
                arguments = b"".join([*encoded, arguments, bytes(64)])
            parameters = ctypes.c_char_p(arguments)
            config = on_stream(stream())
            result = driver.cuLaunchKernelEx(config, function, ctypes.addressof(parameters), 0)
            if result[0]:
                _checked(result)

        return run


gpu = functools.cache(_Gpu)
