"""Reads a backlog that is only in the store, beside a plain download of the same objects.

The download has one whole object in flight for each partition. Each run has a new broker process,
with the default memory.
"""

from statistics import median
from typing import NamedTuple

from benchmarks.measurement.accounting import peak_resident_bytes, process_cpu
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.corelog import Corelog
from harness.workspace import pinned

from .rig import MIB, OFFLOADED, PARTITIONS, PROMPT_RETENTION, Rig, await_offload, output_of
from .store import Store, program

TOPIC = "backlog"
DOWNLOAD = f"{PARTITIONS} downloads"
CONSUMERS = (1, PARTITIONS)
LEAST_RATIO = 0.8


class Run(NamedTuple):
    mib_per_second: int
    # The bytes that the store sent, for each one that was read.
    amplification: float = 1
    cores: float = 0
    peak_mib: int = 0


def download(rig: Rig, store: Store, keys: list[str]) -> Run:
    # It may use every CPU that the broker and its consumers have together.
    flags = [f"-port={store.port}", f"-parallel={PARTITIONS}"]
    cpus = f"{rig.options.broker_cpu},{rig.options.load_cpu},{rig.spare_cpu}"
    command = ["taskset", "--cpu-list", cpus, program(), *flags, "download"]
    read = output_of([*command, *keys])
    return Run(round(read["bytes"] / read["seconds"] / MIB))


def drain(rig: Rig, store: Store, broker: Corelog, consumers: int) -> Run:
    broker.ensure_running()
    flags = [f"-port={broker.port}", f"-topic={TOPIC}", f"-partitions={PARTITIONS}"]
    before, cpu = store.totals(), process_cpu(broker.pid)
    command = [program(), *flags, f"-parallel={consumers}", "drain"]
    read = output_of(pinned(rig.options.load_cpu, *command))
    cpu, peak = process_cpu(broker.pid) - cpu, peak_resident_bytes(broker.pid)
    broker.stop()
    written, sent = rig.options.backlog * MIB, store.totals().since(before).downloaded
    if not 0.99 * written <= read["bytes"] <= sent:
        raise SystemExit(
            f"of {written:,} bytes, the store sent {sent:,} and the consumers read "
            f"{read['bytes']:,}, so they did not read the whole backlog from the store"
        )
    rate, cores = read["bytes"] / read["seconds"] / MIB, cpu / read["seconds"]
    return Run(round(rate), round(sent / read["bytes"], 2), round(cores, 2), peak // MIB)


def measure(rig: Rig) -> list[Target]:
    store = rig.start_store()
    writer = rig.broker("writer", rig.flags(TOPIC, PROMPT_RETENTION))
    replica = rig.broker("replica", [*rig.flags(TOPIC), "--read-only"])
    writer.topic_settings = OFFLOADED
    writer.ensure_running()
    writer.ensure_topic(TOPIC, PARTITIONS)
    rig.write(writer.address, TOPIC, rig.options.backlog * MIB)
    rig.restart(writer)
    await_offload(writer, TOPIC, PARTITIONS)
    writer.flush()
    # The restart may have left objects that no manifest names.
    with store.logging() as requests:
        drain(rig, store, writer, PARTITIONS)
    keys = sorted({it.key for it in requests}.intersection(store.keys_of_records()))
    store.set_delay(rig.options.delay)

    readers = {
        f"{name}, {count} consumer{'s' * (count > 1)}": (broker, count)
        for name, broker in [("writing broker", writer), ("read replica", replica)]
        for count in CONSUMERS
    }

    def run(side: str) -> Run:
        if side == DOWNLOAD:
            return download(rig, store, keys)
        return drain(rig, store, *readers[side])

    runs = rig.interleave("backlog", [DOWNLOAD, *readers], run)
    rates = {side: [float(it.mib_per_second) for it in own] for side, own in runs.items()}

    def target(side: str) -> Target:
        medians = medians_of({"corelog": rates[side], DOWNLOAD: rates[DOWNLOAD]}, "MiB/s")
        medians |= {
            "downloaded": (median(it.amplification for it in runs[side]), "times"),
            "broker": (median(it.cores for it in runs[side]), "cores"),
            "peak RSS": (median(it.peak_mib for it in runs[side]), "MiB"),
        }
        figure = Figure(ratios(rates[side], rates[DOWNLOAD]), at_least=LEAST_RATIO)
        return Target(f"backlog: {side}", "rate, against a plain download", [figure], medians)

    return [target(it) for it in readers]
