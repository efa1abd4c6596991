"""What it costs a broker to compress JSON that producers send uncompressed."""

import argparse
import json
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from benchmarks.measurement.accounting import Reading, compiler_cpu
from benchmarks.measurement.order import rotated
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.kafka import WORKLOAD_WARM_UP
from benchmarks.systems.system import System, when_ready
from harness import wire
from harness.workspace import say

from .brokers import Brokers

TOPIC, PARTITIONS = "compression", 16
CODECS = ["gzip", "snappy", "lz4", "zstd"]
# A batch of these is about 16 KiB, the Java producer's default.
RECORDS, BATCHES = 75, 64
# No codec lets one core take more, in bytes a second as stored.
FASTEST = 400e6


def order(source: random.Random) -> bytes:
    items = [{"sku": f"SKU-{source.randrange(5000)}", "count": source.randint(1, 5)} for _ in "ab"]
    fields = {
        "id": f"{source.getrandbits(64):016x}",
        "customer": f"customer-{source.randrange(100_000)}",
        "state": source.choice(["created", "paid", "shipped", "returned"]),
        "total": source.randrange(100_000) / 100,
        "time": 1_800_000_000_000 + source.randrange(60_000),
        "items": items,
    }
    return json.dumps(fields).encode()


def megabytes_per_cpu_second(
    brokers: Brokers, system: System, codec: str, batches: Sequence[bytes], load: tuple[int, float]
) -> float:
    """The load is a number of connections, and the seconds for which they write."""
    connections, seconds = load
    system.ensure_running()
    usual, system.topic_settings = system.topic_settings, {"compression.type": codec}
    system.ensure_topic(TOPIC, PARTITIONS)
    system.topic_settings = usual
    with system.connect() as link:
        when_ready(lambda: link.produce(TOPIC, PARTITIONS, batches[0]))
        share = link.fetch(TOPIC, 1, 0, 1) / len(batches[0])

    def write(deadline: float) -> int:
        written, turns = 0, cycle(batches)
        with system.connect() as link:
            while time.monotonic() < deadline:
                link.produce(TOPIC, PARTITIONS, batch := next(turns))
                written += PARTITIONS * len(batch)
        return written

    idle = brokers.idle(system)
    compiled, start = system.total(compiler_cpu), Reading.take(idle)
    with ThreadPoolExecutor(connections) as threads:
        written = sum(threads.map(write, [time.monotonic() + seconds] * connections)) / 1e6
    system.sync()
    spent = Reading.take(idle) - start
    cpu = max(spent.cpu - max(0, system.total(compiler_cpu) - compiled), 0.01)
    system.discard_data()
    rates = f"{written / spent.clock:.0f} MB/s, {written / cpu:.0f} MB per CPU-second"
    say(f"compression, {codec}, {system.name}: {rates}, stored at {share:.1%}")
    return written / cpu


def measure(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    warm_up = options.jvm_warm_up * WORKLOAD_WARM_UP
    brokers.require_space(FASTEST * max(options.duration, warm_up), "--duration")
    source, kafka, targets = random.Random(0), brokers.warm_kafka(), []
    batches = [wire.batch_of([order(source) for _ in range(RECORDS)]) for _ in range(BATCHES)]
    for codec in CODECS:
        say("compression: warming kafka")
        megabytes_per_cpu_second(brokers, kafka, codec, batches, (options.connections, warm_up))
        rounds: dict[str, list[float]] = {"corelog": [], "kafka": []}
        load = options.connections, options.duration
        for index in range(options.rounds):
            for it in rotated([brokers.corelog, kafka], index):
                rounds[it.name].append(megabytes_per_cpu_second(brokers, it, codec, batches, load))
        subject = f"bytes per CPU-second with {codec}, against Kafka"
        figures = [Figure(ratios(*rounds.values()), at_least=2)]
        targets.append(Target("compression", subject, figures, medians_of(rounds, "MB")))
    return targets
