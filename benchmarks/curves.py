"""Plots the best kernel's time against the time spent tuning."""

import math
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

Curves = dict[str, list[tuple[float, float]]]
"""For each tuner, points of seconds of tuning and milliseconds a call."""

_COLUMNS = 3


def plot(workloads: dict[str, Curves], path: Path) -> None:
    rows = math.ceil(len(workloads) / _COLUMNS)
    figure = Figure(figsize=(10, 2.8 * rows), layout="constrained")
    for number, (name, curves) in enumerate(workloads.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, number, title=name, xscale="log")
        for tuner, points in curves.items():
            axes.step(*zip(*sorted(points), strict=True), "o-", where="post", label=tuner)
        # An early leader can be tens of times slower, and would flatten the rest.
        axes.set_ylim(0, 2.5 * max(points[-1][1] for points in curves.values()))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.supxlabel("Seconds of tuning")
    figure.supylabel("Milliseconds a call")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plot"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
