"""The HIP back end's calls, against a stand-in for the runtime."""

import ctypes
from types import SimpleNamespace

import pytest

from batchlas import program, selector
from batchlas.backends import Compiled, StreamQueue
from batchlas.targets import TARGETS, packed_problem

pytestmark = pytest.mark.deviceless
pytest.importorskip("rocm.bindings")


@pytest.fixture
def runtime(monkeypatch, tmp_path):
    from batchlas.backends import hip as backend

    monkeypatch.setenv("BATCHLAS_CACHE_DIR", str(tmp_path))
    errors = backend.hip.hipError_t
    state = SimpleNamespace(current=0, launches=[], status=errors.hipSuccess, errors=errors)
    properties = SimpleNamespace(
        name=b"MI300X",
        gcnArchName=b"gfx942:sramecc+:xnack-",
        multiProcessorCount=304,
        warpSize=64,
        maxThreadsPerBlock=1024,
        sharedMemPerBlock=64 << 10,
        l2CacheSize=32 << 20,
    )

    def launch(*arguments):
        state.launches.append((state.current, *arguments))
        return (state.status,)

    stand_ins = {
        "hipGetDeviceProperties": lambda ordinal: (errors.hipSuccess, properties),
        "hipGetDevice": lambda: (errors.hipSuccess, state.current),
        "hipSetDevice": lambda ordinal: (errors.hipSuccess, setattr(state, "current", ordinal)),
        "hipModuleLoadData": lambda binary: (errors.hipSuccess, (state.current, binary)),
        "hipModuleGetFunction": lambda module, name: (errors.hipSuccess, (*module, name)),
        "hipModuleLaunchKernel": launch,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(backend.hip, name, function)
    monkeypatch.setattr(backend, "gpu", backend._Gpu)
    monkeypatch.setattr(backend, "_clang_version", lambda: "18")
    monkeypatch.setattr(backend, "build", lambda *_: Compiled(b"code", 1, 0))
    state.queue = StreamQueue(True, 1, lambda ordinal: 70 + ordinal)
    return state


def test_a_launch_goes_to_the_arrays_gpu_and_stream(runtime):
    device, p = runtime.queue.device, packed_problem(32, 4096, 4096)
    assert device == TARGETS["gfx942"]
    launch = program.build(p, selector.choose(p, device).policy, 1, device).launches[0]
    start = runtime.queue.load(launch)
    start(b"\1\0\2\0", None)
    ((*call, (arguments,)),) = runtime.launches
    grid = [launch.groups, 1, 1, launch.kernel.threads, 1, 1]
    assert call == [1, (1, b"code", b"batchlas_kernel"), *grid, 0, 71, None]
    assert ctypes.string_at(ctypes.addressof(arguments), ctypes.sizeof(arguments)) == b"\1\0\2\0"
    assert runtime.current == 0
    runtime.status = runtime.errors.hipErrorOutOfMemory
    with pytest.raises(MemoryError):
        start(b"\0", None)
