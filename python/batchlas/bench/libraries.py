"""The array libraries, as the benchmark uses them: to hold data, and as peers."""

import importlib
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .. import dtypes

DEVICES = ("cpu", "gpu", "cuda")


class Library:
    """NumPy, and what the others have in common with it."""

    name = "numpy"

    def __init__(self) -> None:
        self.module: Any = importlib.import_module(self.name)

    def upload(self, values: np.ndarray) -> Any:
        return values

    def download(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def wait(self) -> None:
        pass

    def filled(self, shape: tuple[int, ...], pattern: np.ndarray) -> Any:
        """A new array in which `pattern` repeats."""
        count = math.prod(shape)
        pattern = pattern[:count]
        return self.module.tile(self.upload(pattern), (-(-count // len(pattern)),))[:count].reshape(
            shape
        )

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        self.module.matmul(a, b, out=out)

    def copy(self, source: Any, target: Any) -> None:
        threads = len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(np.copyto, *(np.array_split(x, threads) for x in (target, source))))


class Dpnp(Library):
    name = "dpnp"

    def __init__(self, device: str) -> None:
        super().__init__()
        self._queue = self.module.empty(0, device=device).sycl_queue

    def upload(self, values: np.ndarray) -> Any:
        if values.dtype == dtypes.bfloat16:
            raise TypeError("dpnp has no bfloat16")
        return self.module.asarray(values, sycl_queue=self._queue)

    def download(self, array: Any) -> np.ndarray:
        return np.asarray(array.asnumpy())

    def wait(self) -> None:
        self._queue.wait()

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source


class Torch(Library):
    name = "torch"

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        if device == "cuda" and not self.module.cuda.is_available():
            raise RuntimeError("PyTorch sees no CUDA device")
        # Equal precision: by default cuBLAS may add split-K slices in 16 bits.
        self.module.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        self.module.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def upload(self, values: np.ndarray) -> Any:
        raw = self.module.from_numpy(values.view(np.uint8)).to(self._device)
        return raw.view(getattr(self.module, values.dtype.name))

    def download(self, array: Any) -> np.ndarray:
        if array.dtype == self.module.bfloat16:
            return np.asarray(array.cpu().view(self.module.int16).numpy().view(dtypes.bfloat16))
        return np.asarray(array.cpu().numpy())

    def wait(self) -> None:
        if self._device == "cuda":
            self.module.cuda.synchronize()

    def copy(self, source: Any, target: Any) -> None:
        target.copy_(source)


class Cupy(Library):
    name = "cupy"

    def __init__(self) -> None:
        super().__init__()
        self.wait()

    def upload(self, values: np.ndarray) -> Any:
        return self.module.asarray(values)

    def download(self, array: Any) -> np.ndarray:
        return np.asarray(array.get())

    def wait(self) -> None:
        self.module.cuda.runtime.deviceSynchronize()

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source


def installed(device: str) -> list[Library]:
    """The libraries that can use the device, with the one that batchlas prefers first."""
    makers: dict[str, dict[str, Callable[[], Library]]] = {
        "cpu": {"dpnp": lambda: Dpnp("cpu"), "numpy": Library, "torch": lambda: Torch("cpu")},
        "gpu": {"dpnp": lambda: Dpnp("gpu")},
        "cuda": {"torch": lambda: Torch("cuda"), "cupy": Cupy},
    }
    found, causes = [], []
    for name, make in makers[device].items():
        try:
            found.append(make())
        except Exception as error:  # each library has its own way to say that it sees no device
            causes.append(f"{name}: {error}")
    if not found:
        raise RuntimeError(f"no library can use the device {device!r} ({'; '.join(causes)})")
    return found
