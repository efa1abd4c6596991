"""Runs real Kafka clients and tools against corelog, each suite on a broker of its own.

It installs the software that it needs: into .cache, or with apt for kcat, Node.js, Java, Maven,
Redis, MariaDB and Chromium. The Go clients need Go 1.26, and SeaweedFS needs micromamba.
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from harness.command_line import Parser
from harness.nodes import Cluster
from harness.workspace import cargo_build

from .clients import driver
from .clients.aio_kafka import AioKafka
from .clients.client import Administrator, Client
from .clients.confluent import Confluent
from .clients.kafka_python import KafkaPython
from .clients.kcat import Kcat
from .suites import (
    admin_checks,
    churn,
    client_checks,
    console,
    differential,
    kgo,
    redis_port,
    replicated,
    security,
    shapes,
    share_groups,
    tier,
    tools,
)
from .suites.console import scale
from .suites.ecosystem import apicurio, connect, copier, debezium, flink, migration, spark, streams
from .suites.group_checks import share_and_resume
from .support import broker
from .support.report import Report, unused_name

CLIENTS: dict[str, Callable[[str], Client]] = {
    "java": driver.java,
    "franz-go": driver.franz_go,
    "kcat": Kcat,
    "confluent-kafka": Confluent,
    "kafka-python": KafkaPython,
    "aiokafka": AioKafka,
    "kafkajs": driver.kafkajs,
    "sarama": driver.sarama,
    "kafka-go": driver.kafka_go,
}
# These need a broker that they can stop, or that holds nothing else.
ON_ONE_NODE: dict[str, Callable[[broker.Corelog, Report], None]] = {
    "redis": redis_port.run,
    "shapes": partial(shapes.run, CLIENTS),
    "share-groups": share_groups.run,
    "tier": tier.run,
    "console": console.run,
    "console-kafka": console.run_on_kafka,
    "console-scale": scale.run,
    "tools": tools.run,
    "differential": differential.run,
    "refusals": differential.run_refusals,
    "security": security.run,
    "security-java": security.run_java,
    "churn": churn.run,
    "kgo": kgo.run,
    "streams": partial(streams.run, "classic"),
    "streams-groups": partial(streams.run, "streams"),
    "connect": connect.run,
    "mirror-maker": migration.run,
    "debezium": debezium.run,
    "spark": spark.run,
    "flink": flink.run,
    "apicurio": apicurio.run,
}
ON_THREE_NODES: dict[str, Callable[[Cluster, Report], None]] = {
    "redis": redis_port.run_replicated,
    "share-groups": share_groups.run_replicated,
    "tools": replicated.run_tools,
    "kgo": kgo.run_replicated,
    "streams": partial(streams.run_killed, "classic"),
    "streams-groups": partial(streams.run_killed, "streams"),
    "copier": copier.run,
}
# The parts that Kafka passes too.
ON_ANY_BROKER: dict[str, Callable[[str, Report], None]] = {"share-groups": share_groups.run_at}
SUITES = list(CLIENTS | ON_ONE_NODE | ON_THREE_NODES)
# The rest take a minute or more each.
QUICK = [*CLIENTS, "shapes", "security", "redis", "share-groups", "tier"]
QUICK += ["console", "streams", "streams-groups"]
# The clients' suites mostly wait, for heartbeats and long polls.
SUITES_AT_ONCE = 4


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compat", __doc__, "kcat java")
    slower = [it for it in SUITES if it not in QUICK]
    names = f"{', '.join(QUICK)} (the default), or the slower {', '.join(slower)}"
    replicable = ", ".join(ON_THREE_NODES)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=names)
    parser.add_argument("--all", action="store_true", help="run the slower suites too")
    parser.add_argument(
        "--nodes", type=int, choices=[1, 3], default=1, help=f"3 for a cluster, with {replicable}"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--bootstrap", metavar="HOST:PORT", help="use this running broker")
    target.add_argument("--binary", type=Path, help="start this corelog, not a debug build")
    arguments = parser.parse_args()
    if arguments.all:
        arguments.suites = list(ON_THREE_NODES) if arguments.nodes > 1 else SUITES
    elif not arguments.suites:
        arguments.suites = list(CLIENTS) if arguments.bootstrap else QUICK
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {names}")
        if arguments.nodes > 1 and suite not in ON_THREE_NODES:
            parser.error(f"the suite {suite!r} runs on one node; --nodes is for {replicable}")
        if suite not in CLIENTS | ON_ANY_BROKER and arguments.bootstrap:
            parser.error(f"the suite {suite!r} starts its own broker; leave out --bootstrap")
    return arguments


def check_client(suite: str, bootstrap: str, report: Report) -> None:
    new_client = CLIENTS[suite]
    with closing(new_client(bootstrap)) as client, closing(new_client(bootstrap)) as second:
        report.title += f" {client.version()}"
        steps = {name: partial(check, client) for name, check in client_checks.CHECKS.items()}
        for it in client.protocols:
            steps[f"group, {it}"] = partial(share_and_resume, client, second, protocol=it)
        if isinstance(client, Administrator):
            steps |= {name: partial(check, client) for name, check in admin_checks.CHECKS.items()}
        for name, step in steps.items():
            if name in client.lacks:
                report.note("skipped", f"{name}: the client cannot do this")
            else:
                with report.check(name):
                    step(unused_name())


def run_suite(target: Path | str, nodes: int, suite: str) -> Report:
    """The target is a corelog to start, or the address of a running broker."""
    report = Report(suite)
    try:
        if isinstance(target, str) and suite in ON_ANY_BROKER:
            ON_ANY_BROKER[suite](target, report)
        elif isinstance(target, str):
            check_client(suite, target, report)
        elif nodes > 1 or suite not in CLIENTS | ON_ONE_NODE:
            with replicated.cluster(target) as cluster:
                ON_THREE_NODES[suite](cluster, report)
        else:
            with broker.corelog(target) as corelog:
                if suite in ON_ONE_NODE:
                    ON_ONE_NODE[suite](corelog, report)
                else:
                    check_client(suite, corelog.address, report)
    except Exception as error:
        report.note("FAILED", f"the suite: {type(error).__name__}: {error}")
    print("\n".join([report.title, *report.lines]), flush=True)
    return report


def main() -> int:
    arguments = parse_arguments()
    target = arguments.bootstrap or (arguments.binary or cargo_build("--bin", "corelog")).resolve()
    run = partial(run_suite, target, arguments.nodes)
    with ThreadPoolExecutor(SUITES_AT_ONCE) as threads:
        reports = list(threads.map(run, [it for it in arguments.suites if it in CLIENTS]))
    reports += [run(it) for it in arguments.suites if it not in CLIENTS]
    failed = sum(it.failed for it in reports)
    print(f"{sum(it.passed for it in reports)} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
