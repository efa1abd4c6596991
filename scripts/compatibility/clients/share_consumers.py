"""The share consumers of Java and confluent-kafka, behind one interface."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import confluent_kafka

from .client import TIMEOUT
from .driver import Driven

Outcome = Literal["ACCEPT", "RELEASE", "REJECT", "RENEW"]


@dataclass(frozen=True)
class Delivery:
    partition: int
    offset: int
    value: str
    count: int


class ShareConsumer(ABC):
    """A member of a share group, subscribed to one topic."""

    @abstractmethod
    def poll(self) -> list[Delivery]:
        """Waits for 50 ms at most."""

    @abstractmethod
    def acknowledge(self, delivery: Delivery, outcome: Outcome) -> None: ...

    @abstractmethod
    def commit(self) -> list[str]:
        """Sends the acknowledgements, and returns the names of the partitions' errors."""

    @abstractmethod
    def close(self) -> None:
        """May be called twice."""


class JavaShareConsumer(ShareConsumer):
    def __init__(self, java: Driven, topic: str, settings: Mapping[str, str]) -> None:
        self.java = java
        self.names = {"member": uuid.uuid4().hex, "topic": topic}
        self.is_open = True
        java.call("share_join", **self.names, settings=settings)

    def poll(self) -> list[Delivery]:
        return [Delivery(*it) for it in self.java.call("share_poll", **self.names)]

    def acknowledge(self, delivery: Delivery, outcome: Outcome) -> None:
        place = {"partition": delivery.partition, "offset": delivery.offset}
        self.java.call("share_acknowledge", **self.names, **place, outcome=outcome)

    def commit(self) -> list[str]:
        return list(self.java.call("share_commit", **self.names))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.java.call("share_close", **self.names)


class ConfluentShareConsumer(ShareConsumer):
    def __init__(self, bootstrap: str, topic: str, settings: Mapping[str, str]) -> None:
        self.topic = topic
        # Errors only, since each consumer warns that it is a preview.
        connection = {"bootstrap.servers": bootstrap, "log_level": 3}
        self.consumer = confluent_kafka.ShareConsumer({**connection, **settings})
        self.consumer.subscribe([topic])

    def poll(self) -> list[Delivery]:
        return [delivery_of(it) for it in self.consumer.poll(0.05)]

    def acknowledge(self, delivery: Delivery, outcome: Outcome) -> None:
        kind = confluent_kafka.AcknowledgeType[outcome]
        self.consumer.acknowledge_offset(self.topic, delivery.partition, delivery.offset, kind)

    def commit(self) -> list[str]:
        errors = self.consumer.commit_sync(TIMEOUT).values()
        return [it.args[0].name() for it in errors if it]

    def close(self) -> None:
        self.consumer.close()


def delivery_of(message: Any) -> Delivery:
    if message.error():
        raise confluent_kafka.KafkaException(message.error())
    value = message.value().decode()
    return Delivery(message.partition(), message.offset(), value, message.delivery_count())
