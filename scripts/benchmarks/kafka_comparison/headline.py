"""The plot for the README's first screen, for a reader who knows none of the workloads."""

from matplotlib.figure import Figure

from .results import Results

TITLES = {
    "large": "Large batches\n1 KiB records, 16 partitions",
    "small": "Small records\n100 bytes each, 16 partitions",
    "many": "Many partitions\n1,000 partitions, 100 producers",
}
LABELS = {
    "corelog": "corelog (every record on disk)",
    "kafka": "Kafka (no sync)",
    "kafka-flush": "Kafka (flush.messages=1)",
}


def draw(results: Results, colours: dict[str, str]) -> Figure | None:
    workloads = [it for it in TITLES if it in results.workloads]
    if not workloads:
        return None
    figure = Figure(figsize=(10, 2.2), facecolor="white")
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.06)
    figure.suptitle("MB stored for each second of the broker's CPU (more is better)", weight="bold")
    systems = list(results.systems)
    for index, workload in enumerate(workloads):
        axes = figure.add_subplot(1, len(workloads), index + 1)
        values = [
            results.spread(workload, system, lambda it: it.bytes_per_cpu_second / 1e6).median
            for system in systems
        ]
        labels = [LABELS[it] for it in systems]
        bars = axes.barh(labels, values, color=[colours[it] for it in systems], height=0.7)
        axes.bar_label(bars, [f"{it:,.{int(it < 10)}f}" for it in values], padding=3, size=10)
        axes.set_title(TITLES[workload], loc="left", size=10)
        axes.set(xticks=[], xlim=(0, 1.3 * max(values)))
        axes.invert_yaxis()
        axes.tick_params(left=False, labelleft=index == 0, labelsize=10)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure
