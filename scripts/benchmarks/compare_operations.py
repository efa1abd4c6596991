"""Measures repeated fetches, stalls, compaction, compression and the creation of topics.

The broker gets one core, and the load another. Leave the machine otherwise idle.
"""

import argparse
import os
from collections.abc import Callable
from contextlib import ExitStack

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import require, scratch

from .measurement.verdicts import Target, target_table
from .operations import compaction, compression, refetch, stalls, topics
from .operations.brokers import Brokers
from .systems.kafka import WARM_UP_SECONDS

OPERATIONS: dict[str, Callable[[Brokers, argparse.Namespace], list[Target]]] = {
    "refetch": refetch.measure,
    "compaction": compaction.against_kafka,
    "compaction-growth": compaction.growth,
    "compression": compression.measure,
    "stalls": stalls.measure,
    "topics": topics.measure,
}


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare-operations", __doc__, "refetch stalls --rounds 5")
    names = f"some of {', '.join(OPERATIONS)} (default: all)"
    parser.add_argument("names", nargs="*", type=some_of(OPERATIONS), metavar="NAME", help=names)
    number = parser.add_number
    number("--rounds", int, 3, "runs of each measurement")
    number("--duration", float, 5, "refetch, compression, stalls: seconds in a window")
    number("--jvm-warm-up", float, WARM_UP_SECONDS, "seconds of load for a new JVM")
    number("--partition-mib", int, 3, "refetch: MiB in each partition")
    number("--connections", int, 4, "refetch, compression: connections")
    number("--topic-mib", int, 2048, "stalls: MiB that are deleted, expired or rolled through")
    number("--keys", int, 4_000_000, "compaction, compaction-growth: keys, each written twice")
    number("--many-keys", int, 40_000_000, "compaction-growth: keys in the larger log")
    number("--few-topics", int, 2000, "topics: topics in the smaller broker")
    number("--many-topics", int, 60_000, "topics: topics in the larger broker")
    number("--creations", int, 1000, "topics: creations that are timed")
    parser.add_binary()
    parser.add_settings()
    parser.add_cpus()
    parser.add_dir()
    options = parser.parse_args()
    parser.check_cpus(options)
    options.names = [name for it in options.names for name in it] or list(OPERATIONS)
    return options


def main() -> None:
    options = parse_arguments()
    require("taskset")
    targets: list[Target] = []
    with ExitStack() as stack:
        brokers = Brokers(options, stack.enter_context(scratch(options.dir)), stack)
        # This process is itself the client in most of the measurements.
        os.sched_setaffinity(0, {options.load_cpu})
        try:
            for name in dict.fromkeys(options.names):
                targets += OPERATIONS[name](brokers, options)
        finally:
            # A failure does not lose what took minutes to measure.
            print(target_table(targets), end="")
        for system in brokers.used:
            print(f"- {system.name}: {system.describe()}")


if __name__ == "__main__":
    with exit_on_error("compare-operations"):
        main()
