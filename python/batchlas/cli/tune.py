"""time the best policies for a product, and save the winner"""

import argparse

from .. import dtypes, tuner, tuning, weights
from ..bench import libraries, report
from ..bench.batches import Batch
from ..bench.cases import LAYOUTS, Case
from . import options as typed

EXAMPLES = """\
  batchlas tune --shape 20x9x20 --dtype f64 --batch 100000
  batchlas tune --shape 64 --layout b-transposed --budget 60 --device cuda
  batchlas tune --shape 16x4096x4096 --dtype bf16 --flatmm
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", type=typed.shape, action="append", required=True, help="MxNxK")
    add("--dtype", type=typed.dtype_list, action="extend", help="of the operands (float32)")
    add("--layout", type=typed.choice, choices=LAYOUTS, default="dense")
    add("--batch", type=typed.count, help="it serves sizes up to the same power of two (as bench)")
    add("--flatmm", action="store_true", help="for packed weights, with no batch")
    add("--budget", type=typed.seconds, default=15, help="seconds for each product (15)")
    typed.add_device(parser)


def run(options: argparse.Namespace) -> None:
    # NumPy has every type, and tuning holds for the arrays of any library on the same device.
    library = min(libraries.installed(options.device), key=lambda x: x.name != "numpy")
    total_bytes = report.default_megabytes(library) * 10**6
    for m, n, k in options.shape:
        for dtype in options.dtype or [dtypes.float32]:
            case = Case("", m, n, k, dtype, options.layout, 1 if options.flatmm else options.batch)
            a, b, _ = Batch(case, library, total_bytes).arrays
            if options.flatmm:
                a, b = a.reshape(m, k), weights.pack(b.reshape(k, n))
            print(tuner.tune(a, b, budget=options.budget), end="\n\n")
    print(f"saved in {tuning.directory()}")
