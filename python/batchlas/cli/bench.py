"""time checked products beside each installed peer"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from .. import dtypes
from ..bench import libraries, report, suites
from ..bench.cases import CALLS, LAYOUTS, Case
from . import options as typed

EXAMPLES = """\
  batchlas bench                                 the small suite, on the CPU
  batchlas bench --suite views,medium --json results.json
  batchlas bench --shape 20x9x20 --dtype f64     one shape, as MxNxK
  batchlas bench --shape 8x4096x4096 --dtype bf16 --call flatmm
  batchlas bench --suite sizes --plot speed.png
  batchlas bench --suite wide --seed 7           anything, at random
  batchlas bench --device cuda --suite all
"""


def _suites(text: str) -> list[str]:
    names = typed.words(text)
    if not names or not set(names) <= {*suites.NAMES, "all"}:
        raise argparse.ArgumentTypeError(f"{text!r} is not among {', '.join(suites.NAMES)} and all")
    return list(suites.NAMES) if "all" in names else names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--suite", type=_suites, action="extend", help=f"{', '.join(suites.NAMES)} or all")
    add("--seed", type=int, default=suites.DEFAULT_SEED, help="for the random and wide suites")
    add("--shape", type=typed.shape, action="append", help="MxNxK, where K is summed over")
    filters = "for --shape ({}); filters a suite".format
    add("--dtype", type=typed.dtype_list, action="extend", help=filters("float32"))
    add("--layout", type=typed.choice, choices=LAYOUTS, help=filters("dense"))
    add("--call", type=typed.choice, choices=CALLS, help=filters("matmul"))
    add("--batch", type=typed.count, help="matrices in a batch (enough to fill --megabytes)")
    typed.add_device(parser)
    add("--arrays", type=typed.choice, help="whose arrays batchlas gets (dpnp, or torch)")
    add("--megabytes", type=typed.count, help="data for one case (150 on a CPU, 600 on a GPU)")
    add("--rounds", type=typed.count, default=3, help="turns for each contender (3)")
    add("--json", type=typed.new_file, metavar="FILE", help="also save the results")
    picture = {"nargs": "?", "const": Path("batchlas.png"), "metavar": "FILE"}
    add("--plot", type=typed.new_file, help="also draw them (batchlas.png)", **picture)  # type: ignore[arg-type]


def cases_for(options: argparse.Namespace) -> list[Case]:
    cases = [
        case
        for suite in options.suite or ([] if options.shape else ["small"])
        for case in suites.cases(suite, options.seed)
        if case.dtype in (options.dtype or [case.dtype])
        and options.layout in (None, case.layout)
        and options.call in (None, case.call)
    ]
    cases += [
        Case("shapes", m, n, k, dtype, options.layout or "dense", call=options.call or "matmul")
        for m, n, k in options.shape or []
        for dtype in options.dtype or [dtypes.float32]
    ]
    if not cases:
        raise ValueError("no case of the suite has that type, layout and call")
    return [replace(case, batch=options.batch or case.batch) for case in cases]


def run(options: argparse.Namespace) -> None:
    cases = cases_for(options)
    if options.plot:
        from ..bench import plot

        plot.check_format(options.plot)
    found = libraries.installed(options.device)
    if options.arrays not in (None, *(library.name for library in found)):
        raise ValueError(f"--arrays must be one of {', '.join(x.name for x in found)} here")
    found.sort(key=lambda library: library.name != options.arrays)
    results = report.run(cases, found, options.megabytes, options.rounds)
    print(report.text(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if options.plot:
        plot.save(results, options.plot)
