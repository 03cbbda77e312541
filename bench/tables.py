"""Rewrites the tables and the plot in docs from the reports in bench/results."""

import json
import re
import statistics
from pathlib import Path

from tabulate import tabulate

from batchlas.bench import plot, report

ROOT = Path(__file__).parent.parent


def against_xsmm(results: report.Report) -> str:
    """On the small suite, against the faster of libxsmm with and without its prefetches."""
    ratios = [
        min(times) / row["seconds"]["batchlas"]
        for row in results["results"]
        if row["suite"] == "small"
        and (times := [time for name, time in row["seconds"].items() if "xsmm" in name])
    ]
    if not ratios:
        return ""
    return (
        f"On the {len(ratios)} real, dense cases of the small suite, batchlas is "
        f"{statistics.geometric_mean(ratios):.2f}x libxsmm (worst case {min(ratios):.2f}x)."
    )


def section(results: report.Report) -> str:
    if results["format_version"] != report.FORMAT_VERSION:
        raise ValueError(f"cannot read results of format version {results['format_version']}")
    ratios = report.ratios(results)
    summary = [[suite, f"{mean:.2f}x", f"{worst:.2f}x"] for suite, (mean, worst) in ratios.items()]
    parts = [
        report.heading(results),
        tabulate(summary, ["suite", "geometric mean", "worst case"], "github"),
        against_xsmm(results),
    ]
    return "\n\n".join(filter(None, parts))


def cases(name: str, results: report.Report) -> str:
    parts = [f"# Every case of `bench/results/{name}`", report.heading(results)]
    for suite in report.ratios(results):
        rows = [row for row in results["results"] if row["suite"] == suite]
        parts += [f"## {suite}", report.table(rows, "github")]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    page = ROOT / "docs" / "performance.md"
    text = page.read_text()
    for path in sorted((ROOT / "bench" / "results").glob("*.json")):
        start, end = f"<!-- {path.name} -->", f"<!-- end of {path.name} -->"
        before, _, after = re.split(f"{re.escape(start)}|{re.escape(end)}", text)
        results, details = json.loads(path.read_text()), f"results/{path.stem}.md"
        text = f"{before}{start}\n{section(results)}\n\n[Every case]({details})\n{end}{after}"
        (page.parent / details).write_text(cases(path.name, results))
    page.write_text(text)
    cpu = json.loads((ROOT / "bench" / "results" / "cpu.json").read_text())
    sizes = [row for row in cpu["results"] if row["suite"] == "sizes"]
    plot.save(cpu | {"results": sizes}, ROOT / "docs" / "speed.png")


if __name__ == "__main__":
    main()
