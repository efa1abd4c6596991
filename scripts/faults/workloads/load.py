"""All the clients of a cluster under test, and the checks of what they saw."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from confluent_kafka import KafkaException

from faults.checkers import files, history, outcomes
from faults.checkers.audit import SHOWN, Audit, Models, check_alarms
from faults.checkers.history import Entry
from faults.checkers.model import Model, Write
from faults.support.admin import Admin
from faults.support.store import STAYS_LOCAL
from harness.nodes import ClusterError, Node

from . import tables
from .idempotent import TOPIC, Workload
from .queues import DEAD_LETTERS_TOPIC, JOBS_TOPIC, Queues
from .registers import REGISTERS_TOPIC, Registers
from .tables import Tables
from .threads import PARTITIONS, encoded
from .transactions import TRANSACTIONS_TOPIC, Transactions

# Nothing is removed from these.
TOPICS = [TOPIC, TRANSACTIONS_TOPIC, REGISTERS_TOPIC]
# Small files, prompt returns of leadership and frequent cleaning put more of each under the faults.
TOPIC_SETTINGS = {"segment.bytes": str(1 << 20)}
# The Redis port turns compaction on, and the replicas' files must stay equal.
NOT_YET_COMPACTED = {"min.compaction.lag.ms": str(24 * 3600 * 1000)}
SETTINGS = [
    "corelog.journal.max.bytes=16MiB",
    "auto.create.topics.enable=false",
    "leader.imbalance.check.interval.seconds=2",
    "log.cleaner.backoff.ms=300",
    "log.retention.check.interval.ms=300",
    "offsets.topic.num.partitions=4",
    "transaction.state.log.num.partitions=4",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=1000",
    "group.consumer.session.timeout.ms=6000",
]


def node_flags(settings: Sequence[str] = ()) -> list[str]:
    return ["--memory", "256MiB", *(f"--set={it}" for it in [*SETTINGS, *settings])]


class FinalChecks(Protocol):
    """Further checks, on both sides of the cluster's stop."""

    def before_stop(self) -> None: ...
    def after_stop(self) -> None: ...


class Load:
    def __init__(self, admin: Admin, rate: int, seed: int, *, has_queues: bool) -> None:
        """Creates the topics, and starts the clients."""
        self.topics = [*TOPICS, *([JOBS_TOPIC, DEAD_LETTERS_TOPIC] if has_queues else [])]
        self.cluster, self.audit = admin.cluster, Audit(admin)
        for topic in TOPICS:
            own = NOT_YET_COMPACTED if topic == REGISTERS_TOPIC else {}
            admin.finish(admin.create(topic, PARTITIONS, TOPIC_SETTINGS | own))
        for topic, settings in tables.TOPIC_SETTINGS.items():
            admin.finish(admin.create(topic, tables.PARTITIONS, settings))
        self.queues = Queues(admin, seed, TOPIC_SETTINGS) if has_queues else None
        self.plain = Workload(self.cluster.bootstrap, rate)
        self.transactions = Transactions(self.cluster.bootstrap, seed)
        self.tables = Tables(self.cluster.bootstrap, seed)
        self.redis = Registers(self.cluster.nodes)
        self.was_read = self.was_drained = False
        # The topics whose older records may have left the drives.
        self.offloaded: list[str] = []

    def await_writes(self) -> None:
        """Until every partition has taken a record, and a transaction has committed."""
        records = len(self.plain.history.acknowledged)
        attempts = len(self.transactions.ledger.transactions)
        self.cluster.wait(
            lambda: self.plain.stalled(records) or self.transactions.stalled(attempts)
        )
        self.tables.check_clients()

    def recover(self) -> None:
        """Waits until the cluster is healthy and serves all clients."""
        self.cluster.settle()
        self.redis.renew()
        healthy = time.time()
        self.await_writes()
        self.cluster.wait(self.redis.stalled)
        if self.queues:
            self.cluster.wait(partial(self.queues.stalled, healthy))

    def check_node(self, node: Node, more: Models | None = None) -> None:
        """Compares its topics and replicas with the models, before a later fault replaces them."""
        self.cluster.wait(self.tables.pause, interval=0.02)
        self.audit.check_topics(node, {*self.topics, *self.tables.models})
        self.audit.check_replicas(node, {**self.tables.models, **(more or {})})
        self.tables.resume()

    def end_offloading(self) -> None:
        """Further records stay on the drives, so that `finish` has files to compare."""
        admin, settings = self.audit.admin, [f"--set={key}={it}" for key, it in STAYS_LOCAL.items()]
        self.offloaded = [it for it in self.topics if it != REGISTERS_TOPIC]
        for topic in self.offloaded:
            admin.finish(admin.command("topic", "alter", topic, *settings))

    def final_models(self) -> Models:
        """Once the logs have been read. `verdict` compares those with what the clients saw."""
        return self.tables.models | {
            TOPIC: models_of(self.plain.history.log),
            TRANSACTIONS_TOPIC: models_of(self.transactions.ledger.records.log),
        }

    def finish(self, more: FinalChecks | None) -> None:
        """Ends the clients, checks every replica, and stops the cluster."""
        cluster, plain, transactions = self.cluster, self.plain, self.transactions
        writing = [it for it in (plain, transactions, self.redis, self.queues) if it]
        for clients in writing:
            clients.stop_writing.set()
        for clients in writing:
            clients.finish_writing()
        cluster.wait(self.redis.behind)
        cluster.wait(transactions.hanging, interval=0.5)
        plain.read_log()
        transactions.read_log()
        self.was_read = True
        cluster.wait(lambda: plain.behind() or transactions.behind(), interval=0.5)
        plain.close()
        transactions.close()
        models = self.final_models()
        for node in cluster.nodes:
            cluster.settle()
            self.check_node(node, models)
        if self.queues:
            cluster.wait(self.queues.behind, interval=0.5)
            self.was_drained = True
            self.queues.close()
        cluster.wait(self.tables.pause)
        self.tables.finish_writing()
        cluster.settle()
        check_alarms(cluster.nodes)
        if more:
            more.before_stop()
        self.stop_and_compare_files()
        if more:
            more.after_stop()

    def stop_and_compare_files(self) -> None:
        # A node whose drive has been full has compacted its table early.
        logs = (node.log.read_text(errors="replace") for node in self.cluster.nodes)
        was_full = any(" is full: " in it for it in logs)
        topics = [it for it in self.topics if not (was_full and it == REGISTERS_TOPIC)]
        offloaded = files.stop_and_compare(self.cluster, topics, self.offloaded)
        self.audit.tally["offloaded replicas"] = offloaded

    def verdict(
        self, scenario: Callable[[], None], folder: Path, more: FinalChecks | None = None
    ) -> list[str]:
        """Runs `scenario` and the final checks, and returns what went wrong."""
        failures = []
        try:
            scenario()
            self.finish(more)
        except (ClusterError, KafkaException, OSError) as failure:
            failures.append(str(failure))
            for node in self.cluster.nodes:
                node.save_state()
        self.close()
        self.redis.finish_writing()
        seen, ledger = self.plain.history, self.transactions.ledger
        groups = self.queues.groups if self.queues else {}
        histories = {"plain": seen, "transactional": ledger, "queues": groups}
        (folder / "history.json").write_text(json.dumps(histories, default=vars))
        print(seen.summary(), ledger.summary(), self.redis.summary(), sep="\n")
        anomalies = history.check(seen) + self.redis.check(folder)
        if self.was_read:
            anomalies += outcomes.check(ledger)
        else:
            # Without the final log, every record would seem lost.
            anomalies = [it for it in anomalies if it.kind not in ("lost", "unplaced")]
        if self.queues:
            print(self.queues.summary())
            anomalies += self.queues.check(has_ended=self.was_drained)
        for kind, total in Counter(it.kind for it in anomalies).items():
            examples = [it.detail for it in anomalies if it.kind == kind][:SHOWN]
            failures.append("\n  ".join([f"{kind}: {total}", *examples]))
        return failures

    def close(self) -> None:
        for clients in self.redis, self.tables, self.plain, self.transactions, self.queues:
            if clients:
                clients.close()


def models_of(log: Sequence[Entry]) -> list[Model]:
    models = [Model() for _ in range(PARTITIONS)]
    for it in log:
        models[it.partition].writes[Write("", encoded(it.value).decode())] = it.offset
    return models
