"""The Redis port, under unmodified Redis clients and beside Debian's redis-server."""

from pathlib import Path

from compatibility.suites.ecosystem.topics import Topics
from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect
from harness.nodes import Cluster, free_ports
from harness.workspace import apt_install

from . import change_stream, comparison, django_caches, library, partitions, programs, rate_limits
from .served import HOST, Served

# The broker creates the first, with one partition. The second exists as a plain topic.
WHOLE, SPLIT = "whole", "split"
PARTITIONS = {WHOLE: 1, SPLIT: 5}
SEVERAL = "num.partitions=3"


def run(broker: Corelog, report: Report) -> None:
    usual, port = broker.settings, free_ports(1)
    Topics(broker.address).create(SPLIT, PARTITIONS[SPLIT])
    for topic, count in PARTITIONS.items():
        broker.stop()
        broker.settings = [*usual, SEVERAL, f"corelog.redis.topic={topic}"]
        broker.settings += [f"corelog.redis.listen={HOST}:{port}"]
        broker.start()
        check(Served(broker.address, topic, count, [port]), broker.folder, report)


def run_replicated(cluster: Cluster, report: Report) -> None:
    usual, ports = cluster.flags, [it.port + 3 for it in cluster.nodes]
    for node, port in zip(cluster.nodes, ports, strict=True):
        node.flags += ["--redis-listen", f"{HOST}:{port}"]
    with cluster.nodes[0].connect() as connection:
        connection.create_topic(SPLIT, PARTITIONS[SPLIT], {}, len(cluster.nodes))
    for topic, count in PARTITIONS.items():
        cluster.stop()
        cluster.flags = [*usual, f"--set={SEVERAL}", "--redis-topic", topic]
        cluster.start()
        check(Served(cluster.bootstrap, topic, count, ports), cluster.nodes[0].data.parent, report)


def check(table: Served, folder: Path, report: Report) -> None:
    apt_install("redis-server", "redis-cli=redis-tools")
    comparison.run(table, folder, report)
    with report.check(f"{table.topic} table: the number of partitions"):
        expect("partitions", len(Topics(table.bootstrap).partitions(table.topic)), table.partitions)
    change_stream.run(table, report)
    for port in table.ports:
        if table.topic == WHOLE:
            for clients in programs, library, django_caches, rate_limits:
                clients.run(port, report)
        else:
            partitions.run(table, port, report)
