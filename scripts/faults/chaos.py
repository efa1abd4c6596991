"""Breaks and operates a real cluster at random, and checks its replicas and what its clients saw.

The nodes and clients run in new user and network namespaces, so the host's network is not touched.
A run that fails keeps its logs, its data and the history.
"""

import argparse
import faulthandler
import os
import secrets
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

from harness.command_line import Parser, some_of
from harness.nodes import Cluster, Node, share_cpus
from harness.workspace import apt_install, release_binary

from .checkers.audit import check_alarms
from .injection import faults, schedule
from .injection.actions import Operator, stop
from .injection.backups import back_up, drill
from .injection.images import Images
from .injection.network import Network
from .support.admin import REPLICAS, Admin, Failed, Task, partitions_on
from .support.run_folder import note, run_in_folder
from .support.store import Store, has_refused_to_start
from .tier import TierChecks
from .workloads.load import Load, node_flags
from .workloads.registers import build_checker, serve_redis

FOUNDERS = 3
ERASE_SOON = "log.segment.delete.delay.ms=6000"
# In seconds. Faults end on both sides of the 2 s after which a silent node is fenced, and a few
# outlast the 10 s that a follower may lag.
HOLD, LONG_HOLD, LONG_SHARE = (0.2, 3.2), 12, 0.03
# In seconds, from the start of an action to a fault that overlaps it.
ACTION_LEAD = (0, 1.5)
# In seconds. The store comes back last, so that the nodes that were down start without it.
START_WITHOUT_STORE = 2
# After the other episodes, the next fault meets a cluster that is still recovering.
RECOVERY_SHARE = 0.5
# After these, the victim's replicas are checked at once.
AUDITED = schedule.NEED_HEALTHY_CLUSTER | {"reassign", "recreate", "fill", "move-drives"}
# For each ten faults, compaction and retention must have removed this much.
LEAST_REMOVED = {"removed tombstones": 10, "removed markers": 1, "expired records": 10}
# After this long in one episode, the script prints its threads' stacks and ends.
HUNG_SECONDS = 600


def parse_arguments() -> argparse.Namespace:
    parser = Parser("chaos", __doc__, "--faults 300 --nodes 5 --seed 7")
    add = parser.add_argument
    kinds = list(schedule.WEIGHTS)
    parser.add_number("--faults", int, 30, "faults and actions")
    add("--seed", type=int, default=secrets.randbits(32), help="repeat a run's choice of faults")
    add("--kinds", type=some_of(kinds), help=f"some of {', '.join(kinds)}")
    add(
        "--nodes", type=int, default=4, choices=range(3, 10), metavar="N", help="3 to 9 (default 4)"
    )
    add("--origin", choices=["founded", "grown"], help="grown from one broker (default: by seed)")
    parser.add_number("--rate", int, 60, "records a second")
    add("--no-queues", dest="queues", action="store_false", help="leave out the share groups")
    add("--no-tier", dest="tier", action="store_false", help="run without an object store")
    parser.add_settings()
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
    impossible = schedule.NEED_SPARE if options.nodes == REPLICAS else set()
    if asked := impossible.intersection(options.kinds or []):
        parser.error(f"{min(asked)} needs a spare node; give --nodes 4 or more")
    if not options.tier:
        if asked := schedule.NEED_TIER.intersection(options.kinds or []):
            parser.error(f"{min(asked)} needs an object store; leave out --no-tier")
        impossible = impossible | schedule.NEED_TIER
    options.kinds = options.kinds or [it for it in kinds if it not in impossible]
    options.origin = options.origin or ["founded", "grown"][options.seed % 2]
    return options


class Chaos:
    def __init__(
        self,
        options: argparse.Namespace,
        network: Network,
        load: Load,
        operator: Operator,
        tier: TierChecks | None,
    ) -> None:
        self.options, self.network, self.load, self.operator = options, network, load, operator
        self.cluster, self.admin = operator.cluster, operator.admin
        self.tier = tier
        self.random, self.injected = Random(options.seed), 0
        # The faults and actions that took effect.
        self.tally: Counter[str] = Counter()

    def run(self) -> None:
        if self.options.origin == "grown":
            self.grow()
        self.admin.finish(self.operator.recreate(self.cluster.nodes[0]))
        self.recover()
        if self.tier:
            self.tier.await_uploads()
            self.tier.add_read_replica()
        for node in self.cluster.nodes:
            self.operator.images.take(node)
        for episode in schedule.plan(self.random, self.options.faults, self.options.kinds):
            # confluent-kafka can deadlock in `close` while it holds the interpreter's lock.
            faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
            self.play(episode)
        faulthandler.cancel_dump_traceback_later()
        self.recover()
        if self.tier:
            self.load.end_offloading()
            self.recover()

    def grow(self) -> None:
        """Makes a cluster of the first node, which has been running alone under the load."""

        def check(contact: Node) -> None:
            if few := [it for it in partitions_on(contact).values() if len(it.in_sync) < REPLICAS]:
                raise Failed(f"the cluster has grown, and still has {few[0]}")

        first = self.cluster.nodes[0]
        self.load.await_writes()
        self.admin.finish(stop(first))
        self.operator.images.take(first)
        self.operator.images.mark_foreign(first)
        self.cluster.launch()
        self.admin.finish(self.operator.rebalance("--replicas", REPLICAS))
        self.admin.finish(self.admin.retry(check))
        note("grew from one broker")

    def recover(self) -> None:
        self.load.recover()
        check_alarms(self.cluster.nodes)

    def play(self, episode: list[str]) -> None:
        if episode[0] in schedule.NEED_HEALTHY_CLUSTER:
            self.recover()
        action: Task = iter(())
        suspects = []
        for kind in episode:
            nodes = self.victim_first()
            self.injected += 1
            title = f"fault {self.injected} of {self.options.faults}, {kind}"
            suspects += nodes[:1] if kind in AUDITED else []
            if kind in schedule.ACTION_WEIGHTS:
                note(f"{title}: node {nodes[0].id}")
                action = self.perform(kind, nodes[0])
                self.hold(0 if kind == episode[-1] else self.random.uniform(*ACTION_LEAD), action)
                continue
            note(f"{title}: {self.inject(kind, nodes)}")
            self.tally[kind] += kind not in faults.NETWORK_FAULTS
            is_long = self.random.random() < LONG_SHARE
            self.hold(LONG_HOLD if is_long else self.random.uniform(*HOLD), action)
        self.heal()
        self.admin.finish(action)
        note(f"healed, with {len(self.load.plain.history.acknowledged)} records acknowledged")
        if suspects or self.random.random() < RECOVERY_SHARE:
            self.recover()
        for node in suspects:
            self.load.check_node(node)
        if suspects and self.tier:
            self.tier.check_read_replicas()
        time.sleep(self.random.uniform(0, 0.4))

    def inject(self, kind: str, nodes: list[Node]) -> str:
        if self.tier and kind in schedule.STORE_WEIGHTS:
            return self.tier.store.take_away()
        self.network.label = f"{kind} {self.injected}"
        return (faults.PROCESS_FAULTS | faults.NETWORK_FAULTS)[kind](self.network, nodes)

    def victim_first(self) -> list[Node]:
        """The nodes, shuffled, with those that are at work first."""

        def is_out(node: Node) -> bool:
            return not node.is_running or node.is_stopping or node.is_paused

        self.note_refusals()
        self.cluster.check_alive()
        if all(map(is_out, self.cluster.nodes)):
            self.heal()
        return sorted(self.random.sample(self.cluster.nodes, self.options.nodes), key=is_out)

    def perform(self, kind: str, node: Node) -> Task:
        yield from self.operator.actions[kind](node)
        self.tally[kind] += 1

    def hold(self, seconds: float, action: Task) -> None:
        """The operator goes on meanwhile."""
        end = time.monotonic() + seconds
        next(action, None)
        while time.monotonic() < end:
            time.sleep(0.1)
            next(action, None)

    def heal(self) -> None:
        self.note_refusals()
        was_down = not all(it.is_running for it in self.cluster.nodes)
        self.tally.update(it.split()[0] for it in faults.heal(self.network, self.cluster))
        if self.tier and self.tier.store.away.exists():
            time.sleep(START_WITHOUT_STORE if was_down else 0)
            self.note_refusals()
            self.tier.store.bring_back()
            self.cluster.launch()

    def note_refusals(self) -> None:
        """An emptied node that has stopped for want of the store counts as down, until `heal`."""
        if self.tier and self.tier.store.away.exists():
            for node in filter(has_refused_to_start, self.cluster.nodes):
                note(f"  node {node.id} is empty, and refused to start without the store")
                self.tally["starts refused without the store"] += 1
                node.kill()


def run(options: argparse.Namespace, binary: Path, folder: Path) -> list[str]:
    with ExitStack() as stack:
        network = stack.enter_context(closing(Network(options.nodes, folder)))
        share_cpus(network.nodes, 2)
        serve_redis(network.nodes)
        # Both I/O back ends get the faults.
        for node in network.nodes[1::2]:
            node.flags += ["--set", "corelog.io=epoll"]
        store = Store(folder / "store")
        settings = [ERASE_SOON, *(store.settings if options.tier else []), *options.set]
        cluster = Cluster(binary, network.nodes, node_flags(settings))
        stack.enter_context(closing(cluster))
        cluster.founders = cluster.nodes[:FOUNDERS]
        if options.origin == "grown":
            cluster.launch_alone(cluster.nodes[0])
        else:
            cluster.start()
        admin, random = Admin(cluster), Random(f"{options.seed} operator")
        load = Load(admin, options.rate, options.seed, has_queues=options.queues)
        stack.callback(load.close)
        load.redis.use_all_commands()
        operator = Operator(admin, Images(folder / "images", random), load.tables, random)
        ledger, checks = load.transactions.ledger, TierChecks(admin, load, store, folder)
        stack.callback(checks.close)
        operator.actions["backup"] = partial(back_up, admin, ledger, folder)
        operator.actions["restore-drill"] = partial(drill, admin, ledger, store, folder)
        tier = checks if options.tier else None
        chaos = Chaos(options, network, load, operator, tier)
        failures = load.verdict(chaos.run, folder, tier)
    tally = chaos.tally + operator.tally + load.audit.totals() + checks.tally
    print(", ".join(f"{count} {kind}" for kind, count in tally.items()))
    least = schedule.minimums(options.faults, options.kinds)
    least |= {kind: each * options.faults // 10 for kind, each in LEAST_REMOVED.items()}
    least["offloaded replicas"] = int(options.tier)
    return failures or schedule.shortfalls(tally, least)


def main() -> int:
    options = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    apt_install("ip=iproute2", "nft=nftables")
    binary = release_binary(options.binary)
    build_checker()
    print(f"seed {options.seed}, {options.nodes} nodes, {options.origin}", flush=True)
    return run_in_folder(f"chaos-{options.seed}", options.dir, lambda it: run(options, binary, it))


if __name__ == "__main__":
    sys.exit(main())
