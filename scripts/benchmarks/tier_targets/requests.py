"""Counts the requests that idle partitions and busy ones cost.

The busy ones have the default upload interval, which does not end during a run. So every request
counts, those for pages and manifests too. The idle partitions are on the same broker.
"""

import time
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target
from benchmarks.systems.system import FIRST_BATCH, when_ready

from .rig import INTERVAL, MIB, PARTITIONS, PROMPT_RETENTION, Rig, await_quiet, await_upload

PREFIX, IDLE = "requests", "idle"
IDLE_PARTITIONS, IDLE_INTERVAL_MS, IDLE_INTERVALS = 1000, 50, 20
BUSY_BYTES, BYTES_PER_REQUEST = 1 << 30, 4 * MIB
# A rate that uploads keep up with.
BUSY_RATE = 500_000


class Run(NamedTuple):
    requests: int
    objects: int
    mib: int


def measure(rig: Rig) -> list[Target]:
    store = rig.start_store(keeps_records=False)
    flags = rig.flags(PREFIX, PROMPT_RETENTION, f"{INTERVAL}={IDLE_INTERVAL_MS}")
    broker = rig.broker("broker", flags)
    broker.ensure_running()
    broker.ensure_topic(IDLE, IDLE_PARTITIONS)
    with broker.connect() as connection:
        when_ready(lambda: connection.produce(IDLE, IDLE_PARTITIONS, FIRST_BATCH))
    await_upload(broker, IDLE, IDLE_PARTITIONS)

    def idle(_: str) -> int:
        before = store.totals()
        time.sleep(IDLE_INTERVALS * IDLE_INTERVAL_MS / 1000)
        return store.totals().since(before).requests

    def busy(partitions: int) -> Run:
        topic, before = f"busy-{partitions}", store.totals()
        shape = f"--partitions {partitions} --partitions-per-request 1 --rate {BUSY_RATE}"
        rig.write(broker.address, topic, BUSY_BYTES, shape)
        await_quiet(store, 0.6)
        made = store.totals().since(before)
        with broker.connect() as connection:
            connection.delete_topic(topic)
        if made.uploaded < BUSY_BYTES / 2:
            raise SystemExit(f"the broker uploaded only {made.uploaded:,} of {BUSY_BYTES:,} bytes")
        return Run(made.requests, made.objects, made.uploaded // MIB)

    total = sum(rig.interleave("requests", [IDLE], idle)[IDLE])
    subject = f"requests in {IDLE_INTERVALS * rig.options.rounds} upload intervals"
    figure = Figure(Spread.of([total]), at_most=0)
    targets = [Target(f"requests: {IDLE_PARTITIONS:,} idle partitions", subject, [figure], {})]
    rig.restart(broker, rig.flags(PREFIX))
    await_quiet(store, 0.6)
    for count, runs in rig.interleave("requests", [1, PARTITIONS], busy).items():
        each = Spread.of(it.requests * BYTES_PER_REQUEST / MIB / it.mib for it in runs)
        size = {"an object": (median(it.mib / it.objects for it in runs), "MiB")}
        workload = f"requests: {count} busy partition{'s' * (count > 1)}"
        targets.append(Target(workload, "requests for each 4 MiB", [Figure(each, at_most=1)], size))
    return targets
