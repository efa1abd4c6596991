"""A topic and a share group for one check, and the steps that the checks are made of."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from confluent_kafka import Producer

from compatibility.clients.client import TIMEOUT, Client, Headers, Record
from compatibility.clients.share_consumers import Delivery, Outcome, ShareConsumer
from compatibility.support.report import expect, unused_name

from ..ecosystem.topics import Topics

# Takes the topic and the client's settings.
NewConsumer = Callable[[str, Mapping[str, str]], ShareConsumer]

GROUP_SETTINGS = {"share.auto.offset.reset": "earliest", "share.heartbeat.interval.ms": "500"}
# How long a consumer polls to show that nothing comes.
QUIET_SECONDS = 0.6


class Queue:
    """The topic and the group have one name."""

    def __init__(self, client: Client, new_consumer: NewConsumer) -> None:
        self.client, self.new_consumer = client, new_consumer
        self.topics = Topics(client.bootstrap)
        self.name = unused_name()
        self.members = ExitStack()

    def create(self, settings: Mapping[str, str] = {}, partitions: int = 1) -> None:
        """The settings are the group's."""
        self.topics.configure_group(self.name, {**GROUP_SETTINGS, **settings})
        self.topics.create(self.name, partitions)

    def send(self, *values: str, headers: Headers = (), codec: str = "none") -> None:
        """A value's first letter is its key."""
        self.client.produce(self.name, [Record(it[0], it) for it in values], headers, codec)

    def send_batch(self, *values: str) -> None:
        """Stores them in one batch, whatever the timing."""
        producer = Producer({"bootstrap.servers": self.client.bootstrap, "linger.ms": 10_000})
        producer.list_topics(self.name, TIMEOUT)
        for it in values:
            producer.produce(self.name, it, it[0], partition=0)
        expect("records without an answer", producer.flush(TIMEOUT), 0)

    def join(self, mode: str = "explicit", settings: Mapping[str, str] = {}) -> ShareConsumer:
        own = {"group.id": self.name, "share.acknowledgement.mode": mode, **settings}
        member = self.new_consumer(self.name, own)
        self.members.callback(member.close)
        return member

    def close(self) -> None:
        self.members.close()


Check = Callable[[Queue], None]


def next_poll(member: ShareConsumer) -> list[Delivery]:
    """The first that has records."""
    deadline = time.monotonic() + TIMEOUT
    while not (polled := member.poll()):
        if time.monotonic() > deadline:
            raise TimeoutError("no record came")
    return polled


def settle(member: ShareConsumer, deliveries: Iterable[Delivery], outcome: Outcome) -> None:
    for it in deliveries:
        member.acknowledge(it, outcome)
    expect(f"errors of {outcome}", member.commit(), [])


def work(
    member: ShareConsumer, count: int, outcomes: Mapping[str, Outcome] = {}
) -> list[tuple[str, int]]:
    """Handles that many deliveries, and accepts those values that `outcomes` does not name."""
    handled: list[Delivery] = []
    while len(handled) < count:
        for it in next_poll(member):
            member.acknowledge(it, outcomes.get(it.value, "ACCEPT"))
            handled.append(it)
        expect("errors of a commit", member.commit(), [])
    return counts(handled)


def counts(deliveries: Iterable[Delivery]) -> list[tuple[str, int]]:
    return sorted((it.value, it.count) for it in deliveries)


def expect_nothing(member: ShareConsumer, seconds: float = QUIET_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        expect("further deliveries", member.poll(), [])
