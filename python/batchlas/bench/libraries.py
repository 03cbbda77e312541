"""The array libraries, as the command line uses them: to hold data, and as peers."""

import functools
import importlib
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .. import arrays
from ..device import Device

#: "gpu" is SYCL's, and "cuda" is PyTorch's or CuPy's, from NVIDIA or AMD.
DEVICES = ("cpu", "gpu", "cuda")

type Run = Callable[[], Any]


class Library:
    """NumPy, and what the others have in common with it."""

    name = "numpy"
    #: The module that has `erf`.
    special = "scipy.special"

    def __init__(self, **place: Any) -> None:
        self.module: Any = importlib.import_module(self.name)
        self.like = self.module.zeros((1, 1), dtype=self.module.float32, **place)
        self._handler = arrays.library_of(self.like)

    @functools.cached_property
    def device(self) -> Device:
        return self._handler.queue([self.like]).device

    def upload(self, values: np.ndarray) -> Any:
        return self._handler.from_numpy(np.ascontiguousarray(values), self.like)

    def download(self, array: Any) -> np.ndarray:
        return self._handler.to_numpy(array)

    def wait(self) -> None:
        self._handler.wait(self.like)

    def filled(self, shape: tuple[int, ...], pattern: np.ndarray) -> Any:
        """A new array in which `pattern` repeats."""
        count = math.prod(shape)
        repeats = -(-count // len(pattern))
        return self.module.tile(self.upload(pattern[:count]), (repeats,))[:count].reshape(shape)

    def copy(self, source: Any, target: Any) -> None:
        threads = len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(np.copyto, *(np.array_split(x, threads) for x in (target, source))))

    def replayed(self, run: Run) -> Run:
        """The same work without the time that launching takes, where that can be had."""
        return run

    def gemm(self, a: Any, b: Any, c: Any, beta: float) -> Any:
        c *= beta
        c += self.module.matmul(a, b)
        return c

    def gelu(self, x: Any) -> Any:
        """In place."""
        half = x * 0.5
        x *= math.sqrt(0.5)
        importlib.import_module(self.special).erf(x, out=x)
        x += 1
        x *= half
        return x

    def silu(self, x: Any) -> Any:
        with np.errstate(over="ignore"):
            return x / (1 + self.module.exp(-x))


class Dpnp(Library):
    name, special = "dpnp", "dpnp.scipy.special"

    def download(self, array: Any) -> np.ndarray:
        # For a view, dpnp would fetch all the memory that it is a view of.
        return super().download(array.copy())

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source


class Cupy(Library):
    name, special = "cupy", "cupyx.scipy.special"

    def copy(self, source: Any, target: Any) -> None:
        target[...] = source

    def replayed(self, run: Run) -> Run:
        raise TypeError("CuPy cannot capture its products in a graph")


class Torch(Library):
    name = "torch"

    def __init__(self, device: str) -> None:
        super().__init__(device=device)
        # Equal precision: by default cuBLAS may add split-K slices in 16 bits.
        self.module.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        self.module.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def copy(self, source: Any, target: Any) -> None:
        target.copy_(source)

    def replayed(self, run: Run) -> Run:
        if not self.like.is_cuda:
            return run
        run()
        graph = self.module.cuda.CUDAGraph()
        with self.module.cuda.graph(graph):
            result = run()

        # A graph holds only addresses, so `run` has to keep its arrays alive.
        def replay(arrays_in_use: Run = run) -> Any:
            graph.replay()
            return result

        return replay

    def gemm(self, a: Any, b: Any, c: Any, beta: float) -> Any:
        if c.ndim != 3:
            return super().gemm(a, b, c, beta)
        return c.baddbmm_(a.expand(len(c), -1, -1), b.expand(len(c), -1, -1), beta=beta)

    def gelu(self, x: Any) -> Any:
        return self.module.ops.aten.gelu_(x)

    def silu(self, x: Any) -> Any:
        return self.module.nn.functional.silu(x, inplace=True)


def installed(device: str) -> list[Library]:
    """The libraries that can use the device, with the one that batchlas prefers first."""
    makers: dict[str, dict[str, Callable[[], Library]]] = {
        "cpu": {
            "dpnp": lambda: Dpnp(device="cpu"),
            "numpy": Library,
            "torch": lambda: Torch("cpu"),
        },
        "gpu": {"dpnp": lambda: Dpnp(device="gpu")},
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
