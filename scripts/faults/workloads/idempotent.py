"""Idempotent producers and consumer groups, which write down what they see."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

from faults.checkers.history import Entry, History, Position, Value
from harness.nodes import TIMEOUT, ClusterError

from .threads import PARTITIONS, RETRY_FOREVER, ClientThreads, encoded, entry

TOPIC = "chaos"
PRODUCERS = 3
# Each is named for its protocol.
GROUPS = ["classic", "consumer"]
MEMBERS = 2
COMMIT_INTERVAL = 0.5
# In seconds. A client that abandons a connection sends its commit again, and the first copy may
# still arrive after a later commit. Kafka applies it too, unless its member has left; see
# scripts/compare-retries. So a commit slow enough for a change of connections is its member's last.
SLOW_COMMIT = 0.4


class Workload(ClientThreads):
    def __init__(self, bootstrap: str, records_per_second: float) -> None:
        super().__init__(bootstrap, TOPIC)
        self.interval = PRODUCERS / records_per_second
        self.history = History()
        self.writers = [self.spawn(self.write, it) for it in range(PRODUCERS)]
        self.readers = [self.spawn(self.follow)]
        for group in GROUPS:
            self.readers += [self.spawn(self.take_part, group, it) for it in range(MEMBERS)]
            self.readers.append(self.spawn(self.look_up, group))

    def write(self, id: int) -> None:
        def note(error: object, message: Any) -> None:
            if error:
                self.errors.append(f"producer {id} gave up on {entry(message).value}: {error}")
            else:
                self.history.acknowledged.append(entry(message))

        # The first one's batches time out during most faults, while others are in flight.
        hasty = {"request.timeout.ms": 500} if id == 0 else {}
        producer = Producer(self.settings(f"producer-{id}") | RETRY_FOREVER | hasty)
        for number in count():
            self.history.sent[id] = number + 1
            value = encoded(Value(id, number))
            producer.produce(TOPIC, value, partition=number % PARTITIONS, on_delivery=note)
            producer.poll(0)
            if self.stop_writing.wait(self.interval):
                break
        if left := producer.flush(TIMEOUT):
            raise ClusterError(f"{left} records are still unanswered")

    def follow(self) -> None:
        reads = self.history.reads["follower"] = []
        with self.consumer("follower") as consumer:
            consumer.assign(self.every_partition(OFFSET_BEGINNING))
            while not self.stop_reading.is_set():
                if read := self.poll(consumer):
                    reads.append(read)

    def take_part(self, group: str, member: int) -> None:
        turns = count()
        while not self.stop_reading.is_set():
            self.be_member(group, f"{group}-{member}", turns)

    def be_member(self, group: str, name: str, turns: Iterator[int]) -> None:
        reads: dict[int, list[Entry]] = {}
        uncommitted: dict[int, int] = {}

        def assigned(_: Consumer, partitions: list[TopicPartition]) -> None:
            for it in partitions:
                reads[it.partition] = self.history.reads[f"{name}, turn {next(turns)}"] = []

        def revoked(_: Consumer, partitions: list[TopicPartition]) -> None:
            for it in partitions:
                uncommitted.pop(it.partition, None)

        with self.consumer(name, group) as consumer:
            consumer.subscribe([TOPIC], on_assign=assigned, on_revoke=revoked, on_lost=revoked)
            due = time.monotonic()
            # After it reports that it could not fetch its offsets, librdkafka never asks again.
            has_failed = threading.Event()
            while not (self.stop_reading.is_set() or has_failed.is_set()):
                if read := self.poll(consumer, on_error=has_failed.set):
                    reads[read.partition].append(read)
                    uncommitted[read.partition] = read.offset + 1
                if uncommitted and time.monotonic() > due:
                    offsets = [TopicPartition(TOPIC, *it) for it in uncommitted.items()]
                    began = time.monotonic()
                    # A refused commit is tried again; only those that succeed are promises.
                    with suppress(KafkaException):
                        answers = consumer.commit(offsets=offsets, asynchronous=False)
                        note = partial(Position, time.monotonic(), group)
                        for it in (it for it in answers if it.error is None):
                            self.history.commits.append(note(it.partition, it.offset))
                            uncommitted.pop(it.partition, None)
                    if time.monotonic() > began + SLOW_COMMIT:
                        return
                    due = time.monotonic() + COMMIT_INTERVAL

    def look_up(self, group: str) -> None:
        """Asks often, since the next commit would hide the loss of an earlier one."""
        with self.consumer(f"{group}-observer", group) as consumer:
            while not self.stop_reading.wait(COMMIT_INTERVAL / 2):
                consumer.poll(0)
                note = partial(Position, time.monotonic(), group)
                with suppress(KafkaException):
                    for it in consumer.committed(self.every_partition(), timeout=2):
                        if it.error is None:
                            self.history.lookups.append(note(it.partition, it.offset))

    def stalled(self, since: int) -> str | None:
        """Names the partitions that have no acknowledgement after the first `since`."""
        self.check_clients()
        idle = set(range(PARTITIONS)) - {it.partition for it in self.history.acknowledged[since:]}
        return f"partitions {sorted(idle)} acknowledge nothing" if idle else None

    def read_log(self) -> None:
        with self.consumer("final") as consumer:
            ends = [consumer.get_watermark_offsets(it, TIMEOUT)[1] for it in self.every_partition()]
            consumer.assign(self.every_partition(OFFSET_BEGINNING))
            log: list[Entry] = []
            deadline = time.monotonic() + TIMEOUT
            while len(log) < sum(ends):
                if time.monotonic() > deadline:
                    raise ClusterError(f"only {len(log)} records can be read, of {sum(ends)}")
                if read := self.poll(consumer):
                    log.append(read)
        self.history.log = log

    def behind(self) -> str | None:
        """Reports a problem until all readers have read the log and the groups committed it."""
        self.check_clients()
        history = self.history
        for reader in "follower", *GROUPS:
            own = [reads for name, reads in list(history.reads.items()) if name.startswith(reader)]
            if unread := set(history.log).difference(*own):
                return f"{reader} has not read {len(unread)} records, such as {min(unread)}"
        ends = {it.partition: it.offset + 1 for it in history.log}
        for group in GROUPS:
            found = {it.partition: it.offset for it in history.lookups if it.group == group}
            if found != ends:
                return f"the group {group} has committed {found}, and the log ends at {ends}"
        return None
