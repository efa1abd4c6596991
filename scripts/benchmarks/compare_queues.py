"""Compares the rates of acknowledged records in a work queue, and measures delayed delivery.

The parts kafka, kafka-flush and nats compare corelog with that system. Kafka answers an
acknowledgement without syncing it, except in kafka-flush; corelog and NATS sync first. The part
delays runs corelog alone. Each server gets one core, and its load another. Leave the machine
otherwise idle.
"""

import argparse
from contextlib import ExitStack, closing
from pathlib import Path

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import pinned, release_binary, require, scratch

from .measurement.memory import kept_resident
from .queue_comparison import delays
from .queue_comparison.rates import Rates
from .systems.corelog import Corelog
from .systems.kafka import WARM_UP_SECONDS, Kafka
from .systems.system import System

KAFKAS = ["kafka", "kafka-flush"]
PARTS, USUAL_PARTS = [*KAFKAS, "nats", "delays"], "kafka,nats,delays"
CONSUMERS = ["1", "10", "200"]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare-queues", __doc__, "--parts kafka --consumers 10 --rounds 5")
    add = parser.add_argument
    parts = f"some of {','.join(PARTS)} (default {USUAL_PARTS})"
    add("--parts", type=some_of(PARTS), default=USUAL_PARTS, help=parts)
    counts = f"some of {','.join(CONSUMERS)}"
    add("--consumers", type=some_of(CONSUMERS), default=CONSUMERS, help=counts)
    parser.add_number("--rounds", int, 3, "runs of each number of consumers on each system")
    parser.add_number("--duration", float, 2, "seconds that a run should take")
    parser.add_number("--jvm-warm-up", float, WARM_UP_SECONDS, "seconds of load for a new JVM")
    parser.add_number("--partitions", int, 4, "partitions, or streams of NATS")
    parser.add_number("--max-records", int, 500, "records that a consumer asks for at a time")
    parser.add_number("--delayed", int, 10_000_000, "records in the part delays")
    parser.add_number("--spread", int, 3600, "seconds over which they are due")
    parser.add_number("--window", int, 20, "seconds to observe them, before and after the kill")
    return parser.parse_benchmark()


def new_corelog(options: argparse.Namespace, binary: Path, folder: Path) -> Corelog:
    flags = [word for it in options.set for word in ("--set", it)]
    return Corelog(folder, options.broker_cpu, pinned(options.broker_cpu, binary), flags)


def new_kafka(name: str, folder: Path, cpu: int) -> Kafka:
    kafka = Kafka(name, folder, cpu, syncs=name == "kafka-flush")
    if kafka.syncs:
        # Acknowledgements go to an internal topic. The backlog itself need not be synced.
        kafka.settings.append("log.flush.interval.messages=1")
        kafka.topic_settings = {"flush.messages": str(2**63 - 1)}
    return kafka


def compare_rates(options: argparse.Namespace, corelog: Corelog, folder: Path) -> str:
    systems: list[System] = [corelog]
    systems += [new_kafka(it, folder, options.broker_cpu) for it in options.parts if it in KAFKAS]
    with ExitStack() as stack:
        if systems[1:]:
            require("java")
            stack.enter_context(kept_resident())
        for system in systems:
            stack.callback(system.close)
        rates = Rates(options, folder, systems, has_nats="nats" in options.parts)
        for consumers in options.consumers:
            rates.measure(int(consumers))
    return rates.render()


def main() -> None:
    options = parse_arguments()
    require("taskset")
    binary = release_binary(options.binary)
    with scratch(options.dir) as folder:
        if options.parts != ["delays"]:
            print(compare_rates(options, new_corelog(options, binary, folder), folder), flush=True)
        if "delays" in options.parts:
            with closing(new_corelog(options, binary, folder)) as corelog:
                print(delays.measure(options, corelog), end="")


if __name__ == "__main__":
    with exit_on_error("compare-queues"):
        main()
