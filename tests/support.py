"""Builds guarded operands, moves them to the device under test, and checks products."""

import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

import batchlas as bl
from batchlas import accuracy, dtypes
from batchlas.targets import TARGETS

DEVICE = "cpu"
ALL_TYPES = [dtype.name for dtype in dtypes.KERNEL_NAMES if dtype != dtypes.int4]
GUARD = 64

H100 = TARGETS["sm_90"]
AVX2 = bl.Device("AVX2", "x86", 8, (4, 8, 16, 32, 64), 8192, 256 << 10, 512 << 10, vector_bytes=32)
AVX512 = replace(
    AVX2, name="AVX-512", units=96, vector_bytes=64, features=frozenset({"avx512_bf16"})
)
GPUS = [device for device in TARGETS.values() if device.compute_capability]
AMD_GPUS = [device for device in TARGETS.values() if device.is_amd]


def poison(dtype):
    return np.nan if dtypes.is_inexact(dtype) else 1 if dtype.kind == "b" else 99


def blank(shape, dtype, layout="dense", offset=0):
    """A poisoned view into a buffer with poisoned bands on both sides."""
    dtype, shape = np.dtype(dtype), tuple(shape)
    order = list(range(len(shape)))
    if layout == "transposed" and len(shape) > 1:
        order[-2:] = order[:-3:-1]
    elif layout == "fortran":
        order.reverse()
    step = {"stepped": 2, "reversed": -1}.get(layout, 1)
    stored = [shape[axis] * abs(step) + 3 * (layout == "sliced") for axis in order]
    count = int(np.prod(stored))
    # Allocations are 16-byte aligned, so `offset` alone decides the view's alignment.
    buffer = np.full(count + 2 * GUARD + offset, poison(dtype), dtype)
    view = buffer[GUARD + offset :][:count].reshape(stored).transpose(np.argsort(order).astype(int))
    view = view[(*[slice(None, None, step)] * len(shape), ...)]
    return view[(*map(slice, shape), ...)]


def operand(shape, dtype, layout="dense", offset=0, seed=0):
    view = blank(shape, dtype, layout, offset)
    rng = np.random.default_rng([seed, *view.shape])
    view[...] = accuracy.random_values(rng, view.shape, view.dtype)
    return view


def operands(batch, m, n, k, dtype="float32", layouts=("dense", "dense"), offset=0):
    return (
        operand((*batch, m, k), dtype, layouts[0], offset, seed=1),
        operand((*batch, k, n), dtype, layouts[1], offset, seed=2),
    )


def owner(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def on_device(view):
    """The same view of a copy of its whole buffer, and a function that copies that buffer back."""
    if DEVICE == "cpu" or view is None:
        return view, lambda: None
    import cupy

    host = as_strided(owner(view), (owner(view).size,), (view.itemsize,)).view(np.uint8)
    memory = cupy.asarray(host)
    offset = view.ctypes.data - host.ctypes.data if view.size else 0
    placed = cupy.ndarray(view.shape, view.dtype, memory.data + offset, view.strides)
    return placed, lambda: np.copyto(host, memory.get())


def placed(x):
    """Arrays move to the device under test, and all else stays as it is."""
    if isinstance(x, tuple | list):
        return type(x)(map(placed, x))
    return on_device(x)[0] if isinstance(x, np.ndarray) and x.ndim else x


def fetched(result):
    return result if DEVICE == "cpu" else result.get(order="A")


def call(function, a, b, out=None, **keywords):
    """Runs on the device under test, as if on these NumPy arrays."""
    placed_out, fetch = on_device(out)
    arrays = {name: placed(keywords[name]) for name in keywords.keys() & {"args", "group_sizes"}}
    b = on_device(b)[0] if isinstance(b, np.ndarray) else b
    result = function(on_device(a)[0], b, placed_out, **keywords | arrays)
    fetch()
    if out is not None:
        assert result is placed_out
        return out
    return fetched(result)


def matmul(a, b, out=None, **keywords):
    return call(bl.matmul, np.asarray(a), np.asarray(b), out, **keywords)


def gemm(a, b, c=None, **keywords):
    return call(bl.gemm, a, b, c, **keywords)


def pack(b, dtype=None, scales=None, **keywords):
    return bl.pack(placed(b), dtype, placed(scales), **keywords)


def flatmm(a, w, out=None, **keywords):
    return call(bl.flatmm, a, w, out, **keywords)


def plan(a, b, **keywords):
    return bl.plan(placed(a), placed(b), **keywords)


def assert_guards_intact(out):
    out[...] = poison(out.dtype)
    assert owner(out).tobytes() == np.full_like(owner(out), poison(out.dtype)).tobytes()


def check(a, b, out_layout="dense", offset=0, **keywords):
    """Multiplies into a guarded output, and compares with NumPy in higher precision."""
    shape = np.matmul(np.empty(a.shape, bool)[..., :0], np.empty(b.shape, bool)[..., :0, :]).shape
    dtype = dtypes.product_type(a.dtype, b.dtype, keywords.get("dtype"), "unsafe")
    out = matmul(a, b, blank(shape, dtype, out_layout, offset), **keywords)
    result = out.copy()
    assert accuracy.wrong_elements(a, b, result) == 0, plan(a, b, **keywords)
    assert_guards_intact(out)
    return result


def start_python(code, **environment):
    """A new interpreter that has only the variables that a user would."""
    inherited = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0, output
    return output.strip()


def run_python(code, **environment):
    return output_of(start_python(code, **environment))
