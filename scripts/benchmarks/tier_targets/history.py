"""Replaces a node and restores a cluster, with a short history and with ten times as much.

Two clusters of three nodes differ only in the bytes and the objects that their stores hold. Both
have the same amount of recent records on their drives, which a new node must copy.
"""

import shutil
import time
from contextlib import closing
from typing import NamedTuple

from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.system import when_ready
from harness.nodes import Cluster, Node, on_loopback, share_cpus
from harness.workspace import say

from .offsets import EARLIEST_LOCAL, LATEST, fetch_at, list_offsets
from .rig import (
    INTERVAL,
    MIB,
    OFFLOADED,
    PARTITIONS,
    PROMPT_RETENTION,
    Rig,
    output_of,
    url_of,
    wait_until,
)
from .store import Store

TOPIC = "history"
FACTORS = {"short": 1, "long": 10}
RECENT_BYTES = 128 * MIB
# At a fixed rate, the number of objects grows with the bytes.
LOAD = "--batch-size 512KiB --rate 150000"
# Six journals of the default size would take too much of the disk.
SETTINGS = [PROMPT_RETENTION, f"{INTERVAL}=200", "corelog.journal.max.bytes=128MiB"]
MOST_RATIO = 1.2


class Run(NamedTuple):
    ms: int
    # What the new node then has of the topic, or the requests of the restore.
    amount: int


def is_offloaded(node: Node) -> bool:
    """Of the partitions that it leads."""
    led = [it.index for it in node.partitions(TOPIC) if it.leader == node.id]
    with node.connect() as connection:
        first, end = (list_offsets(connection, TOPIC, led, it) for it in (EARLIEST_LOCAL, LATEST))
    return not led or first == end


def found(rig: Rig, store: Store, name: str) -> Cluster:
    before = store.totals()
    (folder := rig.folder / name).mkdir()
    nodes = on_loopback(3, folder)
    share_cpus(nodes, 1)
    cluster = rig.enter_context(closing(Cluster(rig.binary, nodes, rig.flags(name, *SETTINGS))))
    cluster.start()
    with nodes[0].connect() as connection:
        connection.create_topic(TOPIC, PARTITIONS, OFFLOADED, replicas=3)
        cluster.settle()
        rig.write(cluster.bootstrap, TOPIC, FACTORS[name] * rig.options.history * MIB, LOAD)
        wait_until("the history has left the drives", lambda: all(map(is_offloaded, nodes)))
        wait_until("the followers have dropped it", lambda: not any(map(mib_on_drive, nodes)))
        made = store.totals().since(before)
        say(f"the {name} history has {made.uploaded // MIB:,} MiB in {made.objects:,} objects")
        connection.set_on_topic(TOPIC, {"local.retention.ms": 86_400_000})
    rig.write(cluster.bootstrap, TOPIC, RECENT_BYTES, LOAD)
    return cluster


def mib_on_drive(node: Node) -> int:
    try:
        return sum(it.stat().st_size for it in node.data.glob(f"{TOPIC}-*/*")) // MIB
    except FileNotFoundError:
        return mib_on_drive(node)


def replace_node(cluster: Cluster) -> Run:
    """The time starts when the cluster has noticed the loss, which takes a fixed time."""
    witness, *_, node = cluster.nodes

    def in_sync() -> int:
        return sum(node.id in it.in_sync for it in witness.partitions(TOPIC))

    node.wipe()
    wait_until("the wiped node is out of sync", lambda: in_sync() == 0)
    began = time.monotonic()
    cluster.launch_node(node)
    wait_until("the new node is in sync", lambda: in_sync() == PARTITIONS, pause=0.005)
    seconds = time.monotonic() - began
    cluster.settle()
    return Run(round(1000 * seconds), mib_on_drive(node))


def measure(rig: Rig) -> list[Target]:
    store = rig.start_store()
    clusters = {name: found(rig, store, name) for name in FACTORS}
    rig.sync()
    store.set_delay(rig.options.delay)

    def restore(name: str) -> Run:
        broker = rig.broker("restored", rig.flags(None))
        before, began = store.totals(), time.monotonic()
        output_of([*broker.command, "restore", url_of(name), "--data-dir", broker.data, "--json"])
        broker.ensure_running()
        with broker.connect() as connection:
            when_ready(lambda: fetch_at(connection, TOPIC, 0, 0))
        seconds, requests = time.monotonic() - began, store.totals().since(before).requests
        broker.close()
        shutil.rmtree(broker.folder)
        return Run(round(1000 * seconds), requests)

    def target(subject: str, runs: dict[str, list[Run]], unit: str) -> Target:
        times = {name: [float(it.ms) for it in own] for name, own in runs.items()}
        amounts = {f"{name}:": [float(it.amount) for it in own] for name, own in runs.items()}
        figure = Figure(ratios(times["long"], times["short"]), at_most=MOST_RATIO)
        medians = medians_of(times, "ms") | medians_of(amounts, unit)
        return Target(f"history: {subject}", "time with ten times the history", [figure], medians)

    replaced = rig.interleave("replacing", list(FACTORS), lambda it: replace_node(clusters[it]))
    for cluster in clusters.values():
        cluster.close()
    restored = rig.interleave("restoring", list(FACTORS), restore)
    return [
        target("replacing a node", replaced, "MiB of segments"),
        target("a restore, to its first fetch", restored, "requests"),
    ]
