"""Scenarios about groups and their offsets."""

from typing import Any

from .codec import Message
from .session import Session
from .topics import UNKNOWN_ID, create

MEMBER_ID_REQUIRED = 79
# Version 0 of the consumer protocol's subscription, to no topics.
SUBSCRIPTION = bytes(6) + b"\xff" * 4


class Group:
    """A group and a topic of two partitions, which share the session's name."""

    def __init__(self, s: Session) -> None:
        self.s = s
        self.topic_id = create(s, s.name, 2)
        # Kafka creates and loads its coordinators on first use.
        s.await_answer(
            "FindCoordinator",
            {"CoordinatorKeys": [s.name]},
            lambda it: it["Coordinators"][0]["ErrorCode"] == 0,
        )
        s.await_answer("ListGroups", {}, lambda it: it["ErrorCode"] == 0)
        s.await_answer(
            "OffsetFetch",
            {"Groups": [{"GroupId": s.name}]},
            lambda it: it["Groups"][0]["ErrorCode"] == 0,
        )

    def ask(self, api: str, case: str, **request: Any) -> Message:
        return self.s.ask(api, case, **{"GroupId": self.s.name, **request})

    def commit(self, case: str, partition: Message | None = None, **more: Any) -> None:
        offsets = [{"CommittedOffset": 5, **(partition or {})}]
        topic = {"Name": self.s.name, "TopicId": self.topic_id, "Partitions": offsets}
        self.ask("OffsetCommit", case, **{"Topics": [topic], **more})

    def offsets(self, case: str, partitions: list[int] | None, **member: Any) -> None:
        old = [{"Name": self.s.name, "PartitionIndexes": partitions}] if partitions else None
        new = [{"TopicId": self.topic_id, **old[0]}] if old else None
        if partitions or self.s.version("OffsetFetch") >= 2:
            self.ask(
                "OffsetFetch",
                case,
                Topics=old,
                Groups=[{"GroupId": self.s.name, "Topics": new, **member}],
            )

    def delete_offset(self, case: str, index: int = 0, **more: Any) -> None:
        topics = [{"Name": self.s.name, "Partitions": [{"PartitionIndex": index}]}]
        self.ask("OffsetDelete", case, Topics=topics, **more)

    def join(self, case: str, **more: Any) -> Message:
        request = {
            "SessionTimeoutMs": 30_000,
            "RebalanceTimeoutMs": 30_000,
            "ProtocolType": "consumer",
            "Protocols": [{"Name": "range", "Metadata": SUBSCRIPTION}],
        }
        return self.ask("JoinGroup", case, **request | more)

    def leave(self, case: str, member: str, **more: Any) -> None:
        self.ask("LeaveGroup", case, MemberId=member, Members=[{"MemberId": member}], **more)

    def inspect(self, case: str) -> None:
        s = self.s
        s.ask("DescribeGroups", case, Groups=[s.name], IncludeAuthorizedOperations=True)
        s.ask("ConsumerGroupDescribe", case, GroupIds=[s.name])
        filters: list[Message] = [{}, {"StatesFilter": ["stable"]}, {"TypesFilter": ["Classic"]}]
        for it in filters:
            label = " ".join([case, *it])
            s.ask("ListGroups", label, **it)
            # Other scenarios' groups come and go with time.
            answer = s.answers["ListGroups", label]
            answer["Groups"] = answer["Groups"].get("[$]")

    def delete(self, case: str) -> None:
        self.s.ask("DeleteGroups", case, GroupsNames=[self.s.name])


def finding_coordinators(s: Session) -> None:
    Group(s)
    for case, key, kind in [("plain", s.name, 0), ("empty key", "", 0), ("bad type", "x", 9)]:
        s.ask("FindCoordinator", case, Key=key, CoordinatorKeys=[key], KeyType=kind)


def committing_offsets(s: Session) -> None:
    group = Group(s)
    group.offsets("unknown group", [0])
    group.delete_offset("unknown group")
    group.commit("a generation of an unknown group", GenerationIdOrMemberEpoch=3, MemberId="x")
    group.commit("plain", {"CommittedMetadata": "värde", "CommittedLeaderEpoch": 0})
    group.commit("null metadata", {"PartitionIndex": 1, "CommittedMetadata": None})
    group.commit("long metadata", {"CommittedMetadata": "x" * 4097})
    group.commit("unknown partition", {"PartitionIndex": 2})
    group.commit(
        "unknown topic", Topics=[{"Name": "unknown", "TopicId": UNKNOWN_ID, "Partitions": [{}]}]
    )
    group.commit("unknown member", GenerationIdOrMemberEpoch=3, MemberId="x")
    group.commit("empty group id", GroupId="")
    group.offsets("some", [0, 1, 2])
    group.offsets("all", None)
    group.delete_offset("plain")
    group.delete_offset("unknown partition", 2)
    group.delete_offset("empty group id", GroupId="")
    group.offsets("after deleting one", None)
    group.inspect("only offsets")
    group.delete("only offsets")
    group.delete("unknown")
    group.offsets("after deleting the group", [1])
    group.inspect("deleted")


def a_classic_group(s: Session) -> None:
    group = Group(s)
    group.ask("Heartbeat", "unknown group", MemberId="x")
    group.ask("SyncGroup", "unknown group", MemberId="x")
    group.leave("unknown group", "x")
    group.join("a member of an unknown group", MemberId="x")
    group.join("empty group id", GroupId="")
    group.join("short session", SessionTimeoutMs=1)
    group.join("no protocols", GroupId=f"{s.name}-x", Protocols=[])

    joined = group.join("first")
    if joined["ErrorCode"] == MEMBER_ID_REQUIRED:
        joined = group.join("with its id", MemberId=joined["MemberId"])
    member, generation = joined["MemberId"], joined["GenerationId"]
    me = {"MemberId": member, "GenerationId": generation}
    group.inspect("before the assignment")
    group.ask("Heartbeat", "before the assignment", **me)
    group.commit("before the assignment", MemberId=member, GenerationIdOrMemberEpoch=generation)
    group.ask("SyncGroup", "plain", **me, Assignments=[{"MemberId": member, "Assignment": b"a"}])
    group.ask("SyncGroup", "another protocol", **me, ProtocolType="consumer", ProtocolName="x")
    for case, who, when in [
        ("stable", member, generation),
        ("unknown member", "x", generation),
        ("wrong generation", member, 9),
    ]:
        group.ask("Heartbeat", case, MemberId=who, GenerationId=when)
        group.ask("SyncGroup", case, MemberId=who, GenerationId=when)
        group.commit(case, MemberId=who, GenerationIdOrMemberEpoch=when)
    group.commit("from outside")
    group.join("another type", ProtocolType="connect")
    group.join("no common protocol", Protocols=[{"Name": "x"}])
    group.join("unknown member", MemberId="x")
    group.inspect("stable")
    group.delete("with a member")
    group.delete_offset("not subscribed")
    group.leave("unknown member", "x")
    group.leave("plain", member)
    group.inspect("empty")
    group.delete("empty")


def a_static_member(s: Session) -> None:
    if s.version("JoinGroup") < 5 or s.version("Heartbeat") < 3:
        return
    group = Group(s)
    old = group.join("static", GroupInstanceId="a")
    me = {"MemberId": old["MemberId"], "GenerationId": old["GenerationId"], "GroupInstanceId": "a"}
    group.ask(
        "SyncGroup", "static", **me, Assignments=[{"MemberId": old["MemberId"], "Assignment": b"a"}]
    )
    new = group.join("restarted", GroupInstanceId="a")
    group.ask("Heartbeat", "fenced", **me)
    group.ask("SyncGroup", "fenced", **me)
    group.ask("SyncGroup", "restarted", **me | {"MemberId": new["MemberId"]})
    group.inspect("static")
    group.ask("LeaveGroup", "by instance", Members=[{"GroupInstanceId": it} for it in "ab"])


def a_consumer_group(s: Session) -> None:
    group = Group(s)
    api = "ConsumerGroupHeartbeat"
    joining = {
        "MemberId": "a",
        "RebalanceTimeoutMs": 30_000,
        "SubscribedTopicNames": [s.name],
        "TopicPartitions": [],
    }
    both = [{"TopicId": group.topic_id, "Partitions": [0, 1]}]
    wrong: dict[str, Message] = {
        "empty group id": {"GroupId": ""},
        "no rebalance time-out": {"RebalanceTimeoutMs": -1},
        "no subscription": {"SubscribedTopicNames": None},
        "owning partitions": {"TopicPartitions": both},
        "unknown assignor": {"ServerAssignor": "x"},
        "empty instance id": {"InstanceId": ""},
        "unknown group": {"MemberEpoch": 3},
        "bad epoch": {"MemberEpoch": -3},
    }
    if s.version(api) >= 1:
        wrong["no member id"] = {"MemberId": ""}
        wrong["bad regex"] = {"GroupId": f"{s.name}-x", "SubscribedTopicRegex": "("}
    for case, change in wrong.items():
        group.ask(api, case, **joining | change)

    epoch = group.ask(api, "first", **joining)["MemberEpoch"]
    group.ask(api, "acknowledging", MemberId="a", MemberEpoch=epoch, TopicPartitions=both)
    group.ask(api, "unknown member", MemberId="x", MemberEpoch=epoch)
    group.ask(api, "future epoch", MemberId="a", MemberEpoch=epoch + 5)
    for case, who, when in [
        ("a member", "a", epoch),
        ("wrong epoch", "a", 9),
        ("a stranger", "x", epoch),
    ]:
        group.commit(case, MemberId=who, GenerationIdOrMemberEpoch=when)
        group.offsets(case, [0], MemberId=who, MemberEpoch=when)
    group.commit("from outside")
    group.inspect("one member")
    group.delete("with a member")
    group.delete_offset("subscribed")
    group.ask(api, "second", **joining | {"MemberId": "b"})
    group.ask(api, "second leaves", MemberId="b", MemberEpoch=-1)
    group.ask(api, "after that", MemberId="a", MemberEpoch=epoch)
    group.ask(api, "first leaves", MemberId="a", MemberEpoch=-1)
    group.inspect("empty")
    group.delete("empty")


SCENARIOS = [
    finding_coordinators,
    committing_offsets,
    a_classic_group,
    a_static_member,
    a_consumer_group,
]
