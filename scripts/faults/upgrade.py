"""Upgrades a loaded cluster from release 0.1.0, one node at a time.

The clients and checks are those of scripts/chaos. Afterwards the whole cluster is restarted, and a
new node of the old release must be refused. A run that fails keeps its logs and its data.
"""

import argparse
import re
import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from harness import variants
from harness.command_line import Parser
from harness.nodes import Cluster, ClusterError, Node, on_loopback, share_cpus
from harness.workspace import cargo_build, release_binary

from .support.admin import REPLICAS, Admin
from .support.run_folder import note, run_in_folder
from .workloads.load import Load, node_flags
from .workloads.registers import build_checker, serve_redis

RATE = 60
# In seconds: how long each mix of versions carries the load, beside its checks.
LOAD_SECONDS = 2
REFUSAL = re.compile(r"upgraded to version \d+ of the peer protocol.*; install the release")


def parse_arguments() -> argparse.Namespace:
    parser = Parser("upgrade", __doc__, "--binary target/debug/corelog")
    add = parser.add_argument
    add("--old", type=Path, metavar="BINARY", help=f"0.1.0 (default: build {variants.RELEASE})")
    add("--binary", type=Path, help="the corelog to upgrade to (default: make a debug build)")
    parser.add_dir()
    return parser.parse_args()


def exercise(load: Load, leader: Node) -> None:
    time.sleep(LOAD_SECONDS)
    load.recover()
    load.check_node(leader)


def upgrade(cluster: Cluster, load: Load, new: Path) -> None:
    exercise(load, cluster.nodes[0])
    cluster.binary = new
    for node in cluster.nodes:
        node.send(signal.SIGTERM)
        node.await_exit()
        cluster.launch_node(node)
        cluster.wait(node.unready)
        note(f"node {node.id} is upgraded")
        if node is cluster.nodes[-1]:
            load.redis.use_all_commands()
        exercise(load, node)
    cluster.stop()
    cluster.start()
    note("all nodes are restarted")
    exercise(load, cluster.nodes[0])


def check_refusal(cluster: Cluster, old: Path, old_node: Node) -> None:
    with closing(Cluster(old, [old_node], cluster.flags)) as outside:
        outside.founders, old_node.may_exit = cluster.founders, True
        outside.launch()

        def problem() -> str | None:
            if old_node.is_ready():
                raise old_node.error("is of the old release, and has joined")
            return f"node {old_node.id}, of the old release, runs" if old_node.is_running else None

        cluster.wait(problem)
        assert old_node.process
        last = old_node.log.read_text().splitlines()[-1]
        if old_node.process.returncode != 1 or not REFUSAL.search(last):
            raise old_node.error(f"ended with {old_node.process.returncode}, and no clear reason")
    note(f"a node of the old release is refused: {last}")
    listed = [it["node"] for it in Admin(cluster).status(cluster.nodes[0])["nodes"]]
    if old_node.id in listed:
        raise ClusterError(f"node {old_node.id} was refused, and is among the nodes {listed}")


def run(old: Path, new: Path, folder: Path) -> list[str]:
    *nodes, old_node = on_loopback(REPLICAS + 1, folder)
    share_cpus([*nodes, old_node], 2)
    serve_redis(nodes)
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(old, nodes, node_flags())))
        cluster.start()
        # The old release has no share groups.
        load = stack.enter_context(closing(Load(Admin(cluster), RATE, seed=0, has_queues=False)))

        def scenario() -> None:
            upgrade(cluster, load, new)
            check_refusal(cluster, old, old_node)
            load.recover()

        return load.verdict(scenario, folder)


def main() -> int:
    options = parse_arguments()
    new = (
        release_binary(options.binary)
        if options.binary
        else cargo_build("--locked", "--bin", "corelog")
    )
    old = release_binary(options.old) if options.old else variants.released()
    build_checker()
    return run_in_folder("upgrade", options.dir, lambda it: run(old, new, it))


if __name__ == "__main__":
    sys.exit(main())
