"""Kills the nodes of a cluster and its clients in turn, and lets work advance between the kills."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from harness.nodes import Cluster, Node

from .jvm import Jvm, watch


class Kills:
    """`progress` counts what is done. It must grow by `stride` between kills, up to `total`."""

    def __init__(
        self,
        cluster: Cluster,
        clients: Sequence[Jvm],
        progress: Callable[[], int],
        stride: int,
        total: int = sys.maxsize,
    ) -> None:
        self.cluster, self.clients = cluster, clients
        self.progress, self.stride, self.total = progress, stride, total
        self.done = self.of_nodes = self.of_cluster = self.of_clients = 0

    def __str__(self) -> str:
        return (
            f"kills: {self.of_nodes} of a node, {self.of_cluster} of all nodes at once, "
            f"{self.of_clients} of a client"
        )

    def run(self, rounds: int = sys.maxsize) -> None:
        """For these rounds, or until all is done. Every kind of kill must have had its turn."""
        for kill in self.schedule(rounds):
            if not self.advance():
                break
            kill()
        if self.of_cluster == 0:
            raise AssertionError(f"the work ended too soon, with {self}")

    def schedule(self, rounds: int) -> Iterator[Callable[[], None]]:
        for round in range(rounds):
            for node in self.cluster.nodes:
                yield partial(self.kill_node, node, fails_over=(round + node.id) % 3 != 0)
                yield self.kill_client
            yield self.kill_cluster

    def advance(self) -> bool:
        """Whether work remains after the next stride."""

        def measure() -> int:
            self.cluster.check_alive()
            self.done = self.progress()
            return self.done

        watch(self.clients, "progress can be read", lambda: measure() >= 0, True)
        goal = min(self.done + self.stride, self.total)
        watch(self.clients, f"progress, after {self}", lambda: min(measure(), goal), goal)
        return self.done < self.total

    def kill_node(self, node: Node, *, fails_over: bool) -> None:
        """Either the other nodes take over, or this one is back before they notice."""
        node.kill()
        self.of_nodes += 1
        if fails_over:
            self.advance()
        self.cluster.start()

    def kill_cluster(self) -> None:
        for node in self.cluster.nodes:
            node.kill()
        self.of_cluster += 1
        self.cluster.start()

    def kill_client(self) -> None:
        if running := [it for it in self.clients if it.process and it.process.poll() is None]:
            client = running[self.of_clients % len(running)]
            client.kill()
            self.of_clients += 1
            client.start()
