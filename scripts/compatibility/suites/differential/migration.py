"""Scenarios in which a group changes its protocol while it has members."""

import struct

from .codec import Message
from .groups import Group
from .session import Session

BEAT = "ConsumerGroupHeartbeat"


def named(topic: str) -> bytes:
    return struct.pack(">ih", 1, len(topic)) + topic.encode()


def partitions(topic: str, indexes: list[int]) -> bytes:
    listed = struct.pack(f">{len(indexes) + 1}i", len(indexes), *indexes)
    return named(topic) + listed if indexes else bytes(4)


def protocols(topic: str, owned: list[int]) -> list[Message]:
    """Version 1 of the subscription, which has the partitions that the member owns."""
    metadata = b"\0\1" + named(topic) + b"\xff" * 4 + partitions(topic, owned)
    return [{"Name": "range", "Metadata": metadata}]


class Migrating(Group):
    def __init__(self, s: Session) -> None:
        super().__init__(s)
        self.me: Message = {"MemberId": ""}
        self.epoch = 0

    def rejoin(self, case: str, owned: list[int]) -> None:
        offered = protocols(self.s.name, owned)
        joined = self.join(case, MemberId=self.me["MemberId"], Protocols=offered)
        self.me = {"MemberId": joined["MemberId"], "GenerationId": joined["GenerationId"]}

    def sync(self, case: str, assigned: list[int] | None = None) -> None:
        part = b"\0\1" + partitions(self.s.name, assigned or []) + b"\xff" * 4
        parts = [{"MemberId": self.me["MemberId"], "Assignment": part}] if assigned else []
        protocol = {"ProtocolType": "consumer", "ProtocolName": "range"}
        self.ask("SyncGroup", case, **self.me, **protocol, Assignments=parts)

    def beat(self, case: str, owned: list[int] | None = None) -> None:
        request: Message = {"MemberId": "new", "MemberEpoch": self.epoch}
        if not self.epoch:
            request |= {"RebalanceTimeoutMs": 30_000, "SubscribedTopicNames": [self.s.name]}
        listed = [{"TopicId": self.topic_id, "Partitions": owned}] if owned else []
        self.epoch = self.ask(BEAT, case, **request, TopicPartitions=listed)["MemberEpoch"]


def is_too_old(s: Session) -> bool:
    return s.version("JoinGroup") < 7


def upgrading_a_group(s: Session) -> None:
    if is_too_old(s):
        return
    group = Migrating(s)
    group.rejoin("for an id", [])
    group.rejoin("alone", [])
    group.sync("alone", [0, 1])
    group.beat("the upgrade")
    group.ask("Heartbeat", "after the upgrade", **group.me)
    member, generation = group.me.values()
    group.commit("before it rejoins", MemberId=member, GenerationIdOrMemberEpoch=generation)
    group.rejoin("owning both", [0, 1])
    group.sync("giving one up")
    group.ask("Heartbeat", "giving one up", **group.me)
    group.rejoin("owning none", [])
    group.sync("keeping one")
    group.ask("Heartbeat", "settled", **group.me)
    group.ask("Heartbeat", "wrong generation", **group.me | {"GenerationId": 9})
    group.ask("Heartbeat", "of the other member", MemberId="new", GenerationId=group.epoch)
    group.join("no common protocol", Protocols=[{"Name": "x"}])
    group.join("another type", ProtocolType="connect")
    group.beat("getting one")
    group.inspect("mixed")
    group.leave("the last classic member", member)
    group.beat("getting both", [1])
    group.inspect("upgraded")


def downgrading_a_group(s: Session) -> None:
    if is_too_old(s):
        return
    group = Migrating(s)
    group.beat("alone")
    group.rejoin("for an id", [])
    group.rejoin("beside the other", [])
    group.sync("with nothing yet")
    group.ask("Heartbeat", "with nothing yet", **group.me)
    group.beat("giving one up", [0, 1])
    group.beat("having given it up", [0])
    group.rejoin("to get it", [])
    group.sync("getting it")
    group.ask(BEAT, "leaving", MemberId="new", MemberEpoch=-1)
    group.inspect("downgraded")
    group.ask("Heartbeat", "downgraded", **group.me)
    group.rejoin("alone", [])
    group.sync("alone", [0, 1])
    group.inspect("stable")


def a_group_that_cannot_be_upgraded(s: Session) -> None:
    if is_too_old(s):
        return
    group = Migrating(s)
    member = group.join("for an id", ProtocolType="connect")["MemberId"]
    group.join("a worker", ProtocolType="connect", MemberId=member)
    group.beat("to workers")


SCENARIOS = [upgrading_a_group, downgrading_a_group, a_group_that_cannot_be_upgraded]
