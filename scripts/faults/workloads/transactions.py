"""Transactional producers, and readers of committed records, which write down what they see."""

import time
from contextlib import ExitStack
from itertools import count
from random import Random

from confluent_kafka import OFFSET_BEGINNING, KafkaException

from faults.checkers.history import Entry
from faults.checkers.outcomes import Ledger, Outcome
from harness.nodes import TIMEOUT, ClusterError

from .threads import ClientThreads
from .transactor import ENDINGS, Transactor

TRANSACTIONS_TOPIC = "transactions"
PRODUCERS = 3
FOLLOWERS = 2
INTERVAL = 0.1
# In seconds. After many restarts of its brokers, librdkafka may cease to connect to any. A reader
# that has had nothing for this long goes on with a new client.
SILENCE = 20
# After each transaction, the chance that the next is left open and its id is never used again.
ORPHAN_SHARE = 0.005


class Transactions(ClientThreads):
    def __init__(self, bootstrap: str, seed: int) -> None:
        super().__init__(bootstrap, TRANSACTIONS_TOPIC)
        self.ledger = Ledger()
        self.writers = [self.spawn(self.write, it, seed) for it in range(PRODUCERS)]
        self.readers = [self.spawn(self.follow, f"committed-{it}") for it in range(FOLLOWERS)]

    def write(self, id: int, seed: int) -> None:
        """Each id's last transaction is left for the coordinator's time-out to end."""
        random = Random(f"{seed} {id}")
        for turn in count():
            owner = f"transactor-{id}-{turn}"
            with self.consumer(f"{owner}-observer", owner) as observer:
                transactor = Transactor(self, self.ledger, id, owner, observer)
                while not self.stop_writing.wait(INTERVAL) and random.random() > ORPHAN_SHARE:
                    (ending,) = random.choices(list(ENDINGS), list(ENDINGS.values()))
                    transactor.transact(random, ending)
                transactor.transact(random, "leave")
                deadline = time.monotonic() + TIMEOUT
                while not transactor.look_up(1) and not self.stop_reading.is_set():
                    if time.monotonic() > deadline:
                        raise ClusterError(
                            f"the offsets of {owner} are still pending after {TIMEOUT} s"
                        )
            if self.stop_writing.is_set():
                return

    def follow(self, name: str) -> None:
        reads = self.ledger.records.reads[name] = []
        positions = self.every_partition(OFFSET_BEGINNING)
        while not self.stop_reading.is_set():
            stack = ExitStack()
            consumer = stack.enter_context(self.consumer(name))
            consumer.assign(positions)
            heard = time.monotonic()
            while not self.stop_reading.is_set() and time.monotonic() - heard < SILENCE:
                if read := self.poll(consumer):
                    heard, positions[read.partition].offset = time.monotonic(), read.offset + 1
                    self.ledger.sightings.append((heard, read.value))
                    reads.append(read)
            # Closing a client that hangs may hang too.
            self.spawn(stack.close)

    def stalled(self, since: int) -> str | None:
        """Reports a problem unless a transaction after the first `since` has committed."""
        self.check_clients()
        if any(it.outcome == Outcome.COMMITTED for it in self.ledger.transactions[since:]):
            return None
        return "no transaction commits"

    def ends(self, *, stable: bool) -> list[int]:
        with self.consumer("ends", stable=stable) as consumer:
            return [consumer.get_watermark_offsets(it, TIMEOUT)[1] for it in self.every_partition()]

    def hanging(self) -> str | None:
        """Reports a problem until no partition has an open transaction."""
        self.check_clients()
        try:
            stable, ends = self.ends(stable=True), self.ends(stable=False)
        except KafkaException as error:
            return f"the partitions' ends are unknown: {error}"
        return None if stable == ends else f"transactions hang at {stable}, below the ends {ends}"

    def read_log(self) -> None:
        ends = self.ends(stable=False)
        log: list[Entry] = []
        with self.consumer("final-committed") as consumer:
            consumer.assign(self.every_partition(OFFSET_BEGINNING))
            deadline = time.monotonic() + TIMEOUT
            # A position moves past markers and aborted records too.
            while (
                at := [max(it.offset, 0) for it in consumer.position(self.every_partition())]
            ) != ends:
                if time.monotonic() > deadline:
                    raise ClusterError(f"a reader of committed records stops at {at}, below {ends}")
                if read := self.poll(consumer):
                    log.append(read)
        self.ledger.records.log = log

    def behind(self) -> str | None:
        """Reports a problem until all readers have read the whole log."""
        self.check_clients()
        for reader, reads in self.ledger.records.reads.items():
            if unread := set(self.ledger.records.log).difference(reads):
                return f"{reader} has not read {len(unread)} records, such as {min(unread)}"
        return None
