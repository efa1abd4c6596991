"""The device reads that a random GET takes, with ten times more keys and values than memory."""

import hashlib
import math
import os
import random
import time
from itertools import count
from pathlib import Path

from benchmarks.measurement.accounting import device_read_bytes, resident_bytes
from harness.workspace import say

from .stores import Store, key

MEMORY, TIMES_MEMORY = 128 << 20, 10
LOOKUPS, SAMPLES = 200_000, 1000
COUNTERS = ["corelog_segment_reads_total", "corelog_table_reads_total"]
# Compaction would find nothing to remove, and its many reads would be counted as the lookups'.
FLAGS = ["--memory", f"{MEMORY >> 20}MiB", "--set", "log.cleaner.min.compaction.lag.ms=1d"]
# In seconds.
QUIET, TIMEOUT = 5, 600
HEADINGS = [
    "value, bytes",
    "keys",
    "log reads",
    "index reads",
    "both",
    "reads by the device's count",
    "KiB by the process's count",
    "resident MiB",
]


def value(number: int, size: int) -> bytes:
    return hashlib.shake_128(key(number)).digest(size)


def readings(store: Store, folder: Path) -> list[float]:
    """Reads by corelog's two counts and by the device's, and the KiB that the process has read."""
    device = folder.stat().st_dev
    stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    reads = float(stat.read_text().split()[0]) if stat.exists() else math.nan
    return [*map(store.counter, COUNTERS), reads, device_read_bytes(store.pid) / 1024]


def await_quiet(store: Store) -> None:
    """Merges of the index have the same counter as lookups."""
    last: list[float] = []
    began = changed = time.monotonic()
    while time.monotonic() < changed + QUIET:
        if (counts := list(map(store.counter, COUNTERS))) != last:
            last, changed = counts, time.monotonic()
        if changed > began + TIMEOUT:
            raise SystemExit(f"corelog still reads {TIMEOUT} s after the last write")
        time.sleep(0.5)


def measure(store: Store, folder: Path, size: int) -> list[str]:
    """A row under HEADINGS."""
    keys = math.ceil(TIMES_MEMORY * MEMORY / (len(key(0)) + size))
    say(f"writing {keys:,} values of {size} bytes")
    # Scattered, so that the index's files overlap and a key's range does not give its file away.
    step = next(it for it in count(round(keys * 0.618)) if math.gcd(it, keys) == 1)
    store.fill((key(it), value(it, size)) for it in (at * step % keys for at in range(keys)))
    say("waiting for merges")
    await_quiet(store)
    say("looking keys up")
    # redis-benchmark does not look at the answers.
    with store.connect() as connection:
        for number in random.sample(range(keys), SAMPLES):
            if connection.ask(b"GET", key(number)) != value(number, size):
                raise SystemExit(f"corelog has the wrong value for {key(number).decode()}")
    store.benchmark("GET", LOOKUPS, keys)
    before = readings(store, folder)
    store.benchmark("GET", LOOKUPS, keys)
    pairs = zip(readings(store, folder), before, strict=True)
    log, index, device, kibibytes = ((after - it) / LOOKUPS for after, it in pairs)
    each = (f"{it:.3f}" for it in (log, index, log + index, device, kibibytes))
    return [str(size), f"{keys:,}", *each, str(resident_bytes(store.pid) >> 20)]
