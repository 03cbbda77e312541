"""Times what surrounds a kernel: a warm call, a first call, and many new shapes.

Usage: latency.py [cpu|cuda]
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import batchlas as bl


def microseconds(action: Callable[[], Any], calls: int) -> float:
    action()
    return min(timeit.repeat(action, number=calls, repeat=9)) / calls * 1e6


def warm_calls_on_cpu() -> None:
    import dpnp

    host = np.ones((8, 4, 4), np.float32)
    a = dpnp.asarray(host)

    def waited(matmul: Callable[[Any, Any], Any]) -> float:
        return microseconds(lambda: (matmul(a, a), a.sycl_queue.wait()), 300)

    ours, theirs = waited(bl.matmul), waited(dpnp.matmul)
    print(f"warm call, dpnp arrays, with the wait: {ours:.0f} us; dpnp.matmul {theirs:.0f} us")
    ours, theirs = (microseconds(lambda f=f: f(host, host), 300) for f in (bl.matmul, np.matmul))  # type: ignore[misc]
    print(f"warm call, NumPy arrays: {ours:.0f} us; numpy.matmul {theirs:.1f} us")


def warm_calls_on_gpu() -> None:
    import torch

    a = torch.ones(8, 4, 4, device="cuda")
    ours, theirs = (microseconds(lambda f=f: f(a, a), 500) for f in (bl.matmul, torch.bmm))  # type: ignore[misc]
    print(f"host time of a warm call: {ours:.1f} us; torch.bmm {theirs:.1f} us")


def first_calls(count: int) -> None:
    """Runs in a process of its own, and prints the seconds for `count` random small shapes."""
    import dpnp

    rng = np.random.default_rng(0)
    shapes = [(rng.integers(1, 33), *rng.integers(1, 81, 3)) for _ in range(count)]
    pairs = [
        (dpnp.ones((i, m, k), dtype="f4"), dpnp.ones((i, k, n), dtype="f4"))
        for i, m, n, k in shapes
    ]
    pairs[0][0].sycl_queue.wait()
    start = time.perf_counter()
    for a, b in pairs:
        bl.matmul(a, b).sycl_queue.wait()
    print(f"{time.perf_counter() - start:.2f} s")


def main(device: str = "cpu", count: str = "") -> None:
    if count:
        return first_calls(int(count))
    if device == "cuda":
        return warm_calls_on_gpu()
    warm_calls_on_cpu()
    for calls in (1, 300):
        with tempfile.TemporaryDirectory() as folder:
            for state in ("an empty", "a warm"):
                print(f"first {calls} call(s) with {state} cache: ", end="", flush=True)
                environment = os.environ | {"BATCHLAS_CACHE_DIR": folder}
                subprocess.run(
                    [sys.executable, __file__, "cpu", str(calls)], env=environment, check=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
