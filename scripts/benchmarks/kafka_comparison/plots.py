"""A comparison's results as small SVG files."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.load.workloads import WORKLOADS
from benchmarks.measurement.tables import number

from . import headline
from .markdown import RATES
from .results import Measure, Results, latency

COLOURS = {"corelog": "#0072b2", "kafka": "#d55e00", "kafka-flush": "#e69f00"}
PERCENTILES = ["p50", "p90", "p99", "p99_9", "max"]


def draw_bars(axes: Axes, results: Results, workload: str, measure: Measure) -> None:
    """Medians, with whiskers for the range of the rounds."""
    for system in results.systems:
        it = results.spread(workload, system, measure)
        whisker = [[it.median - it.least], [it.most - it.median]]
        bars = axes.bar(system, it.median, yerr=whisker, color=COLOURS[system], capsize=3)
        axes.bar_label(bars, [number(it.median)], padding=2)
    axes.margins(y=0.15)


def draw_percentiles(axes: Axes, results: Results, workload: str) -> None:
    names = [it.replace("_", ".") for it in PERCENTILES]
    for system in results.systems_of(workload):
        spreads = [
            results.spread(workload, system, latency("end_to_end", it)) for it in PERCENTILES
        ]
        axes.plot(names, [it.median for it in spreads], "o-", color=COLOURS[system], label=system)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend(frameon=False)


def write(results: Results, folder: Path) -> None:
    # Text stays text, and the same results give the same bytes.
    matplotlib.rc("svg", fonttype="none", hashsalt="corelog")
    matplotlib.rc("font", size=9)
    saturating = [it for it in results.workloads if WORKLOADS[it].saturates]
    paced = [it for it in results.workloads if WORKLOADS[it].is_paced]
    for name, label, workloads in [
        ("throughput", "MB/s with the flush", saturating),
        ("efficiency", "MB per CPU-second", saturating),
        ("latency", "end-to-end latency, ms", paced),
    ]:
        if not workloads:
            continue
        figure = Figure(figsize=(2.8 * len(workloads), 2.6), layout="constrained")
        for index, workload in enumerate(workloads):
            axes = figure.add_subplot(1, len(workloads), index + 1)
            axes.set(title=workload, ylabel="" if index else label)
            axes.spines[["top", "right"]].set_visible(False)
            if label in RATES:
                draw_bars(axes, results, workload, RATES[label])
            else:
                draw_percentiles(axes, results, workload)
        save(figure, folder / f"{name}.svg")
    if summary := headline.draw(results, COLOURS):
        save(summary, folder / "headline.svg")


def save(figure: Figure, file: Path) -> None:
    figure.savefig(file, metadata={"Date": None, "Creator": None})
