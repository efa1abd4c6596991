"""Measures the memory of a broker whose store has a million objects.

The broker writes them itself: with the shortest upload interval, each round makes a tiny object
for each of many partitions. Such an object has one block, and a full one has up to 16, so the
pages are smaller than those of a million full objects.
"""

import time
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.accounting import peak_resident_bytes
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.system import TIMEOUT, when_ready
from harness import wire
from harness.workspace import say

from .rig import INTERVAL, MIB, OFFLOADED, PROMPT_RETENTION, Rig, await_offload, wait_until
from .seek import KINDS, Seeker
from .store import Store

TOPIC = "objects"
PARTITIONS, SEEKS = 1000, 4000
# The default for one core.
MEMORY_MIB = 256
# A broker sweeps once after it starts, when the deletion delay has passed.
PROMPT_SWEEP = [f"{INTERVAL}=1000", "corelog.tier.deletion.delay.ms=1000"]
# No manifest names it, and it is in the folder that a sweep visits last.
GARBAGE = f"{TOPIC}/data/f/{1:012}-{15:016x}"


class Run(NamedTuple):
    peak_mib: int
    ready_mib: int
    ready_ms: int
    swept_ms: int


def fill(store: Store, broker: Corelog, count: int) -> range:
    """Returns the times of the records."""
    say(f"making {count:,} objects")
    began, made, progressed = int(1000 * time.time()), 0, time.monotonic()
    with broker.connect() as connection:
        while made < count:
            when_ready(lambda: connection.produce(TOPIC, PARTITIONS, wire.batch(1, 10)))
            time.sleep(0.04)
            if (now := store.totals().objects) > made:
                if now * 10 // count > made * 10 // count:
                    say(f"{now:,} after {time.time() - began / 1000:.0f} s")
                made, progressed = now, time.monotonic()
            elif time.monotonic() > progressed + TIMEOUT:
                raise SystemExit(f"the broker has stopped uploading:\n{broker.log.read_text()}")
    return range(began, int(1000 * time.time()))


def measure(rig: Rig) -> list[Target]:
    # The tier's threads set the pace, so the store must not take their CPU.
    store = rig.start_store(cpu=rig.options.broker_cpu)
    broker = rig.broker("broker", rig.flags(TOPIC, PROMPT_RETENTION, f"{INTERVAL}=50"))
    broker.ensure_running()
    broker.ensure_topic(TOPIC, PARTITIONS)
    times = fill(store, broker, rig.options.objects)
    say("taking their records off the drive")
    with broker.connect() as connection:
        connection.set_on_topic(TOPIC, OFFLOADED)
    await_offload(broker, TOPIC, PARTITIONS)
    writing = peak_resident_bytes(broker.pid) / MIB
    seeker = Seeker(broker, TOPIC, PARTITIONS, times)

    def run(_: str) -> Run:
        broker.stop()
        store.status_of("PUT", GARBAGE)
        began = time.monotonic()
        rig.restart(broker, rig.flags(TOPIC, *PROMPT_SWEEP))
        ready, ready_bytes = time.monotonic() - began, peak_resident_bytes(broker.pid)
        with broker.connect() as connection:
            for index in range(SEEKS):
                seeker.seek(connection, KINDS[index // PARTITIONS % 2], index % PARTITIONS)
        wait_until("the sweep has ended", lambda: store.status_of("GET", GARBAGE) == 404)
        swept, peak = time.monotonic() - began, peak_resident_bytes(broker.pid)
        return Run(peak // MIB, ready_bytes // MIB, round(1000 * ready), round(1000 * swept))

    runs = rig.interleave("objects", ["a start"], run)["a start"]
    workload = f"objects: {store.totals().objects:,} in {PARTITIONS:,} partitions"
    medians = {
        "when ready": (median(it.ready_mib for it in runs), "MiB"),
        "ready after": (median(it.ready_ms for it in runs), "ms"),
        "swept after": (median(it.swept_ms for it in runs) / 1000, "s"),
    }
    peak = Figure(Spread.of(it.peak_mib for it in runs), at_most=MEMORY_MIB)
    subject = f"peak RSS through start-up, {SEEKS:,} seeks and a sweep, MiB"
    wrote = Figure(Spread.of([writing]), at_most=MEMORY_MIB)
    return [
        Target(workload, subject, [peak], medians),
        Target(workload, "peak RSS while writing them, MiB", [wrote], {}),
    ]
