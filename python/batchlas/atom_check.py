"""Tries a matrix instruction on a tiny known product before its first use on a device.

AMD's instructions have been compiled and emulated, but never run. A wrong lane layout would give
wrong sums and no other sign, so it must fail loudly here.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from . import dtypes
from .arrays import Library
from .atoms import ATOMS
from .backends import Queue, launcher
from .device import Device
from .mainloops import register_tiled
from .policy import RegisterTilePolicy
from .problem import Buffer, Problem, dense

_passed: set[tuple[Device, str]] = set()


def is_untried(name: str, device: Device) -> bool:
    return device.is_amd and ATOMS[name].native_on(device) and (device, name) not in _passed


def check(name: str, library: Library, like: Any, queue: Queue) -> None:
    """Runs where the array `like` is, and waits for the result."""
    atom, rng = ATOMS[name], np.random.default_rng(0)
    m, n, k = atom.m, atom.n, atom.k
    # Every type holds these values and their sums exactly.
    low = 0 if atom.input.kind == "u" else -2
    a, b = (rng.integers(low, 3, shape) for shape in ((m, k), (k, n)))
    stored = dtypes.sum_type(atom.input)
    hosts = a.astype(atom.input), b.astype(atom.input), np.full((m, n), 99, stored)
    operands = (
        dense(buffer, x.dtype, (1,), *x.shape) for buffer, x in zip(Buffer, hosts, strict=False)
    )
    value = dtypes.int8 if atom.input == dtypes.int4 else atom.input
    p = replace(Problem(m, n, k, (1,), *operands, value), allow_tf32=True)  # type: ignore[call-arg, arg-type]
    policy = RegisterTilePolicy(m, n, k, atom.lane_rows, atom.lane_cols, 1, 1, atom=name)
    arrays = [library.from_numpy(x.view(np.uint8), like) for x in hosts]
    run = launcher(queue, register_tiled.lower(p, policy, queue.device))
    run([library.inspect(x)[0] for x in arrays], b"", arrays)
    if not np.array_equal(library.to_numpy(arrays[2]).view(stored), a @ b):
        raise RuntimeError(
            f"the instruction {name} gave a wrong product on {queue.device.name} "
            f"({queue.device.arch}). Please report this with the output of `batchlas check`"
        )
    _passed.add((queue.device, name))
