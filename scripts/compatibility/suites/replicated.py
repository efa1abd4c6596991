"""The suites that run on a cluster of three nodes."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from compatibility.clients.client import TIMEOUT
from compatibility.clients.kafka_tool import shows, tool
from compatibility.support.broker import SETTINGS
from compatibility.support.report import Report, expect
from harness.kafka_peer import PEER, install_java
from harness.nodes import Cluster, on_loopback, share_cpus
from harness.workspace import CACHE

from . import transaction_tool

NODES = 3


@contextmanager
def cluster(binary: Path) -> Iterator[Cluster]:
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compat-", dir=CACHE) as folder:
        nodes = on_loopback(NODES, Path(folder))
        share_cpus(nodes, 1)
        # Leadership moves only when a check moves it.
        settings = [*SETTINGS, "auto.leader.rebalance.enable=false"]
        flags = ["--memory", "512MiB", *(f"--set={it}" for it in settings)]
        with closing(Cluster(binary, nodes, flags)) as running:
            running.start()
            yield running
            running.stop()


def run_tools(cluster: Cluster, report: Report) -> None:
    install_java()
    first = cluster.nodes[0]

    def ask(line: str) -> str:
        name, *arguments = line.split()
        return tool(name, "--bootstrap-server", cluster.bootstrap, *arguments)

    def placed(replicas: list[int], leader: int) -> str | None:
        found = [(it.replicas, it.leader) for it in first.partitions("moved")]
        return None if found == [(replicas, leader)] else f"the replicas and leader are {found}"

    with report.check("reassign-partitions: execute with a throttle, and verify"):
        with first.connect() as connection:
            connection.place_topic("moved", [[1, 2]], {})
        plan = first.data.parent / "plan.json"
        move = {"topic": "moved", "partition": 0, "replicas": [3, 1]}
        plan.write_text(json.dumps({"version": 1, "partitions": [move]}))
        reassign = f"reassign-partitions --reassignment-json-file {plan}"
        shows(ask(f"{reassign} --execute --throttle 1000000"), "Successfully started")
        cluster.wait(lambda: placed([3, 1], 1))
        shows(ask(f"{reassign} --verify"), r"(?s)moved-0 is completed.*Clearing topic-level")

    with report.check("leader-election: preferred"):
        elected = ask("leader-election --election-type preferred --topic moved --partition 0")
        shows(elected, "Successfully completed")
        cluster.wait(lambda: placed([3, 1], 3))

    with report.check("metadata-quorum and features"):
        listed = ask("metadata-quorum describe --replication").splitlines()[1:]
        roles = sorted(it.split()[-1] for it in listed)
        expect("roles", roles, ["Follower", "Follower", "Leader"])
        shows(ask("features describe"), r"metadata.version.*FinalizedVersionLevel: 4\.4")

    with report.check("a rolling restart fails no request of a Java producer or consumer"):
        rolling_restart(cluster)

    transaction_tool.run(cluster.bootstrap, report)


def rolling_restart(cluster: Cluster) -> None:
    folder = cluster.nodes[0].data.parent
    with cluster.nodes[0].connect() as connection:
        connection.create_topic("rolling", 6, {}, NODES)

    def events(name: str) -> list[dict[str, Any]]:
        lines = [line for it in folder.glob("*.events") for line in it.read_text().split("\n")[:-1]]
        return [it for it in map(json.loads, filter(is_event, lines)) if it["name"] == name]

    def is_event(line: str) -> bool:
        return line.startswith("{")

    def await_commits() -> None:
        enough = len(events("offsets_committed")) + 10
        cluster.wait(lambda: None if len(events("offsets_committed")) > enough else "no commits")

    def values(of: list[dict[str, Any]]) -> set[tuple[int, int, str]]:
        return {(it["partition"], it["offset"], it["value"]) for it in of}

    with ExitStack() as stack:

        def start(name: str, flags: str) -> subprocess.Popen[bytes]:
            command = [str(PEER), "tool", f"verifiable-{name}", *flags.split()]
            process = subprocess.Popen(
                [*command, "--bootstrap-server", cluster.bootstrap, "--topic", "rolling"],
                stdout=stack.enter_context((folder / f"{name}.events").open("w")),
                stderr=subprocess.DEVNULL,
                env={**os.environ, "KAFKA_OPTS": "-XX:TieredStopAtLevel=1"},
            )
            stack.callback(process.kill)
            return process

        # The tool turns the client's retries off; this puts the default back.
        defaults = folder / "producer.properties"
        defaults.write_text("retries=2147483647\n")
        producer = start("producer", f"--throughput 50 --command-config {defaults}")
        start("consumer", "--group-id rolling --verbose")
        await_commits()
        for node in cluster.nodes:
            node.send(signal.SIGTERM)
            node.await_exit()
            cluster.start()
            await_commits()
        producer.terminate()
        producer.wait(TIMEOUT)
        expect("failed sends", events("producer_send_error"), [])
        sent = values(events("producer_send_success"))
        cluster.wait(lambda: "records are unread" if sent - values(events("record_data")) else None)
        expect(
            "failed commits", [it for it in events("offsets_committed") if not it["success"]], []
        )
