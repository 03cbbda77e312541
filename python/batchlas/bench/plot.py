"""A report as a picture: speed against size, and against the device's limit."""

import math
import re
from pathlib import Path

from .measure import OURS
from .report import Report

try:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
except ImportError as error:
    raise RuntimeError(f"--plot needs batchlas's [plot] extra ({error})") from error


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} must end in .png, .svg, .pdf or another picture format")


def save(report: Report, path: Path) -> None:
    rows = sorted(
        (
            (math.prod(map(int, re.findall(r"\d+", row["case"])[:3])) ** (1 / 3), row)
            for row in report["results"]
        ),
        key=lambda pair: pair[0],
    )
    # Lines would suggest a trend between cases that differ in more than their size.
    alike = len({row["case"].partition(" ")[2] for _, row in rows}) == 1
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    speed, share = figure.subplots(1, 2)
    for name in dict.fromkeys(name for _, row in rows for name in row["seconds"]):
        sizes, gflops, shares = zip(
            *(
                (size, row["gflops"] * pace, 100 * row["share_of_limit"] * pace)
                for size, row in rows
                if (pace := row["seconds"][OURS] / row["seconds"].get(name, math.inf))
            ),
            strict=True,
        )
        for axes, values in ((speed, gflops), (share, shares)):
            axes.plot(sizes, values, "o-" if alike else "o", markersize=4, label=name)
    speed.set(yscale="log", ylabel="GFLOP/s")
    share.set(ylabel="% of the memory or arithmetic limit", ylim=(0, None))
    for axes in (speed, share):
        axes.set_xscale("log", base=2)
        axes.set_xlabel("size (geometric mean of M, N and K)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    speed.legend()
    figure.suptitle(f"{report['device']}, {report['units']} compute units")
    figure.savefig(path, dpi=110)
