"""Every client reads logs that compaction, aborts, DeleteRecords and a repair have shaped."""

import random
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from compatibility.clients.client import TIMEOUT, Client
from compatibility.clients.confluent import Confluent
from compatibility.support.broker import Corelog
from compatibility.support.report import Report, eventually, expect
from compatibility.support.stored import first_batch_offset

COMPACTED = {"cleanup.policy": "compact", "segment.bytes": "1048576", "segment.ms": "100"}
COMPACTED |= {"min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
DAMAGE = b"to be damaged"


@dataclass
class Log:
    """The offsets that hold something, by kind."""

    topic: str
    records: list[int]
    aborted: list[int] = field(default_factory=list)
    markers: list[int] = field(default_factory=list)
    start: int = 0

    def seen_by(self, client: Client) -> list[int]:
        aborted = self.aborted if client.delivers_aborted else []
        return sorted(self.records + aborted + (self.markers if client.delivers_markers else []))


class LogBuilder(Confluent):
    def create(self, topic: str, settings: dict[str, str]) -> None:
        self.admin.create_topics([NewTopic(topic, 1, config=settings)])[topic].result(TIMEOUT)

    def send(self, topic: str, records: Iterable[tuple[str, bytes | None]], each: int = 1) -> None:
        """Sends batches of up to `each` records."""
        producer = Producer({**self.connection, "batch.num.messages": each})
        for key, value in records:
            producer.produce(topic, value, key)
        expect("records not acknowledged", producer.flush(TIMEOUT), 0)

    def transact(self, topic: str, outcomes: Sequence[bool]) -> None:
        """Each transaction has two records, so it takes three offsets."""
        producer = Producer({**self.connection, "transactional.id": topic})
        producer.init_transactions(TIMEOUT)
        for number, commits in enumerate(outcomes):
            producer.begin_transaction()
            for key in "ab":
                producer.produce(topic, b"value", f"{key}{number}")
            producer.flush(TIMEOUT)
            (producer.commit_transaction if commits else producer.abort_transaction)(TIMEOUT)

    def settle(self, log: Log) -> Log:
        """Waits for compaction."""
        count = len(log.records)
        eventually(
            log.topic,
            lambda: [it.offset for it in self.consume(log.topic, 0, 0, count)],
            log.records,
        )
        return log

    def compacted(self, topic: str, each: int) -> Log:
        keys = [str(it) for it in random.Random(each).choices(range(1500), k=6000)]
        self.create(topic, COMPACTED)
        self.send(topic, ((key, b"x" * 1000) for key in keys), each)
        latest = {key: offset for offset, key in enumerate(keys)}
        return self.settle(Log(topic, sorted(latest.values())))

    def with_aborts(self, topic: str) -> Log:
        self.create(topic, {})
        self.transact(topic, [False, True, False, False, True])
        return Log(topic, [3, 4, 12, 13], [0, 1, 6, 7, 9, 10], [2, 5, 8, 11, 14])

    def without_its_aborts(self, topic: str) -> Log:
        self.create(topic, COMPACTED)
        self.transact(topic, [False] * 3)
        self.send(topic, [("last", b"value")])
        eventually(topic, lambda: first_batch_offset(self.bootstrap, topic), 9)
        return Log(topic, [9])

    def trimmed(self, topic: str) -> Log:
        """It starts inside a batch."""
        self.send(topic, [("key", b"value")] * 30, each=10)
        self.delete_records(topic, 0, 15)
        return Log(topic, list(range(15, 30)), start=15)

    def to_be_damaged(self, topic: str) -> Log:
        """Its first batch, and three in a row, are to go."""
        lost = [0, 3, 4, 5]
        self.send(topic, [("key", DAMAGE if at in lost else b"value") for at in range(8)])
        return Log(topic, [1, 2, 6, 7])


def damage_and_repair(corelog: Corelog, topic: str) -> None:
    corelog.stop()
    [segment] = corelog.folder.glob(f"data/{topic}-0/*.log")
    segment.write_bytes(segment.read_bytes().replace(DAMAGE, DAMAGE.upper()))
    command = [str(corelog.binary), "repair", "data", "--yes"]
    subprocess.run(command, cwd=corelog.folder, check=True, capture_output=True)
    corelog.start()


def run(clients: dict[str, Callable[[str], Client]], corelog: Corelog, report: Report) -> None:
    corelog.stop()
    corelog.settings += ["log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100"]
    corelog.start()
    with closing(LogBuilder(corelog.address)) as builder:
        logs = [
            builder.compacted("compacted", each=1),
            builder.compacted("compacted-in-batches", each=7),
            builder.with_aborts("aborts"),
            builder.without_its_aborts("compacted-aborts"),
            builder.trimmed("trimmed"),
            builder.to_be_damaged("repaired"),
        ]
    damage_and_repair(corelog, "repaired")

    def read_all(name: str) -> None:
        with closing(clients[name](corelog.address)) as client:
            for log in logs:
                with report.check(f"{name}, {log.topic}"):
                    offsets = log.seen_by(client)
                    found = client.consume(log.topic, 0, log.start, len(offsets))
                    expect("offsets", [it.offset for it in found], offsets)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(read_all, clients))
