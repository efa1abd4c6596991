"""Share groups with the Java client, confluent-kafka and Kafka's tools.

Kafka passes all but the checks of `extensions.py`, which `--bootstrap` leaves out:

    scripts/kafka-peer start group.share.min.heartbeat.interval.ms=500 \\
        group.share.min.record.lock.duration.ms=1000 group.share.assignment.interval.ms=0
    scripts/compat --bootstrap 127.0.0.1:19092 share-groups
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from compatibility.clients import driver
from compatibility.clients.client import Client
from compatibility.clients.confluent import Confluent
from compatibility.clients.share_consumers import ConfluentShareConsumer, JavaShareConsumer
from compatibility.support.broker import Corelog
from compatibility.support.report import Report
from harness.nodes import Cluster

from . import consuming, dead_letters, extensions, tools
from .queue import Check, NewConsumer, Queue

STANDARD = [*consuming.CHECKS, *dead_letters.CHECKS]


def check_each(
    name: str, checks: list[Check], client: Client, new_consumer: NewConsumer, report: Report
) -> None:
    for check in checks:
        title = f"{name}: {check.__name__.replace('_', ' ')}"
        with report.check(title), closing(Queue(client, new_consumer)) as queue:
            check(queue)


def check_java(checks: list[Check], bootstrap: str, report: Report) -> None:
    with closing(driver.java(bootstrap)) as java:
        check_each("Java", checks, java, partial(JavaShareConsumer, java), report)


def check_confluent(checks: list[Check], bootstrap: str, report: Report) -> None:
    with closing(Confluent(bootstrap)) as client:
        new_consumer = partial(ConfluentShareConsumer, bootstrap)
        check_each("confluent-kafka", checks, client, new_consumer, report)


Part = Callable[[str, Report], None]
ON_ANY_BROKER: list[Part] = [
    partial(check_java, [*STANDARD, *consuming.JAVA_CHECKS]),
    partial(check_confluent, STANDARD),
    tools.run,
]
ON_CORELOG: list[Part] = [
    *ON_ANY_BROKER,
    partial(check_java, extensions.CHECKS),
    partial(check_confluent, extensions.CHECKS),
]


def run_at(bootstrap: str, report: Report, parts: list[Part] = ON_ANY_BROKER) -> None:
    """The parts mostly wait, so they run at once."""

    def run_part(part: Part) -> Report:
        own = Report(report.title)
        part(bootstrap, own)
        return own

    with ThreadPoolExecutor(len(parts)) as threads:
        for it in threads.map(run_part, parts):
            report.include(it)


def run(broker: Corelog, report: Report) -> None:
    run_at(broker.address, report, ON_CORELOG)


def run_replicated(cluster: Cluster, report: Report) -> None:
    run_at(cluster.bootstrap, report, ON_CORELOG)
