"""The time to create one topic, in a corelog that has many and in one that has few."""

import argparse
import time

from benchmarks.measurement.order import rotated
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.system import System
from harness.workspace import say

from .brokers import Brokers

TOPICS_PER_REQUEST = 1000


def creation_ms(system: System, existing: int, creations: int) -> float:
    """The mean, so that an occasional snapshot of all the metadata counts."""
    system.ensure_running()
    names = [f"existing-{it}" for it in range(existing)]
    with system.connect() as connection:
        for first in range(0, existing, TOPICS_PER_REQUEST):
            connection.create_topics(names[first : first + TOPICS_PER_REQUEST])
        system.sync()
        start = time.monotonic()
        for index in range(creations):
            connection.create_topic(f"timed-{index}", 1, {})
        mean = (time.monotonic() - start) * 1000 / creations
        if (listed := len(connection.partitions())) < existing + creations:
            raise SystemExit(f"{system.name} lists only {listed} of {existing + creations} topics")
    system.discard_data()
    say(f"topics, among {existing:,}: {mean:.2f} ms")
    return mean


def measure(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    many: list[float] = []
    few: list[float] = []
    sizes = [(options.many_topics, many), (options.few_topics, few)]
    for index in range(options.rounds):
        for existing, times in rotated(sizes, index):
            times.append(creation_ms(brokers.corelog, existing, options.creations))
    subject = f"time to create one among {options.many_topics:,}, against {options.few_topics:,}"
    medians = medians_of({f"among {existing:,}": times for existing, times in sizes}, "ms")
    return [Target("topics", subject, [Figure(ratios(many, few), at_most=2)], medians)]
