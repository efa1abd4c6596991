"""A table larger than memory, which corelog compacts as it does by default."""

import time
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.operations.compaction import count_records
from harness.workspace import say

from .stores import TOPIC, CorelogStore, Run, Store

KEY_BYTES = len("key:") + 12
# This share of the writes repeats an earlier key, so that compaction must rewrite every batch.
REWRITE_PERCENT = 10
READ_COUNTERS = ["corelog_segment_reads_total", "corelog_table_reads_total"]
# In seconds.
QUIET, TIMEOUT = 3, 300


@dataclass(frozen=True)
class LargeTable:
    keys: int
    value_size: int

    def write(self, store: Store) -> None:
        say(f"writing {self.keys:,} values of {self.value_size} bytes to {store.name}")
        store.fill(self.keys, value_size=self.value_size, rewrite=REWRITE_PERCENT)

    def read(self, store: Store, seconds: float) -> Run:
        flags = {"keys": self.keys, "value_size": self.value_size, "duration": f"{seconds}s"}
        return store.load("get", **flags)

    def read_until_compacted(self, store: CorelogStore, seconds: float) -> list[Run]:
        """Reads for this long at a time, until compaction has removed a record."""
        say("reading while corelog compacts")
        runs, deadline = [self.read(store, seconds)], time.monotonic() + TIMEOUT
        while removed_records(store) == 0:
            if time.monotonic() > deadline:
                raise SystemExit(f"corelog has compacted nothing {TIMEOUT} s after the last write")
            runs.append(self.read(store, seconds))
        return runs


def removed_records(store: CorelogStore) -> int | None:
    """Nothing, if there is only the active segment, which is never compacted."""
    while True:
        *sealed, active = sorted((store.broker.data / f"{TOPIC}-0").glob("*.log"))
        with suppress(FileNotFoundError):
            return int(active.stem) - sum(map(count_records, sealed)) if sealed else None


def await_quiet(store: CorelogStore) -> None:
    """Returns when neither compaction nor a merge of the index reads."""
    last: dict[str, float] = {}
    began = changed = time.monotonic()
    while time.monotonic() < changed + QUIET:
        if (counts := store.broker.counters(READ_COUNTERS)) != last:
            last, changed = counts, time.monotonic()
        if changed > began + TIMEOUT:
            raise SystemExit(f"corelog still reads {TIMEOUT} s after the last request")
        time.sleep(0.25)
