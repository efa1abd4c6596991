"""A comparison's results as Markdown tables."""

from collections import Counter
from itertools import product
from statistics import median

from benchmarks.load.workloads import WORKLOADS
from benchmarks.measurement.tables import Spread, number, table, with_range
from benchmarks.measurement.verdicts import target_table

from .results import Measure, Results, cautions, latency, megabytes_per_second
from .targets import assess

RATES: dict[str, Measure] = {
    "MB/s": megabytes_per_second,
    "MB/s with the flush": lambda it: it.flushed_bytes_per_second / 1e6,
    "MB per CPU-second": lambda it: it.bytes_per_cpu_second / 1e6,
    "resident MB": lambda it: it.resident_bytes / 1e6,
}
LOADS: dict[str, Measure] = {
    "broker cores": lambda it: it.cores_busy,
    "client cores": lambda it: it.client["client_cpu_share"],
}
LATENCIES: dict[str, Measure] = {
    f"{kind.replace('_', ' ')} {percentile.replace('_', '.')}, ms": latency(kind, percentile)
    for kind, percentile in product(["produce", "end_to_end"], ["p50", "p99", "p99_9"])
}
DELIVERED: dict[str, Measure] = {
    "records/s": lambda it: it.client["records_per_second"],
    "replayed MB/s": lambda it: it.client.get("replayed_bytes_per_second", 0) / 1e6,
}
RECORDS: dict[str, Measure] = {
    "records/s": lambda it: it.client["records_per_second"],
    "MB/s on the wire": lambda it: it.client["wire_bytes_per_second"] / 1e6,
    "records per CPU-second": lambda it: it.client["records"] / it.cpu_seconds,
    "produce p99, ms": latency("produce", "p99"),
}
COMMITS: dict[str, Measure] = {
    "commits/s": lambda it: it.client["commits_per_second"],
    "commits per CPU-second": lambda it: it.client["commits"] / it.cpu_seconds,
    "commit p50, ms": latency("commit", "p50"),
    "commit p99, ms": latency("commit", "p99"),
}


def medians(
    results: Results, workloads: list[str], measures: dict[str, Measure]
) -> list[list[str]]:
    return [
        [*pair, *(number(results.spread(*pair, it).median) for it in measures.values())]
        for pair in product(workloads, results.systems)
        if results.has(*pair)
    ]


def ratios(results: Results, workloads: list[str], measures: dict[str, Measure]) -> str:
    peers = [it for it in results.systems if it != "corelog"]
    rows = [
        [*pair, *(with_range(results.ratio(*pair, it)) for it in measures.values())]
        for pair in product(workloads, peers)
        if results.has(*pair, "corelog")
    ]
    title = "corelog divided by Kafka: median and range of the rounds"
    return table(title, ["workload", "against", *(it.split(",")[0] for it in measures)], rows)


def limited(
    results: Results, title: str, workloads: list[str], measures: dict[str, Measure]
) -> str:
    rows = [[*row, results.limit(*row[:2])] for row in medians(results, workloads, measures)]
    return table(title, ["workload", "system", *measures, "limit"], rows)


def render(results: Results) -> str:
    saturating = [it for it in results.workloads if WORKLOADS[it].saturates]
    paced = [it for it in results.workloads if WORKLOADS[it].is_paced]
    draining = [it for it in results.workloads if WORKLOADS[it].drains]
    idempotent = [it for it in results.workloads if WORKLOADS[it].is_idempotent]
    committing = [it for it in results.workloads if WORKLOADS[it].commits]
    reads = {it: RATES[it] for it in ("MB/s", "MB per CPU-second")}
    latencies = LATENCIES | DELIVERED | LOADS
    starts = [
        [
            system,
            with_range(Spread.of(it.seconds * 1000 for it in starts)),
            number(median(it.resident_bytes / 1e6 for it in starts)),
        ]
        for system, starts in results.starts.items()
    ]
    checks = [
        [
            it.system,
            *map(number, [it.bytes_per_second / 1e6, it.bytes_per_cpu_second / 1e6]),
            number(it.client_cpu_share),
        ]
        for it in results.cross_checks
    ]
    cautioned = Counter(
        (it.workload, it.system, caution) for it in results.trials for caution in cautions(it)
    )
    method = dict(results.method)
    if results.device_bytes_per_second:
        method["device, by fio"] = f"{number(results.device_bytes_per_second / 1e6)} MB/s"
    method |= {name: f"`{it}`" for name, it in (results.systems | results.workloads).items()}
    sections = [
        target_table(assess(results)),
        limited(results, "Saturating workloads", saturating, RATES | LOADS),
        ratios(results, saturating, RATES),
        limited(results, "Idempotent producers of JSON", idempotent, RECORDS),
        limited(results, "Offset commits", committing, COMMITS | LOADS),
        ratios(results, committing, COMMITS),
        table(
            "Fixed-rate workloads",
            ["workload", "system", *latencies],
            medians(results, paced, latencies),
        ),
        ratios(results, paced, LATENCIES),
        limited(results, "Cold reads", draining, reads | LOADS),
        table("Start-up", ["system", "ms to the first produce", "resident MB then"], starts),
        table(
            "kafka-producer-perf-test",
            ["system", "MB/s", "MB per CPU-second", "client cores"],
            checks,
        ),
        table(
            "Cautions",
            ["workload", "system", "caution", "rounds"],
            [[*key, str(count)] for key, count in cautioned.items()],
        ),
        table("Method", ["item", "value"], method.items()),
    ]
    return "".join(sections).rstrip() + "\n"
