"""Follows the topic as a Kafka consumer, and decodes its keys as docs/guides/redis.md describes."""

import re
import time
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from compatibility.clients.client import TIMEOUT
from compatibility.suites.ecosystem.topics import Topics

from .served import RESERVED, Served

EXPIRES = "corelog.expires"
STRING, HEAD, FIELD, MARKER = b"s", b"h", b"f", b"x"
TAGGED = re.compile(RESERVED + rb"([0-9a-f])([shfx]):(.*)", re.DOTALL)


class Name(NamedTuple):
    database: int
    kind: bytes
    key: bytes
    field: bytes = b""


class Change(NamedTuple):
    name: Name
    value: bytes | None
    # In milliseconds since 1970, or -1.
    expires: int
    offset: int


def decode(stored: bytes) -> Name:
    if not (found := TAGGED.fullmatch(stored)):
        return Name(0, STRING, stored)
    database, kind, rest = int(found[1], 16), found[2], found[3]
    if kind != FIELD:
        return Name(database, kind, rest)
    size, rest = rest.split(b":", 1)
    return Name(database, kind, rest[: int(size)], rest[int(size) + 1 :])


class Follower:
    def __init__(self, table: Served, topics: Topics, consumer: Consumer) -> None:
        self.topic, self.topics, self.consumer = table.topic, topics, consumer
        self.positions = [0] * table.partitions
        self.changes: list[Change] = []
        # What compaction would leave. It knows nothing of markers.
        self.live: dict[Name, Change] = {}
        every = range(table.partitions)
        consumer.assign([TopicPartition(table.topic, it, OFFSET_BEGINNING) for it in every])

    def catch_up(self) -> list[Change]:
        """The new changes, up to where the leader has finished each deletion that it has begun."""
        known, deadline = len(self.changes), time.monotonic() + TIMEOUT
        ends = self.topics.ends(self.topic)
        while True:
            markers = [it for it in self.live if it.kind == MARKER]
            if not markers and all(map(int.__ge__, self.positions, ends)):
                return self.changes[known:]
            if time.monotonic() > deadline:
                raise TimeoutError(f"at {self.positions} of {ends}, with the markers {markers}")
            for message in self.consumer.consume(10_000, 0.02):
                self.take(message)

    def take(self, message: Any) -> None:
        if error := message.error():
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            return
        expires = int(dict(message.headers() or []).get(EXPIRES, -1))
        change = Change(decode(message.key()), message.value(), expires, message.offset())
        self.changes.append(change)
        self.positions[message.partition()] = change.offset + 1
        if change.value is None:
            self.live.pop(change.name, None)
        else:
            self.live[change.name] = change
