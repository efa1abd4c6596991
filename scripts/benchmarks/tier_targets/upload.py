"""Compares producers on a broker that uploads with producers on one that has no tier.

The store discards the records without copying them. Where it and the tier's threads share the
load's CPU, they run at idle priority, and so get only what the load leaves. The upload interval is
the default, so a busy partition's objects are full.
"""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.load.trial import Paused
from benchmarks.load.workloads import PACED, WORKLOADS, shape
from benchmarks.measurement.accounting import process_cpu
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.corelog import Corelog

from .rig import MIB, PARTITIONS, Rig, wait_until
from .store import Store

TOPIC = "upload"
APPENDED = "corelog_appended_bytes_total"
SIDES = WITH, WITHOUT = "with", "without"
# The records stay on the drive, so this bounds a run.
MOST_BYTES = 5 << 30
LEAST_RATE, MOST_P99 = 0.9, 1.5
# A broker gathers 32 full objects before it uploads any, and each partition may have a part of one.
GATHERED_BYTES = (32 + PARTITIONS) * 8 * MIB
# Uploads keep up if no more than this part of a run's records waits at its end, besides those.
MOST_BEHIND = 0.2
# The first is limited by the shard's work for each batch, and the second by that for each byte.
TOP_RATES = {
    "small batches": shape("100", "1KiB", 16, 4),
    "large batches": WORKLOADS["large"].flags,
}


class Run(NamedTuple):
    mib_per_second: int
    p99_ms: float
    shard_ms_per_gib: int
    tier_ms_per_gib: int
    uploaded_mib_per_second: int
    behind: float
    spare_cpu_busy: float


def threads_on(pid: int, cpu: int) -> list[int]:
    """Those that can run nowhere else."""
    threads = [int(it) for it in os.listdir(f"/proc/{pid}/task")]
    return [it for it in threads if os.sched_getaffinity(it) == {cpu}]


def cpu_on(pid: int, cpu: int) -> float:
    files = [Path(f"/proc/{pid}/task/{it}/schedstat") for it in threads_on(pid, cpu)]
    return sum(int(it.read_text().split()[0]) for it in files) / 1e9


def appended(broker: Corelog) -> float:
    return broker.counters([APPENDED])[APPENDED]


def produce(rig: Rig, store: Store, broker: Corelog, flags: str) -> Run:
    broker.serves_metrics = True
    broker.ensure_running()
    broker.ensure_topic(TOPIC, PARTITIONS)
    for pid in broker.pid, store.process.pid:
        for thread in threads_on(pid, rig.options.load_cpu):
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

    def reading() -> list[float]:
        threads = [cpu_on(broker.pid, it) for it in (broker.cpu, rig.spare_cpu)]
        return [*threads, process_cpu(store.process.pid), store.totals().uploaded, time.monotonic()]

    command = rig.load(broker.address, TOPIC, f"{flags} --max-bytes {MOST_BYTES} --pause")
    start = store.totals()
    with Paused(command, "the load") as load:
        load.await_pause()
        # The fastest windows are so short that they could otherwise end before uploads begin.
        if "--tier" in broker.flags and appended(broker) > GATHERED_BYTES:
            wait_until("uploads begin", lambda: store.totals().objects > start.objects, 0.005)
        before = reading()
        load.resume()
        load.await_pause()
        after = reading()
        waiting = (total := appended(broker)) - store.totals().since(start).uploaded
        load.resume()
        client = load.result()
    broker.close()
    shutil.rmtree(broker.folder)
    rig.sync()
    shard, tier, stored, uploaded, seconds = (a - b for a, b in zip(after, before, strict=True))
    gib = client["bytes"] / (1 << 30)
    shared = client["client_cpu_seconds"] if rig.spare_cpu == rig.options.load_cpu else 0
    return Run(
        round(client["bytes_per_second"] / MIB),
        round(client["produce_latency"]["p99_us"] / 1000, 3),
        round(1000 * shard / gib),
        round(1000 * tier / gib),
        round(uploaded / seconds / MIB),
        round(max(0, waiting - GATHERED_BYTES) / total, 2),
        round((tier + stored + shared) / seconds, 2),
    )


def compare(rig: Rig, store: Store, workload: str, flags: str, goal: str) -> list[Target]:
    """`goal` is the field of `Run` that has a target."""

    def run(side: str) -> Run:
        prefix = f"{TOPIC}-{time.monotonic_ns()}" if side == WITH else None
        return produce(rig, store, rig.broker(side, rig.flags(prefix)), flags)

    runs = rig.interleave(workload, SIDES, run)

    def ratio(subject: str, field: str, unit: str, **bounds: float) -> Target:
        both = {side: [getattr(it, field) for it in own] for side, own in runs.items()}
        figure = Figure(ratios(*both.values()), bounds.get("least"), bounds.get("most"))
        return Target(workload, f"{subject}, against no tier", [figure], medians_of(both, unit))

    behind = Figure(Spread.of(it.behind for it in runs[WITH]), at_most=MOST_BEHIND)
    costs = {
        "uploads": (median(it.uploaded_mib_per_second for it in runs[WITH]), "MiB/s"),
        "the tier's threads": (median(it.tier_ms_per_gib for it in runs[WITH]), "ms/GiB"),
        "their CPU is busy": (100 * median(it.spare_cpu_busy for it in runs[WITH]), "%"),
    }
    if goal == "p99_ms":
        main = ratio("p99", goal, "ms", most=MOST_P99)
    else:
        main = ratio("rate", goal, "MiB/s", least=LEAST_RATE)
    if not behind.is_met and main.figures[0].is_met:
        subject = f"{main.subject} (no result, as uploads fell behind)"
        main = replace(main, subject=subject, figures=[Figure(main.figures[0].spread)])
    return [
        main,
        ratio("the shard's CPU time per byte", "shard_ms_per_gib", "ms/GiB"),
        Target(workload, "the part of the records that uploads fell behind", [behind], costs),
    ]


def measure(rig: Rig) -> list[Target]:
    store, rate = rig.start_store(keeps_records=False), rig.options.rate
    paced = f"{PACED} --rate {rate} --warm-up 1s --duration 7s"
    targets = compare(rig, store, f"upload: {rate:,} records/s", paced, "p99_ms")
    for name, flags in TOP_RATES.items():
        top = f"{flags} --warm-up 1s --duration 4s"
        targets += compare(rig, store, f"upload: {name}", top, "mib_per_second")
    return targets
