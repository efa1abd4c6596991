"""A share consumer's requests, one at a time.

A client library hides when it sent a fetch, and retries acknowledgements by itself. A checker needs
to know both exactly.
"""

import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from . import wire
from .wire import compact

FIND_COORDINATOR, HEARTBEAT, SHARE_FETCH, SHARE_ACKNOWLEDGE, DESCRIBE_OFFSETS = 10, 76, 78, 79, 90
# Also an empty list of tagged fields.
NULL = END = b"\0"
MAX_BYTES = 1 << 20


class Verdict(IntEnum):
    ACCEPT = 1
    RELEASE = 2
    REJECT = 3


# By partition, and then by offset.
Verdicts = Mapping[int, Mapping[int, Verdict]]


class Assignment(NamedTuple):
    topic_id: bytes
    partitions: list[int]


class Answer(NamedTuple):
    """To a fetch or an acknowledgement, for one partition."""

    partition: int
    acknowledge_error: int
    batches: bytes
    # The delivery count of each acquired offset.
    acquired: dict[int, int]


def text(it: str) -> bytes:
    return compact([bytes([byte]) for byte in it.encode()])


class Flexible(wire.Fields):
    def unsigned(self) -> int:
        number = shift = 0
        while (byte := self.read(1)[0]) >= 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def blob(self) -> bytes:
        return self.read(max(0, self.unsigned() - 1))

    def skip_tags(self) -> None:
        for _ in range(self.unsigned()):
            _tag, _value = self.unsigned(), self.read(self.unsigned())

    def structures(self) -> Iterator[None]:
        """The caller reads the fields of each."""
        for _ in range(self.unsigned() - 1):
            yield
            self.skip_tags()

    def error(self) -> int:
        code, _message = self.number(2), self.blob()
        return code

    def check(self, action: str) -> None:
        if code := self.error():
            raise wire.Refused(action, code)


def call(connection: wire.Connection, key: int, version: int, body: bytes) -> Flexible:
    """Returns what follows the throttle time."""
    it = Flexible(connection.call(key, version, END + body + END))
    it.skip_tags()
    _throttle = it.number()
    return it


def find_coordinator(connection: wire.Connection, group: str) -> int:
    it = call(connection, FIND_COORDINATOR, 3, text(group) + b"\0")
    it.check(f"find the coordinator of {group}")
    return it.number()


def heartbeat(
    connection: wire.Connection, group: str, member: str, epoch: int, topic: str
) -> tuple[int, Assignment | None]:
    """Returns the member's epoch, and its assignment if that has changed."""
    topics = NULL if epoch else compact([text(topic)])
    body = text(group) + text(member) + struct.pack(">i", epoch) + NULL + topics
    it = call(connection, HEARTBEAT, 1, body)
    it.check(f"stay in {group}")
    _member, epoch, _interval = it.blob(), it.number(), it.number()
    if it.number(1) < 0:
        return epoch, None
    assignment = Assignment(b"", [])
    for _ in it.structures():
        assignment = Assignment(it.read(16), [it.number() for _ in range(it.unsigned() - 1)])
    return epoch, assignment


def lags(connection: wire.Connection, group: str, topic: str, partitions: int) -> dict[int, int]:
    """By partition, the records that the group has not finished with."""
    indexes = compact([struct.pack(">i", it) for it in range(partitions)])
    body = compact([text(group) + compact([text(topic) + indexes + END]) + END])
    it, found = call(connection, DESCRIBE_OFFSETS, 1, body), {}
    for _ in it.structures():
        _group = it.blob()
        for _ in it.structures():
            _topic, _id = it.blob(), it.read(16)
            for _ in it.structures():
                index, _start, _epoch, lag = it.number(), it.number(8), it.number(), it.number(8)
                it.check(f"describe {topic}-{index} in {group}")
                found[index] = lag
        it.check(f"describe {group}")
    return found


class Session:
    """A member's share session on one node, for fixed partitions. Any error ends it."""

    def __init__(
        self, connection: wire.Connection, group: str, member: str, assignment: Assignment
    ) -> None:
        self.connection, self.assignment = connection, assignment
        self.names, self.epoch = text(group) + text(member), 0

    def fetch(self, verdicts: Verdicts, wait_ms: int, records: int) -> list[Answer]:
        limits = struct.pack(">iiiii", wait_ms, 1, MAX_BYTES, records, records)
        topics = self.topics({it: verdicts.get(it, {}) for it in self.assignment.partitions})
        it, answers = self.call(SHARE_FETCH, limits + topics + compact([])), []
        _lock_ms = it.number()
        for _ in it.structures():
            _topic = it.read(16)
            for _ in it.structures():
                index, _fetch_error, error = it.number(), it.error(), it.error()
                _leader = it.read(8)
                it.skip_tags()
                batches = it.blob()
                acquired: dict[int, int] = {}
                for _ in it.structures():
                    first, last, count = it.number(8), it.number(8), it.number(2)
                    acquired |= dict.fromkeys(range(first, last + 1), count)
                answers.append(Answer(index, error, batches, acquired))
        return answers

    def acknowledge(self, verdicts: Verdicts) -> list[Answer]:
        it, answers = self.call(SHARE_ACKNOWLEDGE, self.topics(verdicts)), []
        for _ in it.structures():
            _topic = it.read(16)
            for _ in it.structures():
                index, error, _leader = it.number(), it.error(), it.read(8)
                it.skip_tags()
                answers.append(Answer(index, error, b"", {}))
        return answers

    def topics(self, verdicts: Verdicts) -> bytes:
        def batches(each: Mapping[int, Verdict]) -> Iterator[bytes]:
            for offset, verdict in sorted(each.items()):
                yield struct.pack(">qq", offset, offset) + compact([bytes([verdict])]) + END

        partitions = [
            struct.pack(">i", index) + compact(list(batches(each))) + END
            for index, each in verdicts.items()
        ]
        return compact([self.assignment.topic_id + compact(partitions) + END])

    def call(self, key: int, body: bytes) -> Flexible:
        it = call(self.connection, key, 1, self.names + struct.pack(">i", self.epoch) + body)
        it.check("use a share session")
        self.epoch += 1
        return it
