"""The project's targets against Kafka, and whether a comparison meets them.

A figure is worked out within each round, so that the machine's drift cancels, and its median is
judged. A target is left out if the run did not measure it.
"""

from collections.abc import Iterator
from statistics import median

from benchmarks.load.workloads import WORKLOADS
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target, ratios

from .results import Measure, Results, latency, megabytes_per_second

NAMES = {"kafka": "Kafka", "kafka-flush": "Kafka with `flush.messages=1`"}
SATURATING = ["large", "small", "many"]
# The least multiples of Kafka's work per CPU-second, and of its rate.
EFFICIENCY = dict.fromkeys(SATURATING, 5.0) | {
    "json-lz4": 5,
    "json-snappy": 5,
    "json-zstd": 3.5,
    "json-gzip": 3,
}
SINGLE_RATES = {"single-8": 1.5, "single-200": 4}


def assess(results: Results) -> list[Target]:
    checks = [efficiency, rate, synced_rate, single_rate, commits, fanout, cold]
    checks += [synced_latency, default_latency, isolation, cross_check]
    return [target for check in checks for target in check(results)]


def against(
    results: Results,
    workload: str,
    peer: str,
    subject: str,
    measure: Measure,
    unit: str,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Iterator[Target]:
    if results.has(workload, "corelog", peer):
        figure = Figure(results.ratio(workload, peer, measure), at_least, at_most)
        medians = both(results, workload, peer, measure, unit)
        yield Target(workload, f"{subject}, against {NAMES[peer]}", [figure], medians)


def both(
    results: Results, workload: str, peer: str, measure: Measure, unit: str
) -> dict[str, tuple[float, str]]:
    systems = {"corelog": "corelog", "Kafka": peer}
    return {
        name: (results.spread(workload, it, measure).median, unit) for name, it in systems.items()
    }


def efficiency(results: Results) -> Iterator[Target]:
    for name, at_least in EFFICIENCY.items():
        yield from against(
            results,
            name,
            "kafka",
            "durable bytes per CPU-second",
            lambda it: it.bytes_per_cpu_second / 1e6,
            "MB",
            at_least=at_least,
        )


def rate(results: Results) -> Iterator[Target]:
    """Kafka writes to memory, so the device may keep any durable broker from doubling its rate."""
    for name in SATURATING:
        if not results.has(name, "corelog", "kafka"):
            continue
        figures = [
            Figure(results.ratio(name, "kafka", megabytes_per_second), at_least=2, of="Kafka")
        ]
        medians = both(results, name, "kafka", megabytes_per_second, "MB/s")
        if device := results.durable_rates.get(name):
            ours = [
                it.bytes_per_second * results.replicas for it in results.rounds(name, "corelog")
            ]
            figures.append(Figure(ratios(ours, device), at_least=0.85, of="fio"))
            medians["fio"] = median(device) / 1e6, "MB/s"
        yield Target(name, "rate before the final flush", figures, medians)


def single_rate(results: Results) -> Iterator[Target]:
    for name, at_least in SINGLE_RATES.items():
        yield from against(
            results,
            name,
            "kafka",
            "rate",
            lambda it: it.client["records_per_second"],
            "records/s",
            at_least=at_least,
        )


def commits(results: Results) -> Iterator[Target]:
    return against(
        results,
        "commits",
        "kafka",
        "commits per CPU-second",
        lambda it: it.client["commits"] / it.cpu_seconds,
        "commits",
        at_least=4,
    )


def synced_rate(results: Results) -> Iterator[Target]:
    return against(
        results,
        "many",
        "kafka-flush",
        "rate",
        lambda it: it.flushed_bytes_per_second / 1e6,
        "MB/s",
        at_least=10,
    )


def fanout(results: Results) -> Iterator[Target]:
    # The generator fails unless every consumer gets every record.
    consumers = WORKLOADS["fanout"].number("--consumers")
    return against(
        results,
        "fanout",
        "kafka",
        "CPU per delivered byte",
        lambda it: 1e9 / (it.bytes_per_cpu_second * consumers),
        "ns",
        at_most=1,
    )


def cold(results: Results) -> Iterator[Target]:
    if not results.has("cold", "corelog", "kafka"):
        return
    figures = [
        Figure(results.ratio("cold", "kafka", megabytes_per_second), at_least=1.2, of="Kafka")
    ]
    medians = both(results, "cold", "kafka", megabytes_per_second, "MB/s")
    if device := results.device_reads:
        pairs = zip(results.rounds("cold", "corelog"), device, strict=True)
        shares = Spread.of(ours.bytes_per_second / fio for ours, fio in pairs)
        figures.append(Figure(shares, at_least=0.9, of="fio"))
        medians["fio"] = median(device) / 1e6, "MB/s"
    client = results.spread("cold", "corelog", lambda it: it.client["client_cpu_share"])
    medians["corelog's client"] = client.median, "cores"
    yield Target("cold", "rate of reading from the device", figures, medians)


def synced_latency(results: Results) -> Iterator[Target]:
    p99 = latency("end_to_end", "p99")
    return against(results, "tail", "kafka-flush", "end-to-end p99", p99, "ms", at_most=0.5)


def default_latency(results: Results) -> Iterator[Target]:
    for percentile, at_most in ("p99", 0.5), ("p99_9", None):
        measure = latency("end_to_end", percentile)
        subject = f"end-to-end {percentile.replace('_', '.')}"
        for target in against(results, "tail", "kafka", subject, measure, "ms", at_most=at_most):
            if device := [it[percentile] for it in results.durable_writes]:
                target.medians["fio's durable write"] = median(device), "ms"
            yield target


def isolation(results: Results) -> Iterator[Target]:
    if not (results.has("tail", "corelog") and results.has("replay", "corelog")):
        return
    p99 = latency("produce", "p99")
    busy, quiet = (list(map(p99, results.rounds(it, "corelog"))) for it in ("replay", "tail"))
    medians = {"`replay`": (median(busy), "ms"), "`tail`": (median(quiet), "ms")}
    subject = "corelog's produce p99, against `tail`"
    yield Target("replay", subject, [Figure(ratios(busy, quiet), at_most=1.5)], medians)


def cross_check(results: Results) -> Iterator[Target]:
    """Only shown. The client's share of its core says whether the client set the rate."""
    checks = {it.system: it for it in results.cross_checks}
    if not {"corelog", "kafka"} <= set(checks):
        return
    ours, theirs = checks["corelog"], checks["kafka"]
    clients = {
        "corelog's client": (ours.client_cpu_share, "cores"),
        "Kafka's client": (theirs.client_cpu_share, "cores"),
    }
    for subject, unit, a, b in [
        ("rate", "MB/s", ours.bytes_per_second, theirs.bytes_per_second),
        ("bytes per CPU-second", "MB", ours.bytes_per_cpu_second, theirs.bytes_per_cpu_second),
    ]:
        medians = {"corelog": (a / 1e6, unit), "Kafka": (b / 1e6, unit)} | clients
        figures = [Figure(ratios([a], [b]))]
        yield Target("kafka-producer-perf-test", f"{subject}, against Kafka", figures, medians)
