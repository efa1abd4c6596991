"""Kills, pauses, wipes and partitions the nodes of a real cluster, and checks what its clients saw.

The nodes and clients run in new user and network namespaces, so the host's network is not touched.
A run that fails keeps its logs, its data and the history.
"""

import argparse
import hashlib
import json
import logging
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from confluent_kafka import KafkaException

from benchmarks import wire
from benchmarks.workspace import CACHE, release_binary, say, some_of, unwind_on_signals
from clients.client import require

from . import faults, history, outcomes
from .network import Network
from .nodes import Cluster, Node, Trouble, share_cpus
from .registers import REGISTERS_TOPIC, Registers, build_checker, serve_redis
from .threads import PARTITIONS
from .transactions import TRANSACTIONS_TOPIC, Transactions
from .workload import TOPIC, Workload

REPLICAS = 3
TOPICS = [TOPIC, TRANSACTIONS_TOPIC, REGISTERS_TOPIC]
# Small files and prompt returns of leadership put more of both under the faults.
TOPIC_SETTINGS = {"segment.bytes": str(1 << 20)}
SETTINGS = [
    "corelog.journal.max.bytes=16MiB",
    "leader.imbalance.check.interval.seconds=2",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=1000",
    "group.consumer.session.timeout.ms=6000",
]
# In seconds. Faults end on both sides of the 2 s after which a silent node is fenced, and a few
# outlast the 10 s that a follower may lag.
HOLD, LONG_HOLD, LONG_SHARE = (0.2, 4), 12, 0.03
# After the other episodes, the next fault meets a cluster that is still recovering.
RECOVERY_SHARE = 0.6
SHOWN = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description=__doc__,
        epilog="Example: scripts/chaos --faults 200 --nodes 5 --seed 7",
    )
    add = parser.add_argument
    kinds = list(faults.FAULTS)
    add("--faults", type=int, default=30, metavar="N", help="how many (default 30)")
    add("--seed", type=int, default=secrets.randbits(32), help="repeat a run's choice of faults")
    add("--kinds", type=some_of(kinds), default=kinds, help=f"some of {', '.join(kinds)}")
    add("--nodes", type=int, default=3, choices=range(3, 10), metavar="N", help="3 (default) to 9")
    add("--rate", type=int, default=60, metavar="N", help="records a second (default 60)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for all nodes")
    add("--binary", type=Path, help="the corelog to run (default: build a release)")
    add("--dir", type=Path, default=CACHE, help="where the run's folder goes (default .cache)")
    options = parser.parse_args()
    if min(options.faults, options.rate) <= 0:
        parser.error("--faults or --rate is not positive; give more than 0")
    return options


def note(text: str) -> None:
    """With the time as the nodes' logs have it."""
    say(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {text}")
    logging.info(text)


def recover(cluster: Cluster, load: Workload, transactions: Transactions, redis: Registers) -> None:
    cluster.settle()
    redis.renew()
    records, attempts = len(load.history.acknowledged), len(transactions.ledger.transactions)
    cluster.wait(lambda: load.stalled(records) or transactions.stalled(attempts) or redis.stalled())


def torment(
    options: argparse.Namespace,
    network: Network,
    cluster: Cluster,
    load: Workload,
    transactions: Transactions,
    redis: Registers,
) -> None:
    random, done = Random(options.seed), 0
    recover(cluster, load, transactions, redis)
    for episode in faults.plan(random, options.faults, options.kinds):
        if episode[0] == "wipe":
            recover(cluster, load, transactions, redis)
        for kind in episode:
            cluster.check_alive()
            done += 1
            what = faults.FAULTS[kind][0](network, random.sample(cluster.nodes, options.nodes))
            note(f"fault {done} of {options.faults}, {kind}: {what}")
            time.sleep(LONG_HOLD if random.random() < LONG_SHARE else random.uniform(*HOLD))
        faults.heal(network, cluster)
        note(f"healed, with {len(load.history.acknowledged)} records acknowledged")
        if random.random() < RECOVERY_SHARE:
            recover(cluster, load, transactions, redis)
        time.sleep(random.uniform(0, 0.7))
    recover(cluster, load, transactions, redis)


def copy_of(node: Node, topic: str, partition: int) -> str:
    """The size and digest of a replica's segments, after a clean stop."""
    files = sorted(node.data.rglob(f"{topic}-{partition}/*.log"))
    stored = b"".join(it.read_bytes() for it in files)
    if not stored:
        raise Trouble(f"node {node.id} has no segment of {topic}-{partition}")
    return f"{len(stored)} bytes, {hashlib.sha256(stored).hexdigest()[:16]}"


def stop_and_compare_replicas(cluster: Cluster) -> None:
    cluster.settle()
    partitions = [(topic, it) for topic in TOPICS for it in cluster.nodes[0].partitions(topic)]
    cluster.stop()
    for topic, it in partitions:
        copies = {id: copy_of(cluster.nodes[id - 1], topic, it.index) for id in it.replicas}
        if len(set(copies.values())) > 1:
            raise Trouble(f"the replicas of {topic}-{it.index} differ: {copies}")


def run(options: argparse.Namespace, binary: Path, folder: Path) -> bool:
    """Whether all was well."""
    with ExitStack() as stack:
        network = stack.enter_context(closing(Network(options.nodes, folder)))
        share_cpus(network.nodes, 2)
        serve_redis(network.nodes)
        flags = ["--memory", "256MiB", *(f"--set={it}" for it in [*SETTINGS, *options.set])]
        cluster = stack.enter_context(closing(Cluster(binary, network.nodes, flags)))
        cluster.start()
        with cluster.nodes[0].connect() as connection:
            for topic in TOPICS:
                connection.create_topic(topic, PARTITIONS, TOPIC_SETTINGS, REPLICAS)
        load = stack.enter_context(closing(Workload(cluster.bootstrap, options.rate)))
        transactions = stack.enter_context(closing(Transactions(cluster.bootstrap, options.seed)))
        redis = stack.enter_context(closing(Registers(cluster.nodes)))
        troubles, was_read = [], False
        try:
            torment(options, network, cluster, load, transactions, redis)
            load.finish_writing()
            transactions.finish_writing()
            redis.finish_writing()
            cluster.wait(redis.behind)
            cluster.wait(transactions.hanging, interval=0.5)
            load.read_log()
            transactions.read_log()
            was_read = True
            cluster.wait(lambda: load.behind() or transactions.behind(), interval=0.5)
            load.close()
            transactions.close()
            stop_and_compare_replicas(cluster)
        except (Trouble, KafkaException, OSError) as trouble:
            troubles.append(str(trouble))
            load.close()
            transactions.close()
            redis.finish_writing()

    seen = {"plain": load.history, "transactional": transactions.ledger}
    (folder / "history.json").write_text(json.dumps(seen, default=vars))
    print(load.history.summary(), transactions.ledger.summary(), redis.summary(), sep="\n")
    anomalies = history.check(load.history) + redis.check(folder)
    # Without the final log, every record would seem lost.
    if was_read:
        anomalies += outcomes.check(transactions.ledger)
    else:
        anomalies = [it for it in anomalies if it.kind != "lost"]
    for kind, total in Counter(it.kind for it in anomalies).items():
        examples = [it.detail for it in anomalies if it.kind == kind][:SHOWN]
        troubles.append("\n  ".join([f"{kind}: {total}", *examples]))
    for problem in troubles:
        print(f"FAILED: {problem}")
    return not troubles


def main() -> int:
    options = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    require("ip=iproute2", "nft=nftables")
    binary = release_binary(options.binary)
    build_checker()
    unwind_on_signals()
    options.dir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{options.seed}-", dir=options.dir)).resolve()
    logging.Formatter.converter = time.gmtime
    layout = "%(asctime)s %(name)s %(message)s"
    logging.basicConfig(filename=folder / "clients.log", level=logging.INFO, format=layout)
    print(f"seed {options.seed}, {options.nodes} nodes, in {folder}", flush=True)
    began, passed = time.monotonic(), False
    try:
        passed = run(options, binary, folder)
    except (Trouble, OSError, wire.Refused) as trouble:
        print(f"FAILED: {trouble}")
    except SystemExit:
        shutil.rmtree(folder)
        raise
    if not passed:
        print(f"seed {options.seed} failed; the logs, the data and the history are in {folder}")
        return 1
    shutil.rmtree(folder)
    planned = faults.plan(Random(options.seed), options.faults, options.kinds)
    counts = Counter(kind for episode in planned for kind in episode)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    print(
        f"passed: {options.faults} faults in {time.monotonic() - began:.0f} s; replicas identical"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
