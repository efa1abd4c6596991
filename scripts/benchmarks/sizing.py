"""Measures what a quiet cluster costs, by its nodes and its partitions, and what a change costs.

Nodes run on loopback, on one core each. CPU time is each process's own, from the scheduler.
"""

import time
from contextlib import closing
from pathlib import Path
from statistics import median

from harness.command_line import Parser, exit_on_error
from harness.nodes import Cluster, Node, on_loopback, share_cpus
from harness.workspace import release_binary, say, scratch

from .measurement.accounting import resident_bytes
from .measurement.tables import table

CHANGES = 10
HEADINGS = [
    "nodes",
    "partitions",
    "controller, % of a core",
    "another node, % of a core",
    "resident MB",
    "one change, CPU ms on a node",
]


def pid(node: Node) -> int:
    assert node.process
    return node.process.pid


def cpu_seconds(node: Node) -> float:
    tasks = Path(f"/proc/{pid(node)}/task").iterdir()
    return sum(int((it / "schedstat").read_text().split()[0]) for it in tasks) / 1e9


def measure(cluster: Cluster, partitions: int, seconds: float) -> list[str]:
    controller = next(it for it in cluster.nodes if it.id == cluster.elections()[-1][1])
    others = [it for it in cluster.nodes if it is not controller]
    before = {it: cpu_seconds(it) for it in cluster.nodes}
    time.sleep(seconds)
    share = {it: (cpu_seconds(it) - before[it]) / seconds for it in cluster.nodes}
    resident = median(resident_bytes(pid(it)) for it in others)

    before, began = {it: cpu_seconds(it) for it in others}, time.monotonic()
    with controller.connect() as connection:
        for index in range(CHANGES):
            connection.create_topic(f"change-{partitions}-{index}", 1, {}, replicas=3)
    took = time.monotonic() - began
    change = median(cpu_seconds(it) - before[it] - share[it] * took for it in others) / CHANGES
    return [
        str(len(cluster.nodes)),
        f"{partitions:,}",
        f"{100 * share[controller]:.2f}",
        f"{100 * median(share[it] for it in others):.2f}",
        f"{resident / 1e6:.0f}",
        f"{1000 * change:.1f}",
    ]


def main() -> None:
    parser = Parser("sizing", __doc__, "--nodes 3 6 --partitions 1000")
    add = parser.add_argument
    add("--nodes", type=int, nargs="+", default=[3, 24], metavar="N", help="sizes (default 3 24)")
    parser.add_number("--partitions", int, 12_000, "partitions in the second window")
    parser.add_number("--seconds", float, 10, "seconds in each window")
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
    if min(options.nodes) < 3:
        parser.error("--nodes is too small; give 3 or more")
    binary, rows = release_binary(options.binary), []
    for count in options.nodes:
        say(f"{count} nodes")
        with scratch(options.dir) as folder:
            nodes = on_loopback(count, folder)
            share_cpus(nodes, 1)
            # Small journals keep the disk space of many nodes down.
            flags = ["--set=corelog.journal.max.bytes=64MiB", "--memory=256MiB"]
            with closing(Cluster(binary, nodes, flags)) as cluster:
                cluster.start()
                rows.append(measure(cluster, 0, options.seconds))
                with nodes[0].connect() as connection:
                    connection.create_topic("many", options.partitions, {}, replicas=3)
                cluster.settle()
                rows.append(measure(cluster, options.partitions, options.seconds))
    print(table("A quiet cluster, with three replicas", HEADINGS, rows), end="")


if __name__ == "__main__":
    with exit_on_error("sizing"):
        main()
