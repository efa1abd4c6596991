"""Runs a cluster on loopback until Ctrl-C, and prints its bootstrap address once all are ready.

Node 1 takes clients at --port, peers at the next port and metrics at the one after. Each further
node's ports are 10 higher. A node that you kill stays down, and the others go on.
"""

import argparse
import time
from contextlib import ExitStack, closing
from pathlib import Path

from harness.command_line import Parser, exit_on_error
from harness.nodes import PORT_STRIDE, Cluster, ClusterError, on_loopback, share_cpus
from harness.workspace import CACHE, release_binary, say, scratch

MAX_NODES = 100


def parse_arguments() -> argparse.Namespace:
    parser = Parser("cluster", __doc__, "--nodes 6 --racks 3 --dir data")
    add = parser.add_argument
    add("--nodes", type=int, default=3, metavar="N", help="how many (default 3)")
    add("--racks", type=int, default=0, metavar="N", help="spread the nodes over this many racks")
    add("--dir", type=Path, help="keep data and logs here, and reuse them (default: remove them)")
    add("--port", type=int, default=9092, help="the first node's port for clients (default 9092)")
    add("--memory", default="512MiB", metavar="SIZE", help="of each node (default 512MiB)")
    parser.add_settings()
    parser.add_binary()
    options = parser.parse_args()
    if not 1 <= options.nodes <= MAX_NODES:
        parser.error(f"--nodes is out of range; give 1 to {MAX_NODES}")
    if not 0 <= options.racks <= options.nodes:
        parser.error("--racks is out of range; give at most one for each node")
    if not 0 < options.port < 65536 - options.nodes * PORT_STRIDE:
        parser.error(f"--port is out of range; each node needs {PORT_STRIDE} ports, up to 65535")
    return options


def watch(cluster: Cluster) -> None:
    while any(it.process for it in cluster.nodes):
        time.sleep(0.2)
        for node in cluster.nodes:
            if node.process and (status := node.process.poll()) is not None:
                say(f"node {node.id} ended with {status}; see {node.log}")
                node.process = None
    raise ClusterError("every node has ended")


def main() -> None:
    options = parse_arguments()
    binary = release_binary(options.binary)
    with ExitStack() as stack:
        temporary = stack.enter_context(scratch(CACHE))
        folder = (options.dir or temporary).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        nodes = on_loopback(options.nodes, folder, options.port)
        share_cpus(nodes, 1)
        for index, node in enumerate(nodes if options.racks else []):
            node.flags.append(f"--set=broker.rack=rack-{index % options.racks + 1}")
        flags = ["--memory", options.memory, *(f"--set={it}" for it in options.set)]
        cluster = stack.enter_context(closing(Cluster(binary, nodes, flags)))
        cluster.start()
        # Another program's answers on these ports must not pass for ours.
        cluster.check_alive()
        for node in nodes:
            assert node.process
            say(f"node {node.id}: {node.address}, process {node.process.pid}, log {node.log}")
        print(cluster.bootstrap, flush=True)
        try:
            watch(cluster)
        finally:
            cluster.stop()


if __name__ == "__main__":
    with exit_on_error("cluster"):
        main()
