"""One writer of topics from which things are removed, which keeps a model of them.

A key that has been deleted is never written again, and neither is one that only an aborted
transaction wrote. So a replica that missed a tombstone or a marker stays wrong until it is read.
"""

import threading
import time
from collections.abc import Callable
from itertools import count
from random import Random
from typing import Any

from confluent_kafka import Producer

from faults.checkers.model import NO_OFFSET, Model, Write

from .threads import RETRY_FOREVER, ClientThreads
from .transactor import SLOW, TRANSACTION_TIMEOUT, WAIT, succeeds

TABLE, EXPIRING = "table", "expiring"
PARTITIONS = 2
TOPIC_SETTINGS = {
    TABLE: {
        "corelog.table": "true",
        "cleanup.policy": "compact",
        "compression.type": "gzip",
        "segment.ms": "700",
        "delete.retention.ms": "300",
        "min.cleanable.dirty.ratio": "0.01",
    },
    EXPIRING: {"segment.ms": "1000", "retention.ms": "3000"},
}
LIVE_KEYS = 12
# A transaction stays open for this many steps, so that most faults interrupt one.
STEPS, INTERVAL = 3, 0.15


class Tables(ClientThreads):
    def __init__(self, bootstrap: str, seed: int) -> None:
        super().__init__(bootstrap, TABLE)
        # Other threads read these only while the writer is idle.
        self.models = {
            TABLE: [Model(table={}) for _ in range(PARTITIONS)],
            EXPIRING: [Model(has_retention=True) for _ in range(PARTITIONS)],
        }
        self.random, self.numbers = Random(f"{seed} tables"), count()
        self.plain = Producer(self.settings("table-writer") | RETRY_FOREVER)
        self.transactional: Producer | None = None
        self.turn = threading.Lock()
        self.is_pausing = self.is_idle = False
        self.writers = [self.spawn(self.write)]

    def write(self) -> None:
        while not self.stop_writing.wait(0.01):
            # A new producer ends what the last one left open.
            if self.transactional is None:
                own = {
                    "transactional.id": "table",
                    "transaction.timeout.ms": TRANSACTION_TIMEOUT * 1000,
                }
                self.transactional = Producer(self.settings("table-transactor") | own)
                while not self.attempt(lambda it: it.init_transactions(WAIT)):
                    if self.stop_writing.is_set():
                        return
            with self.turn:
                is_pausing = self.is_pausing
                self.is_idle = is_pausing and not self.plain.flush(0.01)
            if not is_pausing:
                self.transact()

    def pause(self) -> str | None:
        """Stops writing until `resume`. Returns a problem while a write has no answer."""
        self.check_clients()
        self.is_pausing = True
        return None if self.is_idle else "the writes to the table have no answer"

    def resume(self) -> None:
        with self.turn:
            self.is_pausing = self.is_idle = False

    def attempt(self, call: Callable[[Producer], object]) -> bool:
        assert self.transactional is not None
        return succeeds("the table's transactor", call, self.transactional)

    def transact(self) -> None:
        commits = self.random.random() < 0.5
        writes = [(it, self.fresh()) for it in range(PARTITIONS)]
        if not commits:
            writes += [(at, self.fresh(key)) for at in range(PARTITIONS) for key in self.some(at)]
        offsets: dict[Write, int] = {}

        def fill(producer: Producer) -> None:
            producer.begin_transaction()
            for partition, it in writes:
                producer.produce(TABLE, it.value, it.key, partition, on_delivery=note)
            producer.flush(WAIT)

        def note(error: object, message: Any) -> None:
            if not error:
                it = Write(message.key().decode(), message.value().decode())
                offsets[it] = offset_of(message)

        is_whole = self.attempt(fill) and len(offsets) == len(writes)
        for _ in range(STEPS):
            self.step()
            time.sleep(INTERVAL)
        began = time.monotonic()
        has_ended = is_whole and self.attempt(
            lambda it: it.commit_transaction(WAIT) if commits else it.abort_transaction(WAIT)
        )
        if not has_ended or time.monotonic() > began + SLOW:
            self.transactional = None
        for model in self.models[TABLE]:
            model.markers += has_ended
        for partition, it in writes if commits and is_whole else []:
            apply(self.models[TABLE][partition], it, offsets[it])
            if not has_ended:
                # Whatever the outcome was, the key is absent after this.
                self.send(TABLE, partition, Write(it.key, None))

    def step(self) -> None:
        for partition, model in enumerate(self.models[TABLE]):
            assert model.table is not None
            self.send(EXPIRING, partition, self.fresh())
            self.send(TABLE, partition, self.fresh())
            for key in self.some(partition):
                self.send(TABLE, partition, self.fresh(key))
            while len(model.table) > LIVE_KEYS:
                self.send(TABLE, partition, Write(self.some(partition)[0], None))
        self.plain.poll(0)

    def fresh(self, key: str | None = None) -> Write:
        number = next(self.numbers)
        return Write(key or f"key-{number}", f"value-{number}")

    def some(self, partition: int) -> list[str]:
        """A key that has a value, if there is any."""
        keys = list(self.models[TABLE][partition].table or {})
        return self.random.sample(keys, min(1, len(keys)))

    def send(self, topic: str, partition: int, write: Write) -> None:
        self.send_with(self.plain, topic, partition, write)

    def send_with(self, producer: Producer, topic: str, partition: int, write: Write) -> None:
        model = self.models[topic][partition]

        def note(error: object, message: Any) -> None:
            if error:
                self.errors.append(f"the writer of {topic} gave up on {write}: {error}")
            else:
                model.writes[write] = offset_of(message)

        apply(model, write, NO_OFFSET)
        producer.produce(topic, write.value, write.key, partition, on_delivery=note)

    def populate(self, topics: list[str]) -> Producer:
        """Writes to topics that have just been created. The caller flushes the producer."""
        producer = Producer(self.settings("populator") | RETRY_FOREVER)
        for topic in topics:
            self.models[topic] = [Model() for _ in range(PARTITIONS)]
            for at in range(10):
                self.send_with(producer, topic, at % PARTITIONS, self.fresh())
        return producer


def offset_of(message: Any) -> int:
    offset: int | None = message.offset()
    return NO_OFFSET if offset is None else offset


def apply(model: Model, write: Write, offset: int) -> None:
    model.writes[write] = offset
    if model.table is not None:
        if write.value is None:
            del model.table[write.key]
        else:
            model.table[write.key] = write.value
