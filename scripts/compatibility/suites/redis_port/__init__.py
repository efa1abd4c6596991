"""The Redis port, under unmodified Redis clients and beside Debian's redis-server."""

from pathlib import Path

from compatibility.suites.ecosystem.topics import Topics
from compatibility.support.broker import Corelog
from compatibility.support.report import Report
from harness.nodes import Cluster, free_ports
from harness.workspace import apt_install

from . import change_stream, comparison, library, programs
from .served import HOST, Served

# The first exists as a plain topic with one partition. The broker creates the second.
WHOLE, SPLIT = "whole", "split"
SEVERAL = "num.partitions=5"


def run(broker: Corelog, report: Report) -> None:
    usual, port = broker.settings, free_ports(1)
    Topics(broker.address).create(WHOLE, 1)
    for topic in (WHOLE, SPLIT):
        broker.stop()
        broker.settings = [*usual, SEVERAL, f"corelog.redis.topic={topic}"]
        broker.settings += [f"corelog.redis.listen={HOST}:{port}"]
        broker.start()
        check(Served(broker.address, topic, [port]), broker.folder, report)


def run_replicated(cluster: Cluster, report: Report) -> None:
    usual, ports = cluster.flags, [it.port + 3 for it in cluster.nodes]
    for node, port in zip(cluster.nodes, ports, strict=True):
        node.flags += ["--redis-listen", f"{HOST}:{port}"]
    with cluster.nodes[0].connect() as connection:
        connection.create_topic(WHOLE, 1, {}, len(cluster.nodes))
    for topic in (WHOLE, SPLIT):
        cluster.stop()
        cluster.flags = [*usual, f"--set={SEVERAL}", "--redis-topic", topic]
        cluster.start()
        check(Served(cluster.bootstrap, topic, ports), cluster.nodes[0].data.parent, report)


def check(table: Served, folder: Path, report: Report) -> None:
    apt_install("redis-server", "redis-cli=redis-tools")
    comparison.run(table, folder, report)
    if table.topic == SPLIT:
        for port in table.ports:
            programs.run(port, report)
            library.run(port, report)
            change_stream.run(table, port, report)
