"""The producers that use one transactional id in turn. They commit, abort or go away at random."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from random import Random
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from faults.checkers.history import Entry, Value
from faults.checkers.outcomes import NO_OFFSET, Ledger, Lookup, Outcome, Transaction

from .threads import PARTITIONS, ClientThreads, encoded, entry

# In seconds. The longest faults outlast a transaction's time-out.
TRANSACTION_TIMEOUT = 10
# How long a producer waits for a call, before it leaves the transaction to a successor.
WAIT = 4
# librdkafka speaks the first generation of the protocol. There, a copy of a request on an abandoned
# connection may take effect in the next transaction, unless the epoch has changed. So a
# transaction that was slow enough for a client to have changed connections is its producer's last.
SLOW = 0.9
OFFSET_PARTITIONS = [0, 1]
# With their weights. A hasty commit does not wait for its answer.
ENDINGS = {"commit": 70, "abort": 20, "hasty commit": 5, "leave": 5}
# A fault explains these. Any other fatal error is a broker's mistake.
FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}


def bounded(call: Callable[[], object]) -> None:
    """librdkafka 2.16 ignores a call's time-out while it looks for a group's coordinator, and may
    wait for ever once the nodes stop changing. Such a call is left behind, on its own thread.
    """
    result: Future[object] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        result.result(2 * WAIT)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "the call never ended")) from None


def succeeds(who: str, call: Callable[[Producer], object], producer: Producer) -> bool:
    """Whether the call succeeded. It raises an error that no fault can explain."""
    try:
        call(producer)
    except KafkaException as failure:
        error = failure.args[0]
        logging.info("%s: %s", who, error)
        if error.fatal() and error.code() not in FENCED:
            raise
        return False
    return True


class Transactor:
    def __init__(
        self, threads: ClientThreads, ledger: Ledger, id: int, owner: str, observer: Consumer
    ) -> None:
        """`observer` is a consumer in the owner's group."""
        self.threads, self.ledger, self.observer = threads, ledger, observer
        self.id, self.owner = id, owner
        self.number = 0
        self.producer: Producer | None = None

    def ready(self) -> Producer:
        """A new producer ends what the last one left open."""
        if self.producer is None:
            own = {
                "transactional.id": self.owner,
                "transaction.timeout.ms": TRANSACTION_TIMEOUT * 1000,
            }
            self.producer = Producer(self.threads.settings(self.owner) | own)
            # Otherwise its first transaction waits a second for the topic's partitions.
            with suppress(KafkaException):
                self.producer.list_topics(self.threads.topic, WAIT)
            while not self.attempt(lambda it: it.init_transactions(WAIT)):
                if self.threads.stop_reading.is_set():
                    raise TimeoutError(f"no producer of {self.owner} can start")
        return self.producer

    def attempt(self, call: Callable[[Producer], object]) -> bool:
        assert self.producer is not None
        return succeeds(f"{self.owner}, at transaction {self.number}", call, self.producer)

    def transact(self, random: Random, ending: str) -> None:
        self.ready()
        self.look_up(SLOW)
        self.number += 1
        transaction, began = Transaction(self.owner, self.number), time.monotonic()
        self.ledger.transactions.append(transaction)
        acknowledged: list[Entry] = []
        partitions = random.sample(range(PARTITIONS), random.randint(2, 4))
        is_whole = self.attempt(lambda it: self.fill(it, transaction, partitions, acknowledged))
        has_ended = False
        if is_whole and ending.endswith("commit"):
            transaction.outcome, transaction.commit_asked_at = Outcome.UNKNOWN, time.monotonic()
            wait = WAIT if ending == "commit" else 0.001
            if has_ended := self.attempt(lambda it: it.commit_transaction(wait)):
                transaction.outcome = Outcome.COMMITTED
                self.ledger.records.acknowledged += acknowledged
        elif ending != "leave" and (is_whole or acknowledged):
            # Otherwise the coordinator may not have heard of it, and Kafka too refuses that abort.
            has_ended = self.attempt(lambda it: it.abort_transaction(WAIT))
        if not has_ended or time.monotonic() > began + SLOW:
            self.producer = None

    def fill(
        self,
        producer: Producer,
        transaction: Transaction,
        partitions: list[int],
        acknowledged: list[Entry],
    ) -> None:
        def note(error: object, message: Any) -> None:
            if not error:
                acknowledged.append(entry(message))

        topic, sent = self.threads.topic, self.ledger.records.sent
        producer.begin_transaction()
        for partition in partitions * 2:
            value = Value(self.id, sent.get(self.id, 0))
            sent[self.id] = value.number + 1
            transaction.values.append(value)
            producer.produce(topic, encoded(value), partition=partition, on_delivery=note)
        offsets = [TopicPartition(topic, it, transaction.number) for it in OFFSET_PARTITIONS]
        group = self.observer.consumer_group_metadata()
        bounded(lambda: producer.send_offsets_to_transaction(offsets, group, WAIT))
        # An abort would drop the records that the client still holds.
        producer.flush(WAIT)

    def look_up(self, timeout: float) -> bool:
        """Whether the group's offsets were stable in time."""
        self.observer.poll(0)
        wanted = [TopicPartition(self.threads.topic, it) for it in OFFSET_PARTITIONS]
        found = []
        with suppress(KafkaException):
            found = [it for it in self.observer.committed(wanted, timeout) if it.error is None]
        self.ledger.lookups += [
            Lookup(self.owner, self.number, it.partition, max(it.offset, NO_OFFSET)) for it in found
        ]
        return len(found) == len(wanted)
