"""The longest wait of a steady one-record producer, while corelog does something else."""

import argparse
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.load.workloads import Workload, shape
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target
from benchmarks.systems.system import TIMEOUT
from harness import wire
from harness.workspace import say

from .brokers import Brokers

LONGEST_MS = 20
PROBE, BULK = "probe", "bulk"
PAUSE_SECONDS = 0.001
# For what the broker and the file system still do after the last sign of their work.
SETTLING_SECONDS = 2
FILL = Workload(BULK, 1, shape("1KiB", "256KiB", 1, 1))
# About 200 MB a second. A saturating load would measure its own queue, and not the rolls.
BUSY = Workload(BULK, 1, f"{FILL.flags} --rate 200000")
SEGMENTS = 8
POLL_SECONDS = 0.1


class Round:
    """One corelog, on a new directory. A measurement returns its longest produce, in ms."""

    def __init__(self, brokers: Brokers, size: int) -> None:
        self.system, self.generator, self.size = brokers.corelog, brokers.generator, size
        self.batch = wire.batch(1, 100)

    def new_directory(self, seconds: float) -> float:
        self.system.sync()
        self.system.ensure_running()
        self.system.ensure_topic(PROBE, 1)
        return self.quiet(seconds)

    def quiet(self, seconds: float) -> float:
        return self.produce_until(lambda: True, seconds)

    def rolls(self) -> float:
        with self.system.connect() as connection:
            self.system.ensure_topic(BULK, 1)
            connection.set_on_topic(BULK, {"segment.bytes": max(self.size // SEGMENTS, 1 << 20)})
        with self.writing(BUSY) as load:
            longest = self.produce_until(lambda: load.poll() is not None)
        if len(self.segments()) < 2:
            raise SystemExit("the busy partition rolled no segment; raise --topic-mib")
        self.remove(self.delete)
        return longest

    def deletion(self) -> float:
        self.fill()
        return self.remove(self.delete)

    def retention(self) -> float:
        self.fill()
        return self.remove(lambda it: it.set_on_topic(BULK, {"retention.ms": 1}))

    def fill(self) -> None:
        with self.writing(FILL) as load:
            load.wait()
        self.system.sync()
        self.quiet(SETTLING_SECONDS)
        if self.held_bytes() < self.size / 2:
            raise SystemExit("most of the topic is still only in the journal; raise --topic-mib")

    def delete(self, connection: wire.Connection) -> None:
        connection.delete_topic(BULK)
        self.system.topics.remove(BULK)

    def remove(self, ask: Callable[[wire.Connection], None]) -> float:
        """Produces from before the request until after the space is back."""
        with self.system.connect() as connection, ThreadPoolExecutor(1) as thread:

            def ask_and_wait() -> None:
                time.sleep(POLL_SECONDS)
                ask(connection)
                deadline = time.monotonic() + TIMEOUT
                while self.held_bytes() > self.size / 100:
                    if time.monotonic() > deadline:
                        raise SystemExit(f"corelog did not free the space in {TIMEOUT} s")
                    time.sleep(POLL_SECONDS)

            removal = thread.submit(ask_and_wait)
            longest = self.produce_until(removal.done)
            removal.result()
        return longest

    def produce_until(self, is_done: Callable[[], bool], more: float = SETTLING_SECONDS) -> float:
        longest, end = 0.0, None
        with self.system.connect() as connection:
            while end is None or time.monotonic() < end:
                sent = time.monotonic()
                connection.produce(PROBE, 1, self.batch)
                longest = max(longest, time.monotonic() - sent)
                if end is None and is_done():
                    end = time.monotonic() + more
                time.sleep(PAUSE_SECONDS)
        return longest * 1000

    @contextmanager
    def writing(self, workload: Workload) -> Iterator[subprocess.Popen[str]]:
        flags = f"--warm-up 0 --duration 1h --max-bytes {self.size} --verify-partitions 0"
        # It shares a core with the producer that is timed, which must not wait for it.
        command = ["chrt", "--idle", "0", *self.generator.prepare(self.system, workload, flags)]
        load = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        try:
            yield load
        finally:
            load.kill()
            _, messages = load.communicate()
        if load.returncode:
            raise SystemExit(f"the load on {BULK} failed:\n{messages}")

    def segments(self) -> list[Path]:
        """Those of the large topic, wherever a deletion has moved them."""
        found = []
        for folder, _, names in os.walk(self.system.data):
            if not Path(folder).name.startswith((f"{PROBE}-", "first-")):
                found += [Path(folder, it) for it in names if it.endswith(".log")]
        return found

    def held_bytes(self) -> int:
        """With the files that have lost their names, and that corelog still has open."""
        total = 0
        named = self.segments()
        for path in [*named, *Path(f"/proc/{self.system.pid}/fd").iterdir()]:
            with suppress(FileNotFoundError):
                status = path.stat()
                if path in named or not status.st_nlink:
                    total += status.st_blocks * 512
        return total


def measure(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    size = options.topic_mib << 20
    brokers.require_space(size * 1.1, "--topic-mib")
    rounds: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        it = Round(brokers, size)
        longest = {
            "on a new data directory": it.new_directory(options.duration),
            "while a busy partition rolls segments": it.rolls(),
            "with nothing going on": it.quiet(options.duration),
            f"while a topic of {options.topic_mib:,} MiB is deleted": it.deletion(),
            f"while retention removes {options.topic_mib:,} MiB": it.retention(),
        }
        brokers.corelog.discard_data()
        for when, figure in longest.items():
            say(f"stalls, {when}: {figure:.1f} ms")
            rounds.setdefault(when, []).append(figure)
    return [
        Target(
            "stalls",
            f"longest produce {when}, ms",
            [Figure(Spread.of(each), at_most=LONGEST_MS)],
            {},
        )
        for when, each in rounds.items()
    ]
