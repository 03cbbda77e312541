"""Runs matmul's fixed suites on the CPU, with libxsmm beside the peers where it can be.

Needs a C compiler and libxsmm 1.17 (Debian's libxsmm-dev). Usage: with_xsmm.py RESULTS.json
"""

import ctypes
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from batchlas.bench import libraries, report, suites
from batchlas.bench.libraries import Run
from batchlas.bench.measure import Contender


def build() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("xsmm.c"), Path(folder, "xsmm.so")
        flags = ["-O2", "-fopenmp", "-shared", "-fPIC", "-lxsmm", "-lxsmmnoblas", "-lm"]
        subprocess.run(["cc", source, "-o", library, *flags], check=True)
        function = ctypes.CDLL(str(library)).xsmm_batch
    number, address = ctypes.c_int, ctypes.c_void_p
    function.argtypes = [number, ctypes.c_long, *[number] * 3, *[address] * 3, number]
    return function


def multiply(function: Any, prefetch: bool, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Any:
    addresses = (x.ctypes.data for x in (a, b, c))
    if not function(a.itemsize, *c.shape, a.shape[2], *addresses, prefetch):
        raise TypeError("libxsmm has no kernel for this shape")
    return c


def runs(function: Any, prefetch: bool, workload: Any) -> list[Run]:
    case = workload.case
    plain = case.call == "matmul" and case.layout == "dense" and case.dtype.char in "fd"
    if not plain or max(case.m, case.n, case.k) > 128:
        raise TypeError("libxsmm is for small, dense, real matrices")
    return [functools.partial(multiply, function, prefetch, *workload.arrays)]


def main(results_file: str) -> None:
    found, function = libraries.installed("cpu"), build()
    numpy = next(library for library in found if library.name == "numpy")
    references = [
        Contender(name, numpy, functools.partial(runs, function, prefetch))
        for name, prefetch in (("libxsmm", False), ("libxsmm+prefetch", True))
    ]
    fixed = [case for suite in suites.FIXED.values() for case in suite]
    cases = [case for case in fixed if case.call in ("matmul", "gelu")]
    results = report.run(cases, found, references=references)
    print(report.text(results))
    Path(results_file).write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
