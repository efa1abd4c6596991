"""The project's targets against Kafka, and whether a comparison meets them.

A figure is worked out within each round, so that the machine's drift cancels, and its median is
judged. A target is left out if the run did not measure it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.load.workloads import WORKLOADS
from benchmarks.measurement.tables import Spread

from .results import Measure, Results, latency, megabytes_per_second

NAMES = {"kafka": "Kafka", "kafka-flush": "Kafka with `flush.messages=1`"}


@dataclass(frozen=True)
class Figure:
    spread: Spread
    at_least: float | None = None
    at_most: float | None = None
    # What it is a multiple of, where a target has more than one figure.
    of: str = ""

    @property
    def is_met(self) -> bool:
        it = self.spread.median
        return (self.at_least or 0) <= it <= (self.at_most or it)


@dataclass(frozen=True)
class Target:
    workload: str
    subject: str
    # Any one of them meets it.
    figures: Sequence[Figure]
    # What the figures are made of, each with its unit.
    medians: dict[str, tuple[float, str]]

    @property
    def verdict(self) -> str:
        """Nothing for a figure that is only shown."""
        if not any(it.at_least or it.at_most for it in self.figures):
            return ""
        return "met" if any(it.is_met for it in self.figures) else "**missed**"


def assess(results: Results) -> list[Target]:
    checks = [efficiency, synced_rate, fanout, cold, synced_latency, default_latency, isolation]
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
    for name in results.workloads:
        if name in ("large", "small", "many"):
            yield from against(
                results,
                name,
                "kafka",
                "durable bytes per CPU-second",
                lambda it: it.bytes_per_cpu_second / 1e6,
                "MB",
                at_least=2,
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
    if not (results.has("tail", "corelog", "kafka") and results.durable_writes):
        return
    for percentile, at_most in ("p99", 1), ("p99_9", None):
        measure = latency("end_to_end", percentile)
        ours, theirs = (map(measure, results.rounds("tail", it)) for it in ("corelog", "kafka"))
        device = [it[percentile] for it in results.durable_writes]
        rounds = zip(ours, theirs, device, strict=True)
        shares = Spread.of(corelog / (kafka + 2 * write) for corelog, kafka, write in rounds)
        name = percentile.replace("_", ".")
        subject = f"end-to-end {name}, against Kafka's plus twice a durable write's"
        medians = both(results, "tail", "kafka", measure, "ms") | {"fio": (median(device), "ms")}
        yield Target("tail", subject, [Figure(shares, at_most=at_most)], medians)


def isolation(results: Results) -> Iterator[Target]:
    if not (results.has("tail", "corelog") and results.has("replay", "corelog")):
        return
    p99 = latency("produce", "p99")
    busy, quiet = (list(map(p99, results.rounds(it, "corelog"))) for it in ("replay", "tail"))
    ratios = Spread.of(a / b for a, b in zip(busy, quiet, strict=True))
    medians = {"`replay`": (median(busy), "ms"), "`tail`": (median(quiet), "ms")}
    subject = "corelog's produce p99, against `tail`"
    yield Target("replay", subject, [Figure(ratios, at_most=1.5)], medians)
