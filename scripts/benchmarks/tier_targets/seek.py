"""Counts the requests in series that a seek takes, from the store's log.

A seek by offset is a Fetch, and a seek by time is a ListOffsets and then a Fetch. Each is the
first use of its partition since the broker started, so neither a page nor a block is cached.
"""

import random
import time
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target
from benchmarks.systems.corelog import Corelog
from harness import wire

from .offsets import fetch_at, list_offsets
from .rig import (
    INTERVAL,
    MIB,
    OFFLOADED,
    PARTITIONS,
    PROMPT_RETENTION,
    Rig,
    await_offload,
    await_quiet,
    await_upload,
    ends_of,
)
from .store import in_series

TOPIC = "seek"
KINDS = ("by offset", "by time")
# Each partition gets at least this many, of at most this size. Every 16 of them move to a page.
OBJECTS, OBJECT_BYTES = 32, 3 * MIB // 2
MOST_IN_SERIES = 2


class Run(NamedTuple):
    most_in_series: int
    median_ms: int
    through_pages: int


class Seeker:
    """It seeks to random places among records that were written between two times, in ms."""

    def __init__(self, broker: Corelog, topic: str, partitions: int, times: range) -> None:
        self.topic, self.times, self.random = topic, times, random.Random(0)
        self.ends = ends_of(broker, topic, partitions)

    def seek(self, connection: wire.Connection, kind: str, partition: int) -> None:
        if kind == "by time":
            moment = self.random.choice(self.times)
            [offset] = list_offsets(connection, self.topic, [partition], moment)
        else:
            offset = self.random.randrange(self.ends[partition])
        # No record of this partition is as late as that.
        if offset >= 0:
            fetch_at(connection, self.topic, partition, offset)


def measure(rig: Rig) -> list[Target]:
    store = rig.start_store()
    broker = rig.broker("broker", rig.flags(TOPIC, PROMPT_RETENTION, f"{INTERVAL}=50"))
    broker.topic_settings = OFFLOADED
    broker.ensure_running()
    broker.ensure_topic(TOPIC, PARTITIONS)
    began = int(1000 * time.time())
    for _ in range(OBJECTS):
        rig.write(broker.address, TOPIC, PARTITIONS * OBJECT_BYTES)
        await_upload(broker, TOPIC, PARTITIONS)
    times = range(began, int(1000 * time.time()))
    await_offload(broker, TOPIC, PARTITIONS)
    seeker, holds_records = Seeker(broker, TOPIC, PARTITIONS, times), set(store.keys_of_records())
    store.set_delay(rig.options.delay)
    pause = 2 * rig.options.delay / 1000

    def run(kind: str) -> Run:
        rig.restart(broker, rig.flags(TOPIC))
        await_quiet(store, 4 * pause)
        counts, seconds, through_pages = [], [], 0
        with broker.connect() as connection:
            for partition in range(PARTITIONS):
                with store.logging() as requests:
                    began = time.monotonic()
                    seeker.seek(connection, kind, partition)
                    seconds.append(time.monotonic() - began)
                counts.append(in_series(requests))
                through_pages += any(it.key not in holds_records for it in requests)
                # What was read ahead must not count for the next seek.
                time.sleep(pause)
        if not through_pages:
            raise SystemExit("no seek read a page, as the broker has uploaded too few objects")
        return Run(max(counts), round(1000 * median(seconds)), through_pages)

    def target(kind: str, runs: list[Run]) -> Target:
        worst = Figure(Spread.of([max(it.most_in_series for it in runs)]), at_most=MOST_IN_SERIES)
        seeks = PARTITIONS * len(runs)
        medians = {
            "a seek": (median(it.median_ms for it in runs), "ms"),
            "through a page": (100 * sum(it.through_pages for it in runs) / seeks, "%"),
            "each partition": (len(holds_records) / PARTITIONS, "objects"),
        }
        subject = f"requests in series, the most of {seeks} seeks"
        return Target(f"seek: {kind}", subject, [worst], medians)

    return [target(*it) for it in rig.interleave("seek", KINDS, run).items()]
