"""The `batchlas` command."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import __version__, dtypes
from .bench import libraries, report
from .bench.cases import LAYOUTS, SUITES, Case

_EXAMPLES = """\
examples:
  batchlas bench                                 the small suite, on the CPU
  batchlas bench --suite views,medium --json results.json
  batchlas bench --shape 20x9x20 --dtype f64     one shape, as MxNxK
  batchlas bench --device cuda --suite all
"""


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,;]+", text.lower()) if word]


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[\s,;x*\u00d7]\s*", text.lower().strip("()[] "))
    if len(sizes) not in (1, 3) or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK in positive whole numbers")
    return tuple(map(int, sizes)) * (3 // len(sizes))


def _dtypes(text: str) -> list[dtypes.DType]:
    known = {short: dtype for dtype, short in dtypes.KERNEL_NAMES.items()}
    known |= {dtype.name: dtype for dtype in dtypes.KERNEL_NAMES}
    known |= {"half": dtypes.float16, "single": dtypes.float32, "double": dtypes.float64}
    names = [word.replace("fp", "f") for word in _words(text)]
    if not names or not set(names) <= known.keys():
        choices = ", ".join(dtype.name for dtype in dtypes.KERNEL_NAMES)
        raise argparse.ArgumentTypeError(f"{text!r} is not among {choices}")
    return [known[name] for name in names]


def _suites(text: str) -> list[str]:
    names = _words(text)
    if not names or not set(names) <= {*SUITES, "all"}:
        raise argparse.ArgumentTypeError(f"{text!r} is not among {', '.join(SUITES)} and all")
    return list(SUITES) if "all" in names else names


def _choice(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def _count(text: str) -> int:
    if not text.strip().replace("_", "").isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="batchlas", description="Batched matrix multiplication.")
    parser.add_argument("--version", action="version", version=__version__)
    bench = parser.add_subparsers(dest="command", required=True).add_parser(
        "bench",
        help="time checked products beside each installed peer",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = bench.add_argument
    add("--suite", type=_suites, action="extend", help=f"{', '.join(SUITES)} or all")
    add("--shape", type=_shape, action="append", help="MxNxK, where K is summed over")
    add("--dtype", type=_dtypes, action="extend", help="for --shape (float32); filters a suite")
    add("--layout", type=_choice, choices=LAYOUTS, help="for --shape (dense); filters a suite")
    add("--batch", type=_count, help="matrices in a batch (enough to fill --megabytes)")
    add("--device", type=_choice, choices=libraries.DEVICES, default="cpu", help="gpu is SYCL's")
    add("--arrays", type=_choice, help="the library whose arrays batchlas gets (dpnp, or torch)")
    add("--megabytes", type=_count, help="data for one case (150 on a CPU, 600 on a GPU)")
    add("--rounds", type=_count, default=3, help="turns for each contender (3)")
    add("--json", type=Path, metavar="FILE", help="also save the results")
    return parser


def cases_for(options: argparse.Namespace) -> list[Case]:
    cases = [
        case
        for suite in options.suite or ([] if options.shape else ["small"])
        for case in SUITES[suite]
        if case.dtype in (options.dtype or [case.dtype]) and options.layout in (None, case.layout)
    ]
    cases += [
        Case("shapes", m, n, k, dtype, options.layout or "dense")
        for m, n, k in options.shape or []
        for dtype in options.dtype or [dtypes.float32]
    ]
    if not cases:
        raise ValueError("no case of the suite has that type and layout")
    return [replace(case, batch=options.batch) for case in cases]


def _bench(options: argparse.Namespace) -> None:
    cases = cases_for(options)
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise ValueError(f"{options.json} is not a file name in an existing folder")
    found = libraries.installed(options.device)
    if options.arrays not in (None, *(library.name for library in found)):
        raise ValueError(f"--arrays must be one of {', '.join(x.name for x in found)} here")
    found.sort(key=lambda library: library.name != options.arrays)
    results = report.run(cases, found, options.megabytes, options.rounds)
    print(report.text(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_args(arguments)
    try:
        _bench(options)
    except (MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"batchlas: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
