"""What a random GET reads from the device, in a table larger than memory.

No counter tells a lookup's reads from compaction's. The figures from while compaction runs include
both, so the target applies to those from after it.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.accounting import device_read_bytes, resident_bytes
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target

from .large_table import KEY_BYTES, READ_COUNTERS, LargeTable, await_quiet, removed_records
from .stores import CorelogStore, Rig

MEMORY_MIB = 128
MOST_KIB, MOST_READS = 8, 2


class Reads(NamedTuple):
    of_log: float
    of_index: float
    # By the kernel's count, which includes other processes.
    device: float
    kibibytes: float

    @staticmethod
    def so_far(store: CorelogStore) -> "Reads":
        device = store.broker.data.stat().st_dev
        stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        reads = float(stat.read_text().split()[0]) if stat.exists() else math.nan
        log, index = store.broker.counters(READ_COUNTERS).values()
        return Reads(log, index, reads, device_read_bytes(store.pid) / 1024)

    def for_each(self, gets: int, since: "Reads") -> "Reads":
        return Reads(*((now - then) / gets for now, then in zip(self, since, strict=True)))


def measure_table(rig: Rig, store: CorelogStore, table: LargeTable) -> Iterator[Target]:
    def turn(_: CorelogStore) -> Reads:
        before = Reads.so_far(store)
        gets = table.read(store, rig.options.duration).operations
        return Reads.so_far(store).for_each(gets, before)

    title = f"GET among {table.keys:,} values of {table.value_size} bytes"
    table.write(store)
    before = Reads.so_far(store)
    runs = table.read_until_compacted(store, rig.options.duration)
    gets, seconds = sum(it.operations for it in runs), sum(it.seconds for it in runs)
    busy = Reads.so_far(store).for_each(gets, before)
    yield Target(
        f"{title}, from the last write until compacted",
        "KiB for each, with what compaction reads",
        [Figure(Spread.of([busy.kibibytes]))],
        {
            "reads": (busy.of_log + busy.of_index, "for each"),
            "GETs": (gets / seconds, "a second"),
            "window": (seconds, "s"),
        },
    )

    await_quiet(store)
    turns = rig.rounds([store], turn)[store]
    removed = removed_records(store)
    title += ", after compaction" if removed else ", **too small to be compacted**"
    size = Figure(Spread.of(it.kibibytes for it in turns), at_most=MOST_KIB)
    state = {
        "compaction removed": (float(removed or 0), "records"),
        "resident": (resident_bytes(store.pid) / (1 << 20), "MiB"),
    }
    yield Target(title, "KiB for each", [size], state)
    count = Figure(Spread.of(it.of_log + it.of_index for it in turns), at_most=MOST_READS)
    log, index, device, _ = map(median, zip(*turns, strict=True))
    parts = {"log": (log, "reads"), "index": (index, "reads"), "whole device": (device, "reads")}
    yield Target(title, "reads for each", [count], parts)


def measure(rig: Rig) -> Iterator[Target]:
    for size in rig.options.sizes:
        keys = math.ceil((rig.options.table << 20) / (KEY_BYTES + size))
        with rig.corelog("--memory", f"{MEMORY_MIB}MiB") as store:
            yield from measure_table(rig, store, LargeTable(keys, size))
