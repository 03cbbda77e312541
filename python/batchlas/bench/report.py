"""Runs cases, and presents the results as a JSON document and as a table."""

import statistics
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from .. import __version__
from .cases import Case
from .libraries import Library
from .limits import Limits
from .measure import OURS, Contender, measure

FORMAT_VERSION = 1
#: In seconds. Shorter calls are listed, but left out of the wide suite's summary.
SHORTEST_WIDE_CALL = 1e-3

type Report = dict[str, Any]


def default_megabytes(library: Library) -> int:
    """Well past the last-level cache."""
    return 150 if library.device.is_cpu else 600


def run(
    cases: Sequence[Case],
    libraries: Sequence[Library],
    megabytes: int | None = None,
    rounds: int = 3,
    references: Sequence[Contender] = (),
) -> Report:
    device = libraries[0].device
    total_bytes = (megabytes or default_megabytes(libraries[0])) * 10**6
    limits = Limits(libraries, total_bytes, square=768 if device.is_cpu else 2048)
    results, names = [], {library.name for library in libraries}
    cases = [case for case in cases if case.arrays in names or not case.alone]
    for case in (progress := tqdm(cases, unit="case", leave=False, disable=None)):
        progress.set_description(case.name)
        timing = measure(case, libraries, total_bytes, rounds, references)
        ours = timing.seconds[OURS]
        peers = {x.name: timing.seconds[x.name] for x in libraries if x.name in timing.seconds}
        best = min(peers, key=peers.__getitem__, default=None)
        results.append(
            {
                "suite": case.suite,
                "case": case.name,
                "batch": timing.batch,
                "calls": timing.calls,
                "arrays": timing.arrays,
                "seconds": timing.seconds,
                "skipped": timing.skipped,
                "gflops": timing.flops / ours / 1e9,
                "gigabytes_per_second": timing.bytes_moved / ours / 1e9,
                "share_of_limit": limits.floor(timing) / ours,
                "fastest_peer": best,
                "ratio": best and peers[best] / ours,
            }
        )
    return {
        "format_version": FORMAT_VERSION,
        "device": device.name,
        "units": device.units,
        "versions": {OURS: __version__, **{x.name: x.module.__version__ for x in libraries}},
        "megabytes": total_bytes // 10**6,
        "memory_gigabytes_per_second": limits.bandwidth / 1e9,
        "peak_gflops": {name: rate / 1e9 for name, rate in limits.flop_rates.items()},
        "results": results,
    }


def heading(report: Report) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return (
        f"{report['device']} ({report['units']} compute units); {versions}. "
        f"Memory bandwidth {report['memory_gigabytes_per_second']:.0f} GB/s."
    )


def table(results: Sequence[dict[str, Any]], style: str = "simple") -> str:
    names = dict.fromkeys(name for row in results for name in row["seconds"])
    rows = [
        [
            row["case"],
            row["batch"],
            *(row["seconds"][name] * 1e3 if name in row["seconds"] else None for name in names),
            round(row["gflops"]),
            round(row["gigabytes_per_second"]),
            f"{row['share_of_limit']:.0%}",
            row["ratio"] and f"{row['ratio']:.2f}x",
        ]
        for row in results
    ]
    headers = [
        "MxNxK",
        "batch",
        *(f"{x} ms" for x in names),
        "GFLOP/s",
        "GB/s",
        "of limit",
        "ratio",
    ]
    return tabulate(rows, headers, style, floatfmt=".3g", missingval="-", stralign="right")


def _counts(row: dict[str, Any]) -> bool:
    if row["suite"] != "wide":
        return True
    slower = max(row["seconds"][name] for name in (OURS, row["fastest_peer"]))
    return bool(slower / row["calls"] >= SHORTEST_WIDE_CALL)


def ratios(report: Report) -> dict[str, tuple[float, float]]:
    """For each suite, the geometric mean and the least of the ratios to the fastest peer."""
    by_suite: dict[str, list[float]] = {}
    for row in report["results"]:
        if row["ratio"] and _counts(row):
            by_suite.setdefault(row["suite"], []).append(row["ratio"])
    return {suite: (statistics.geometric_mean(x), min(x)) for suite, x in by_suite.items()}


def text(report: Report) -> str:
    lines = [heading(report), "", table(report["results"]), ""]
    lines += [
        f"{row['case']}: {peer} gave a wrong result and was left out"
        for row in report["results"]
        for peer, why in row["skipped"].items()
        if why == "wrong result"
    ]
    lines += [
        f"{suite}: {mean:.2f}x the fastest peer (geometric mean), worst case {worst:.2f}x"
        for suite, (mean, worst) in ratios(report).items()
    ]
    return "\n".join([*lines, "Every result of batchlas was checked against NumPy."])
