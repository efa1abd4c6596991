"""Kafka's TransactionalMessageCopier copies a topic while nodes and copiers are killed.

It also aborts a third of its transactions at random. Read with read_committed, the output must hold
each record once, in the order of the input.
"""

from contextlib import ExitStack, closing

from compatibility.support.report import Report
from harness.kafka_peer import class_path, install_java
from harness.nodes import Cluster

from .jvm import Jvm, watch
from .kills import Kills
from .topics import Topics, expect_each_once
from .traffic import Traffic

RECORDS = 1_000_000
PARTITIONS = 3
# A new copier waits a minute at most for the offsets that its killed predecessor left pending.
TRANSACTION_TIMEOUT_MS = 15_000
STRIDE = RECORDS // 100
# With a partition each, a copier is fenced by its transactional id. In a group, also by generation.
# The first never waits for a rebalance, and so needs small transactions to last through many kills.
MODES = {
    "assigned": ["--transaction-size", "100"],
    "group": ["--transaction-size", "500", "--group-mode", "--use-group-metadata"],
}


def copiers(cluster: Cluster, mode: str) -> list[Jvm]:
    jars = class_path()
    main = ["org.apache.kafka.tools.TransactionalMessageCopier", *MODES[mode]]
    main += ["--broker-list", cluster.bootstrap, "--consumer-group", mode]
    main += ["--input-topic", "input", "--output-topic", mode, "--enable-random-aborts"]
    main += ["--transaction-timeout", str(TRANSACTION_TIMEOUT_MS)]
    return [
        Jvm(
            f"{mode}-{it}",
            cluster.nodes[0].data.parent,
            jars,
            [*main, "--input-partition", str(it), "--transactional-id", f"{mode}-{it}"],
        )
        for it in range(PARTITIONS)
    ]


def copy(cluster: Cluster, topics: Topics, mode: str) -> str:
    topics.create(mode, PARTITIONS)
    with ExitStack() as stack:
        running = [stack.enter_context(closing(it)) for it in copiers(cluster, mode)]
        for copier in running:
            copier.start()
        kills = Kills(
            cluster, running, lambda: sum(topics.committed(mode, "input")), STRIDE, RECORDS
        )
        kills.run()
        watch(running, "the output is settled", lambda: topics.is_settled(mode), True)

    copied = [(it.partition(), int(it.value())) for it in topics.read(mode)]
    expected = [(at, it) for at in range(PARTITIONS) for it in range(at, RECORDS, PARTITIONS)]
    expect_each_once("records", sorted(copied, key=lambda it: it[0]), expected)
    aborted = sum(1 for _ in topics.read(mode, "read_uncommitted")) - RECORDS
    return f"{kills}; {aborted:,} aborted records"


def run(cluster: Cluster, report: Report) -> None:
    install_java()
    topics = Topics(cluster.bootstrap)
    topics.create("input", PARTITIONS)
    numbers = Traffic(
        lambda it: [{"topic": "input", "partition": it % PARTITIONS, "value": str(it)}]
    )
    numbers.send(cluster.bootstrap, RECORDS)
    for mode in MODES:
        with report.check(f"{mode}: the output holds each of {RECORDS:,} records once"):
            report.note("", copy(cluster, topics, mode))
