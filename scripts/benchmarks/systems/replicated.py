"""Clusters as systems under test. All nodes share the broker's core, and hold every partition."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measurement.accounting import process_age
from harness.nodes import PORT_STRIDE, Cluster, free_ports, on_loopback
from harness.workspace import pinned

from .corelog import summed
from .kafka import Kafka
from .system import System


class CorelogCluster(System):
    def __init__(
        self, folder: Path, cpu: int, binary: Path, flags: Sequence[str], count: int
    ) -> None:
        super().__init__("corelog", folder, cpu)
        nodes = on_loopback(count, self.data)
        for node in nodes:
            node.launcher = pinned(cpu)
        self.port, self.replicas = nodes[0].port, count
        # After the restart that follows a window, the generator reads from the same leaders.
        prompt = "--set=leader.imbalance.check.interval.seconds=1"
        self.cluster = Cluster(binary, nodes, ["--cores", str(cpu), prompt, *flags])

    @property
    def pids(self) -> list[int]:
        return [it.process.pid for it in self.cluster.nodes if it.process]

    def ensure_running(self) -> None:
        if self.pids:
            return
        is_new, launched = not self.data.exists(), time.monotonic()
        self.data.mkdir(exist_ok=True)
        self.cluster.launch()
        self.cluster.settle(preferred=True)
        if is_new:
            self.time_first_produce(launched)

    def flush(self) -> None:
        self.cluster.stop()
        self.sync()

    def counters(self) -> dict[str, float]:
        return summed("\n".join(it.get("/metrics")[1] for it in self.cluster.nodes))

    def close(self) -> None:
        self.cluster.close()

    def describe(self) -> str:
        return " ".join([f"{self.replicas} of corelog serve", *self.cluster.flags])


class KafkaCluster(Kafka):
    """Each node is a broker and a controller."""

    def __init__(self, name: str, folder: Path, cpu: int, count: int, *, syncs: bool) -> None:
        super().__init__(name, folder, cpu, syncs=syncs)
        self.settings.append("min.insync.replicas=2")
        self.port, self.replicas = free_ports(count * PORT_STRIDE), count
        self.nodes = [Kafka(f"{name}-{it + 1}", folder, cpu, syncs=syncs) for it in range(count)]
        ports = {it + 1: self.port + it * PORT_STRIDE for it in range(count)}
        voters = ",".join(f"{id}@127.0.0.1:{port + 1}" for id, port in ports.items())
        for node, (id, port) in zip(self.nodes, ports.items(), strict=True):
            node.port = port
            node.settings = [*self.settings, f"node.id={id}", f"controller.quorum.voters={voters}"]

    @property
    def pids(self) -> list[int]:
        return [it.pid for it in self.nodes]

    @property
    def folders(self) -> list[Path]:
        return [it.data for it in self.nodes]

    def ensure_running(self) -> None:
        if self.nodes[0].was_launched:
            return
        # No node finishes starting without a majority.
        with ThreadPoolExecutor(len(self.nodes)) as threads:
            list(threads.map(Kafka.launch, self.nodes))
        self.time_first_produce(time.monotonic() - max(map(process_age, self.pids)))

    def close(self) -> None:
        for node in self.nodes:
            node.close()
