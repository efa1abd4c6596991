"""Describing, altering and deleting a share group's offsets."""

from typing import Any

from ..codec import Message
from ..session import Session
from .member import ACCEPT, CLOSE, Queue, new_queue, starting


def describe(queue: Queue, case: str, topic: str, *indexes: int, **more: Any) -> None:
    group = {"GroupId": queue.name, "Topics": [{"TopicName": topic, "Partitions": indexes}], **more}
    queue.s.ask("DescribeShareGroupOffsets", case, Groups=[group])


def alter(queue: Queue, case: str, *topics: Message, **more: Any) -> None:
    queue.group.ask("AlterShareGroupOffsets", case, Topics=topics, **more)


def delete(queue: Queue, case: str, *names: str, **more: Any) -> None:
    topics = [{"TopicName": it} for it in names]
    queue.group.ask("DeleteShareGroupOffsets", case, Topics=topics, **more)


def offsets_of_a_share_group(s: Session) -> None:
    with new_queue(s, from_start=False) as queue:
        queue.fill()
        queue.offsets("unknown group")
        describe(queue, "a partition of an unknown group", s.name, 0)
        delete(queue, "unknown group", s.name)
        alter(queue, "empty group id", starting(s.name, {0: 0}), GroupId="")
        delete(queue, "empty group id", s.name, GroupId="")

        alter(queue, "a new group", starting(s.name, {0: 3}))
        s.ask("ShareGroupDescribe", "made by its offsets", GroupIds=[s.name])
        queue.offsets("one partition")
        describe(queue, "both partitions", s.name, 0, 1)
        describe(queue, "unknown topic", "unknown", 0)
        describe(queue, "no topics", s.name, Topics=[])
        alter(queue, "unknown topic", starting("unknown", {0: 0}))
        alter(queue, "unknown partition", starting(s.name, {1: 0, 2: 0}))
        alter(queue, "nothing")
        queue.offsets("after the refusals")
        alter(queue, "beyond the end", starting(s.name, {0: 50}))
        queue.offsets("beyond the end")

        delete(queue, "unknown topic", "unknown")
        delete(queue, "nothing")
        delete(queue, "plain", s.name)
        queue.offsets("deleted")
        describe(queue, "a deleted partition", s.name, 0)
        delete(queue, "again", s.name)


def resetting_a_share_group(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        a, b = queue.member("a").join(), queue.member("b")
        queue.offsets("at the start")
        a.fetch("first")
        a.acknowledge("all", (0, 5, ACCEPT), ShareSessionEpoch=CLOSE)
        alter(queue, "with a member", starting(s.name, {0: 0}))
        delete(queue, "with a member", s.name)
        a.heartbeat("leaving", MemberEpoch=-1)
        # Kafka keeps its copy of the old state while a member's connection is open.
        a.connection.close()
        queue.offsets("at the end")
        alter(queue, "backwards", starting(s.name, {0: 3}))
        queue.offsets("reset")
        b.join().await_records("after the reset")


SCENARIOS = [offsets_of_a_share_group, resetting_a_share_group]
