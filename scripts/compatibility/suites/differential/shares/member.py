"""A share group, and members that make one request at a time, right or wrong."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ..batches import CONTROL, decoded
from ..codec import Message
from ..session import Connected, Session
from ..settings import GROUP
from ..topics import configs, create
from ..transactions.producer import Setup, errors

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)
OPEN, CLOSE = 0, -1
# For a fetch that expects records, which Kafka gives only once it has loaded the group's state.
WAIT_MS = 5000
# For one that expects none.
BRIEF_WAIT_MS = 50

# The first and the last offset, then one type for them all or one for each.
Acknowledgement = tuple[int, ...]


def acknowledging(ranges: Sequence[Acknowledgement], index: int = 0) -> Message:
    batches = [
        {"FirstOffset": first, "LastOffset": last, "AcknowledgeTypes": types}
        for first, last, *types in ranges
    ]
    return {"PartitionIndex": index, "AcknowledgementBatches": batches}


def starting(topic: str, offsets: dict[int, int]) -> Message:
    partitions = [{"PartitionIndex": index, "StartOffset": it} for index, it in offsets.items()]
    return {"TopicName": topic, "Partitions": partitions}


def start_at(s: Session, group: str, topic: str, offsets: dict[int, int]) -> None:
    """Creates the group if there is none."""
    request = {"GroupId": group, "Topics": [starting(topic, offsets)]}
    s.await_answer("AlterShareGroupOffsets", request, lambda it: not any(errors(it)))


def delivered(answer: Message) -> str:
    """What a client gives the application, in runs of PARTITION/FIRST-LASTxCOUNT."""
    found = []
    for partition in (it for topic in answer.get("Responses", []) for it in topic["Partitions"]):
        present = {
            it["BaseOffset"] + delta
            for it in decoded(partition["Records"] or b"")
            if not it["Attributes"] & CONTROL
            for delta in range(it["LastOffsetDelta"] + 1)
        }
        found += [
            (partition["PartitionIndex"], offset, it["DeliveryCount"])
            for it in partition["AcquiredRecords"]
            for offset in range(it["FirstOffset"], it["LastOffset"] + 1)
            if offset in present
        ]
    runs: list[tuple[int, int, int, int]] = []
    for index, offset, count in sorted(found):
        continues = runs and (runs[-1][0], runs[-1][2], runs[-1][3]) == (index, offset - 1, count)
        runs.append((index, runs.pop()[1] if continues else offset, offset, count))
    return " ".join(f"{index}/{first}-{last}x{count}" for index, first, last, count in runs)


class Queue(Setup):
    """A share group and a topic of two partitions, which share the session's name."""

    def __init__(self, s: Session, connections: ExitStack) -> None:
        super().__init__(s)
        self.connections = connections

    def configure(self, settings: dict[str, str | None]) -> None:
        resource = {"ResourceType": GROUP, "ResourceName": self.name, "Configs": configs(settings)}
        answer = self.s.send("IncrementalAlterConfigs", {"Resources": [resource]})
        assert not any(errors(answer)), answer
        # Kafka applies changes in order, so once the topic shows, the settings do.
        create(self.s, f"{self.name}-configured-{len(self.s.answers)}")

    def member(self, name: str) -> "Member":
        return Member(self, name, self.connections.enter_context(closing(Connected(self.s))))

    def offsets(self, case: str) -> None:
        everything = [{"GroupId": self.name, "Topics": None}]
        self.s.ask("DescribeShareGroupOffsets", case, Groups=everything)


@contextmanager
def new_queue(s: Session, *, from_start: bool = True) -> Iterator[Queue]:
    # No share API has more than two versions.
    s.greatest_age = 1
    with ExitStack() as connections:
        queue = Queue(s, connections)
        if from_start:
            start_at(s, s.name, s.name, {0: 0, 1: 0})
        yield queue


class Member:
    """It has a connection of its own, because a share session ends with its connection."""

    def __init__(self, queue: Queue, name: str, connection: Connected) -> None:
        self.queue, self.s, self.name, self.connection = queue, queue.s, name, connection
        self.identity = {"GroupId": queue.name, "MemberId": name}
        self.epoch = 0
        self.session_epoch = OPEN

    def heartbeat(self, case: str, **more: Any) -> None:
        request = self.identity | {"MemberEpoch": self.epoch, **more}
        answer = self.s.ask("ShareGroupHeartbeat", case, **request)
        if answer.get("ErrorCode") == 0:
            self.epoch = answer["MemberEpoch"]

    def join(self, partitions: int = 1) -> "Member":
        """Returns when it is assigned that many at least. The answers are not compared."""
        request: Message = self.identity | {"SubscribedTopicNames": [self.queue.name]}

        def is_assigned(answer: Message) -> bool:
            request["MemberEpoch"] = self.epoch = answer["MemberEpoch"]
            topics = answer["Assignment"]["TopicPartitions"] if answer["Assignment"] else []
            return sum(len(it["Partitions"]) for it in topics) >= partitions

        self.s.await_answer("ShareGroupHeartbeat", request, is_assigned)
        return self

    def naming(self, *partitions: Message) -> list[Message]:
        return [{"TopicId": self.queue.id, "Partitions": list(partitions)}]

    def send(self, api: str, request: Message) -> Message:
        request = self.identity | {"ShareSessionEpoch": self.session_epoch} | request
        answer = self.connection.send(api, request, self.s.version(api))
        if answer.get("ErrorCode") == 0:
            self.session_epoch = request["ShareSessionEpoch"] + 1
        return answer

    def fetch(self, case: str, *ranges: Acknowledgement, **more: Any) -> None:
        """From partition 0, unless `Topics` names others."""
        limits = {"MaxWaitMs": WAIT_MS, "MinBytes": 1, "MaxRecords": 100, "BatchSize": 100}
        request = limits | {"Topics": self.naming(acknowledging(ranges))} | more
        answer = self.send("ShareFetch", request)
        self.s.note("ShareFetch", case, answer | {"Delivered": delivered(answer)})

    def fetch_nothing(self, case: str, *ranges: Acknowledgement, **more: Any) -> None:
        self.fetch(case, *ranges, **{"MaxWaitMs": BRIEF_WAIT_MS} | more)

    def await_records(self, case: str) -> None:
        """Kafka may spend a fetch on finding its state out of date, or miss a session's end."""
        self.repeat("ShareFetch", case, self.fetch_nothing, lambda it: it["Delivered"])

    def repeat(
        self, api: str, case: str, step: Callable[[str], None], done: Callable[[Message], object]
    ) -> None:
        """Only the last answer is compared, which is the first that is `done` if one is."""
        for _ in range(WAIT_MS // BRIEF_WAIT_MS):
            self.s.answers.pop((api, case), None)
            step(case)
            if done(self.s.answers[api, case]):
                return
            time.sleep(BRIEF_WAIT_MS / 1000)

    def acknowledge(self, case: str, *ranges: Acknowledgement, **more: Any) -> None:
        request = {"Topics": self.naming(acknowledging(ranges)) if ranges else []} | more
        self.s.note("ShareAcknowledge", case, self.send("ShareAcknowledge", request))
