"""The time and the writes that it takes to compact a log in which each key is written twice.

The log is loaded and sealed under cleanup.policy=delete. The clock runs from the switch to compact
until the segment files hold one record for each key. Then every record is fetched and checked.
"""

import argparse
import os
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement.accounting import device_written_bytes
from benchmarks.measurement.order import rotated
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.system import System, when_ready
from harness import wire
from harness.workspace import SCRIPTS, go_build, say

from .brokers import Brokers

TOPIC = "compaction"
# Two records of 126 bytes, and half as much again for temporary files.
DISK_BYTES_PER_KEY = 380
WEEK_MS = 7 * 24 * 3600 * 1000
TIMEOUT = 1800
# The size and the record count in a batch's header. The size leaves out the first 12 bytes.
BATCH_HEADER = struct.Struct(">8xi45xi")
# A log that is larger than this share of what was loaded cannot be compact yet.
NEARLY_COMPACT = 0.6


class Run(NamedTuple):
    seconds: float
    # As a multiple of the log's size before.
    written: float


class SealedSegments:
    """The files that hold the loaded records. corelog and Kafka name them in the same way."""

    def __init__(self, system: System, end: int) -> None:
        self.folder, self.end = system.data / f"{TOPIC}-0", end
        self.counts: dict[tuple[int, int, int], int] = {}

    def files(self) -> dict[Path, os.stat_result]:
        while True:
            with suppress(FileNotFoundError):
                return {
                    it: it.stat() for it in self.folder.glob("*.log") if int(it.stem) < self.end
                }

    def size(self) -> int:
        return sum(it.st_size for it in self.files().values())

    def records(self) -> int | None:
        """Nothing, if the broker removed a file meanwhile."""
        total = 0
        for path, status in self.files().items():
            version = status.st_ino, status.st_size, status.st_mtime_ns
            if version not in self.counts:
                try:
                    self.counts[version] = count_records(path)
                except FileNotFoundError:
                    return None
            total += self.counts[version]
        return total


def count_records(segment: Path) -> int:
    records = at = 0
    with segment.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        while len(header := os.pread(file.fileno(), BATCH_HEADER.size, at)) == BATCH_HEADER.size:
            size, count = BATCH_HEADER.unpack(header)
            if size <= 0:
                break
            records, at = records + count, at + 12 + size
    return records


def run_client(system: System, action: str, keys: int) -> None:
    client = go_build(SCRIPTS / "benchmarks/load/keyed", "keyed")
    flags = ["-port", str(system.port), "-topic", TOPIC, "-keys", str(keys)]
    if subprocess.run([client, *flags, action]).returncode:
        raise SystemExit(f"cannot {action} the keys on {system.name}; see the message above")


def load(system: System, keys: int) -> SealedSegments:
    system.ensure_running()
    system.ensure_topic(TOPIC, 1)
    with system.connect() as connection:
        when_ready(lambda: connection.fetch(TOPIC, 1, 0, 1))
    run_client(system, "write", keys)
    with system.connect() as connection:
        # Neither broker compacts the active segment, so one more record must start a new one.
        connection.set_on_topic(TOPIC, {"segment.ms": 100})
        time.sleep(1)
        connection.produce(TOPIC, 1, wire.batch(1, 100))
        connection.set_on_topic(TOPIC, {"segment.ms": WEEK_MS})
    # The writes that the load left behind are not the compaction's.
    system.flush()
    system.ensure_running()
    segments = SealedSegments(system, 2 * keys)
    if not (segments.folder / f"{segments.end:020}.log").exists():
        raise SystemExit(f"{system.name} did not seal the last segment of {TOPIC}")
    return segments


def compact(system: System, keys: int) -> Run:
    segments = load(system, keys)
    size, before = segments.size(), system.total(device_written_bytes)
    # A broker that needs several passes must not stop at a log that is only mostly compact.
    settings = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.0001}
    with system.connect() as connection:
        start = time.monotonic()
        connection.set_on_topic(TOPIC, settings)
    while True:
        # Before the files are read, which takes a while if they have changed.
        seconds = time.monotonic() - start
        if segments.size() < NEARLY_COMPACT * size and segments.records() == keys:
            break
        if seconds > TIMEOUT:
            raise SystemExit(f"{system.name} did not compact {keys:,} keys in {TIMEOUT} s")
        time.sleep(0.01)
    run = Run(seconds, (system.total(device_written_bytes) - before) / size)
    run_client(system, "check", keys)
    system.discard_data()
    figures = f"{run.seconds:.2f} s, writing {run.written:.2f} times the log's {size / 1e6:.0f} MB"
    say(f"compaction, {keys:,} keys, {system.name}: {figures}")
    return run


def against_kafka(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    brokers.require_space(options.keys * DISK_BYTES_PER_KEY, "--keys")
    kafka = brokers.warm_kafka()
    say("compaction: warming kafka")
    compact(kafka, options.keys)
    seconds: dict[str, list[float]] = {"corelog": [], "kafka": []}
    written: dict[str, list[float]] = {"corelog": [], "kafka": []}
    for index in range(options.rounds):
        for system in rotated([brokers.corelog, kafka], index):
            run = compact(system, options.keys)
            seconds[system.name].append(run.seconds)
            written[system.name].append(run.written)
    return [
        Target(
            "compaction",
            f"time for {options.keys:,} keys, against Kafka",
            [Figure(ratios(*seconds.values()), at_most=0.5)],
            medians_of(seconds, "s"),
        ),
        Target(
            "compaction",
            "bytes that corelog writes, against the log's size",
            [Figure(Spread.of(written["corelog"]), at_most=1.5)],
            medians_of(written, "times"),
        ),
    ]


def growth(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    brokers.require_space(max(options.many_keys, options.keys) * DISK_BYTES_PER_KEY, "--many-keys")
    many: list[float] = []
    few: list[float] = []
    sizes = [(options.keys, few), (options.many_keys, many)]
    for index in range(options.rounds):
        for keys, times in rotated(sizes, index):
            times.append(compact(brokers.corelog, keys).seconds)
    subject = f"time for {options.many_keys:,} keys, against {options.keys:,}"
    # A fifth more than in proportion, which is 12 times at the default sizes.
    figure = Figure(ratios(many, few), at_most=1.2 * options.many_keys / options.keys)
    medians = medians_of({f"{keys:,} keys": times for keys, times in sizes}, "s")
    return [Target("compaction-growth", subject, [figure], medians)]
