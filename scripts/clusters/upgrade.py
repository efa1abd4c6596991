"""Upgrades a loaded cluster from release 0.1.0, one node at a time, as docs/guides/operations.md says.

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

from benchmarks.workspace import CACHE, release_binary

from . import release
from .admin import REPLICAS, Admin
from .load import Load, node_flags
from .nodes import Cluster, Node, Trouble, on_loopback, share_cpus
from .registers import build_checker, serve_redis
from .trial import conduct, note

RATE = 60
# In seconds: how long each mix of versions carries the load, beside its checks.
DWELL = 2
REFUSAL = re.compile(r"upgraded to version \d+ of the peer protocol.*; install the release")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/upgrade",
        description=__doc__,
        epilog="Example: scripts/upgrade --binary target/debug/corelog",
    )
    add = parser.add_argument
    add("--old", type=Path, metavar="BINARY", help=f"0.1.0 (default: build {release.COMMIT})")
    add("--binary", type=Path, help="the corelog to upgrade to (default: make a debug build)")
    add("--dir", type=Path, default=CACHE, help="where the run's folder goes (default .cache)")
    return parser.parse_args()


def exercise(load: Load, leader: Node) -> None:
    time.sleep(DWELL)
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
        exercise(load, node)
    cluster.stop()
    cluster.start()
    note("all nodes are restarted")
    exercise(load, cluster.nodes[0])


def check_refusal(cluster: Cluster, old: Path, newcomer: Node) -> None:
    with closing(Cluster(old, [newcomer], cluster.flags)) as outside:
        outside.founders, newcomer.may_exit = cluster.founders, True
        outside.launch()

        def complaint() -> str | None:
            if newcomer.is_ready():
                raise newcomer.trouble("is of the old release, and has joined")
            return f"node {newcomer.id}, of the old release, runs" if newcomer.is_running else None

        cluster.wait(complaint)
        assert newcomer.process
        last = newcomer.log.read_text().splitlines()[-1]
        if newcomer.process.returncode != 1 or not REFUSAL.search(last):
            raise newcomer.trouble(f"ended with {newcomer.process.returncode}, and no clear reason")
    note(f"a node of the old release is refused: {last}")
    listed = [it["node"] for it in Admin(cluster).status(cluster.nodes[0])["nodes"]]
    if newcomer.id in listed:
        raise Trouble(f"node {newcomer.id} was refused, and is among the nodes {listed}")


def run(old: Path, new: Path, folder: Path) -> list[str]:
    *nodes, newcomer = on_loopback(REPLICAS + 1, folder)
    share_cpus([*nodes, newcomer], 2)
    serve_redis(nodes)
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(old, nodes, node_flags())))
        cluster.start()
        load = stack.enter_context(closing(Load(Admin(cluster), RATE, seed=0)))

        def scenario() -> None:
            upgrade(cluster, load, new)
            check_refusal(cluster, old, newcomer)
            load.recover()

        return load.verdict(scenario, folder)


def main() -> int:
    options = parse_arguments()
    new = release_binary(options.binary) if options.binary else release.build("--bin", "corelog")
    old = release_binary(options.old) if options.old else release.old_binary()
    build_checker()
    return conduct("upgrade", options.dir, lambda it: run(old, new, it))


if __name__ == "__main__":
    sys.exit(main())
