"""CPUs, Intel GPUs and, with a dpnp that was built for them, AMD GPUs, through the SYCL runtime."""

import atexit
import functools
import importlib.metadata
import os
import threading
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from .. import cache
from ..device import Device
from ..launch import KERNEL_NAME, Kernel, Launch
from . import LOADED_KERNELS, CompileError, Launcher, opencl_driver

try:
    import dpctl
    from dpctl.utils import SequentialOrderManager

    from .. import _sycl  # type: ignore[attr-defined]
except ImportError as error:
    raise RuntimeError(
        f"no device for host or dpnp arrays: batchlas's SYCL back end is not installed ({error})"
    ) from error


_OPTIONS = ("-std=c++20", "-nostdinc", "-I.", "-ffp-model=precise", "-fno-strict-aliasing", "-w")
_XE_VECTOR_ENGINES = 8
#: A launch costs more for each unfinished one on its queue, all of which keep their arrays alive.
MOST_PENDING = 32
_compiling = threading.Lock()
owner_count = _sycl.owner_count


def _cpu_features() -> frozenset[str]:
    with Path("/proc/cpuinfo").open() as lines:
        return frozenset(next(line for line in lines if line.startswith("flags")).split()[2:])


def _vector_bytes(cpu: dpctl.SyclDevice) -> int:
    """The driver reports the hardware's width even when it is told to compile for an older CPU."""
    target = os.environ.get("CL_CONFIG_CPU_TARGET_ARCH", "")
    most = {"corei7": 16, "corei7-avx": 32, "core-avx2": 32}.get(target, 64)
    return int(min(4 * cpu.native_vector_width_float, most))


@functools.cache
def describe(device: dpctl.SyclDevice) -> Device:
    cpu = device.is_cpu
    arch = "x86" if cpu else "intel"
    if device.backend == dpctl.backend_type.hip:
        arch = _sycl.architecture(device).removeprefix("amd_gpu_")
    units = max(device.max_compute_units // (_XE_VECTOR_ENGINES if arch == "intel" else 1), 1)
    return Device(
        name=device.name.strip(),
        arch=arch,
        units=opencl_driver.threads(units) if cpu else units,
        wave_sizes=tuple(device.sub_group_sizes),
        max_group_size=device.max_work_group_size,
        lds_bytes=device.local_mem_size,
        l2_bytes=device.global_mem_cache_size,
        has_float64=device.has_aspect_fp64,
        vector_bytes=_vector_bytes(device) if cpu else 16,
        features=_cpu_features() if cpu else frozenset(),
    )


@functools.cache
def _compiler_version() -> str:
    return importlib.metadata.version("intel-sycl-rt")


def compile_options(device: Device) -> list[str]:
    return [
        *_OPTIONS,
        f"-DBL_CPU={int(device.is_cpu)}",
        f"-DBL_VECTOR_BYTES={device.vector_bytes}",
        f"-DBL_AVX512_BF16={int('avx512_bf16' in device.features and device.vector_bytes == 64)}",
    ]


def _built(queue: dpctl.SyclQueue, kernel: Kernel) -> Any:
    target, device = queue.sycl_device, describe(queue.sycl_device)
    # Optimising an emulated atom for a CPU's vector lanes takes thirty times as long.
    options = compile_options(device) + ["-O0"] * (device.is_cpu and kernel.atom is not None)
    # The first optimiser sinks arithmetic past barriers. The CPU's may then keep one work-item's
    # operand for all of them.
    options += ["-fno-sycl-early-optimizations"] * (device.is_cpu and kernel.threads > 1)
    name = cache.key(
        kernel.source,
        options,
        _compiler_version(),
        target.driver_version,
        device.name,
        sorted(device.features),
        os.environ.get("CL_CONFIG_CPU_TARGET_ARCH"),
    )
    saves_binaries = target.backend == dpctl.backend_type.opencl
    if saves_binaries and (binary := cache.read(name)):
        return _sycl.load(queue, KERNEL_NAME, binary)
    try:
        built = _sycl.build(queue, KERNEL_NAME, kernel.source, cache.headers(), options)
    except RuntimeError as error:
        raise CompileError(device, kernel.source, str(error)) from None
    if saves_binaries:
        cache.write(name, _sycl.native_binary(queue, built))
    return built


class _Loaded(NamedTuple):
    for_queues: Any
    #: Only on a CPU.
    for_calling_thread: Any


@functools.lru_cache(LOADED_KERNELS)
def _load(context: dpctl.SyclContext, target: dpctl.SyclDevice, kernel: Kernel) -> _Loaded:
    queue = dpctl.SyclQueue(context, target)
    built = _built(queue, kernel)
    return _Loaded(built, _sycl.CallingThreadKernel(queue, built) if target.is_cpu else None)


_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True
    _in_flight.forget()


@functools.cache
def _guard_forks() -> None:
    os.register_at_fork(after_in_child=_after_fork)


def _refuse_if_forked() -> None:
    """A child has lost the runtime's threads, so anything that reached it would hang."""
    if _forked:
        raise RuntimeError(
            "the SYCL runtime does not survive fork(): start processes with the 'spawn' method"
        )


class _Queue:
    def __init__(self, queue: dpctl.SyclQueue) -> None:
        _guard_forks()
        _sycl.prepare_conversions()
        self._queue = queue
        self.device = describe(queue.sycl_device)

    def _kernel(self, launch: Launch) -> _Loaded:
        _refuse_if_forked()
        with _compiling:
            return _load(self._queue.sycl_context, self._queue.sycl_device, launch.kernel)


class HostQueue(_Queue):
    """The CPU device reads ordinary memory. Work is finished when its launch returns."""

    def load(self, launch: Launch) -> Launcher:
        queue, (kernel, here) = self._queue, self._kernel(launch)
        groups, threads, brief = launch.groups, launch.kernel.threads, launch.brief

        def run(arguments: bytes, arrays: object) -> None:
            _refuse_if_forked()
            if brief:
                here.run(arguments, groups)
            else:
                _sycl.run(queue, kernel, arguments, groups, threads)

        return run


@functools.cache
def host_queue() -> HostQueue:
    try:
        return HostQueue(dpctl.SyclQueue("cpu", property="in_order"))
    except dpctl.SyclQueueCreationError:
        raise RuntimeError(
            "no SYCL CPU device: install intel-opencl-rt, import batchlas before anything lists "
            "SYCL devices, and check that ONEAPI_DEVICE_SELECTOR does not hide it"
        ) from None


class _InFlight:
    """Holds arrays until their kernel is done: an event does not keep memory alive.

    A host task for each launch would cost more than a small product does.
    """

    SWEEP_SECONDS = 0.02

    def __init__(self) -> None:
        self._held: deque[tuple[dpctl.SyclEvent, object]] = deque()
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        atexit.register(self._drain)

    def hold(self, event: dpctl.SyclEvent, arrays: object) -> None:
        with self._lock:
            self._held.append((event, arrays))
            if self._timer is None:
                self._sweep_later()

    def release_finished(self) -> None:
        with self._lock:
            while self._held and _sycl.is_complete(self._held[0][0]):
                self._held.popleft()

    def forget(self) -> None:
        atexit.unregister(self._drain)

    def _sweep_later(self) -> None:
        self._timer = threading.Timer(self.SWEEP_SECONDS, self._sweep)
        self._timer.daemon = True
        self._timer.start()

    def _sweep(self) -> None:
        with self._lock:
            self._held = deque(entry for entry in self._held if not _sycl.is_complete(entry[0]))
            self._timer = None
            if self._held:
                self._sweep_later()

    def _drain(self) -> None:
        with self._lock:
            while self._held:
                self._held[0][0].wait()
                self._held.popleft()
            timer = self._timer
        if timer is not None:
            timer.cancel()
            timer.join()


_in_flight = _InFlight()
release_finished = _in_flight.release_finished


def catch_up(queue: dpctl.SyclQueue) -> None:
    """Waits for all of a queue's work but the newest, which keeps the device busy meanwhile."""
    _refuse_if_forked()
    dpctl.SyclEvent.wait_for(SequentialOrderManager[queue].submitted_events[:-1])
    release_finished()


class DeviceQueue(_Queue):
    """A dpnp queue. It is out of order, so dpctl's order manager supplies the dependencies."""

    def load(self, launch: Launch) -> Launcher:
        queue, (kernel, here) = self._queue, self._kernel(launch)
        groups, threads, brief = launch.groups, launch.kernel.threads, launch.brief

        def run(arguments: bytes, arrays: object) -> None:
            _refuse_if_forked()
            order = SequentialOrderManager[queue]
            pending = order.submitted_events
            # The order manager does not know of barriers, or of kernels submitted by hand.
            if brief and not pending and _sycl.is_idle(queue):
                here.run(arguments, groups)
                return
            if len(pending) >= MOST_PENDING:
                pending[MOST_PENDING // 2].wait()
            event = _sycl.submit(queue, kernel, arguments, groups, threads, pending)
            _in_flight.hold(event, arrays)
            order.add_event_pair(event, event)
            release_finished()

        return run
