"""Scenarios about writing, reading and deleting records."""

import struct
import time
from typing import Any

from harness.wire import crc32c, varint

from .codec import Message
from .session import Session
from .topics import TIMEOUT_MS, UNKNOWN_ID, configs, create

NOW = int(time.time() * 1000)


def batch(
    count: int = 3,
    at: int = NOW,
    producer: tuple[int, int, int] = (-1, -1, -1),
    claimed: int = 0,
    attributes: int = 0,
) -> bytes:
    """Records without keys, a millisecond apart. A producer is an id, an epoch and a sequence."""
    bodies = [b"\0" + varint(it) * 2 + varint(-1) + varint(1) + b"x\0" for it in range(count)]
    claimed = claimed or count
    times = at, at + count - 1
    checked = struct.pack(">hiqqqhii", attributes, claimed - 1, *times, *producer, claimed)
    checked += b"".join(varint(len(it)) + it for it in bodies)
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


class Topic:
    def __init__(self, s: Session, name: str, topic_id: bytes) -> None:
        self.s, self.name, self.id = s, name, topic_id

    @classmethod
    def new(cls, s: Session, suffix: str = "", **more: Any) -> "Topic":
        return cls(s, s.name + suffix, create(s, s.name + suffix, **more))

    def writing(self, records: bytes, index: int = 0, acks: int = -1) -> Message:
        data = {
            "Name": self.name,
            "TopicId": self.id,
            "PartitionData": [{"Index": index, "Records": records}],
        }
        return {"Acks": acks, "TimeoutMs": TIMEOUT_MS, "TopicData": [data]}

    def produce(self, case: str, records: bytes, index: int = 0, acks: int = -1) -> None:
        self.s.ask("Produce", case, **self.writing(records, index, acks))

    def fill(self) -> "Topic":
        for at in (NOW, NOW + 10):
            self.s.send("Produce", self.writing(batch(at=at)))
        return self

    def fetch(self, case: str, request: Message | None = None, **partition: int) -> None:
        wanted = {
            "Topic": self.name,
            "TopicId": self.id,
            "Partitions": [{"PartitionMaxBytes": 1 << 20, **partition}],
        }
        self.s.ask("Fetch", case, Topics=[wanted], **request or {})

    def list_offsets(self, case: str, timestamp: int, times: int = 1, **more: int) -> None:
        wanted = {"Name": self.name, "Partitions": [{"Timestamp": timestamp, **more}] * times}
        self.s.ask("ListOffsets", case, ReplicaId=-1, Topics=[wanted])

    def end_of_epoch(self, case: str, **partition: int) -> None:
        wanted = {"Topic": self.name, "Partitions": [partition]}
        self.s.ask("OffsetForLeaderEpoch", case, ReplicaId=-1, Topics=[wanted])

    def trim(self, case: str, offset: int, index: int = 0) -> None:
        wanted = {"Name": self.name, "Partitions": [{"PartitionIndex": index, "Offset": offset}]}
        self.s.ask("DeleteRecords", case, Topics=[wanted], TimeoutMs=TIMEOUT_MS)


def producing(s: Session) -> None:
    topic = Topic.new(s)
    topic.produce("plain", batch())
    topic.produce("acks=1", batch(), acks=1)
    topic.produce("bad acks", batch(), acks=2)
    topic.produce("unknown partition", batch(), index=1)
    Topic(s, "unknown", UNKNOWN_ID).produce("unknown topic", batch())
    topic.produce("bad checksum", batch()[:-2] + b"y\0")
    topic.produce("cut short", batch()[:-2])
    topic.produce("no batch", b"")
    topic.produce("two batches", batch() * 2)
    topic.produce("wrong count", batch(claimed=4))
    topic.produce("from the future", batch(1, at=NOW + 86_400_000))
    topic.produce("after the refusals", batch())
    strict = Topic.new(
        s, "-c", Configs=configs({"cleanup.policy": "compact", "max.message.bytes": "100"})
    )
    strict.produce("no key on a compacted topic", batch(1))
    strict.produce("no keys on a compacted topic", batch(3))
    strict.produce("too large", batch(20))


def compressing(s: Session) -> None:
    """Two libraries need not give the same bytes, so only the headers are compared."""
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        topic = Topic.new(s, f"-{codec}", Configs=configs({"compression.type": codec}))
        topic.produce(codec, batch(50))
        topic.fetch(codec)
        topic.list_offsets(codec, NOW + 7)
        for it in s.answers["Fetch", codec]["Responses"].values():
            for stored in (it["Partitions"]["[0]"]["Records"] or {}).values():
                del stored["Body"], stored["Length"]


def producing_idempotently(s: Session) -> None:
    topic = Topic.new(s)
    s.await_answer("InitProducerId", {"TransactionalId": None}, lambda it: it["ErrorCode"] == 0)
    producer = s.ask("InitProducerId", "plain", TransactionalId=None)["ProducerId"]
    s.ask("InitProducerId", "again", TransactionalId=None, ProducerId=producer, ProducerEpoch=0)
    s.ask("InitProducerId", "id without epoch", TransactionalId=None, ProducerId=producer)
    s.ask("InitProducerId", "empty transactional id", TransactionalId="")
    for case, epoch, sequence in [
        ("first", 0, 0),
        ("second", 0, 3),
        ("retry", 0, 0),
        ("gap", 0, 9),
        ("new epoch, not from 0", 1, 6),
        ("new epoch", 1, 0),
        ("old epoch", 0, 6),
    ]:
        topic.produce(case, batch(producer=(producer, epoch, sequence)))


def fetching(s: Session) -> None:
    topic = Topic.new(s).fill()
    for offset in (-1, 0, 4, 6, 7):
        topic.fetch(f"from {offset}", FetchOffset=offset)
    topic.fetch("tiny limit", PartitionMaxBytes=1)
    topic.fetch("unknown partition", Partition=1)
    topic.fetch("future epoch", CurrentLeaderEpoch=5)
    topic.fetch("committed only", {"IsolationLevel": 1})
    topic.fetch("unknown session", {"SessionId": 12345, "SessionEpoch": 1})
    Topic(s, "unknown", UNKNOWN_ID).fetch("unknown topic")


def finding_offsets(s: Session) -> None:
    topic = Topic.new(s)
    topic.list_offsets("time, when empty", NOW)
    topic.end_of_epoch("when empty", LeaderEpoch=0)
    topic.fill()
    for special in range(-7, 0):
        topic.list_offsets(f"special time {special}", special)
    for after in (0, 1, 5, 99):
        topic.list_offsets(f"{after} ms in", NOW + after)
    topic.list_offsets("twice", -1, times=2)
    topic.list_offsets("unknown partition", -1, PartitionIndex=1)
    topic.list_offsets("future epoch", -1, CurrentLeaderEpoch=5)
    for epoch in (-1, 0, 1):
        topic.end_of_epoch(f"epoch {epoch}", LeaderEpoch=epoch)
    topic.end_of_epoch("unknown partition", Partition=1)
    topic.end_of_epoch("future epoch", CurrentLeaderEpoch=5)


def deleting_records(s: Session) -> None:
    topic = Topic.new(s).fill()
    for offset in (-2, 7, 4, 2):
        topic.trim(f"before {offset}", offset)
    topic.list_offsets("the start after a deletion", -2)
    topic.list_offsets("a deleted time", NOW)
    topic.trim("all", -1)
    topic.trim("unknown partition", 0, index=1)
    Topic(s, "unknown", UNKNOWN_ID).trim("unknown topic", 0)
    Topic.new(s, "-c", Configs=configs({"cleanup.policy": "compact"})).trim("compacted", 0)


SCENARIOS = [
    producing,
    compressing,
    producing_idempotently,
    fetching,
    finding_offsets,
    deleting_records,
]
