"""Scenarios about Streams groups."""

from typing import Any

from .codec import Message
from .groups import Group
from .session import Session
from .topics import create

BEAT = "StreamsGroupHeartbeat"
NO_TASKS: Message = {"ActiveTasks": [], "StandbyTasks": [], "WarmupTasks": []}


def joining(member: str, subtopologies: list[Message], epoch: int = 0) -> Message:
    return {
        "MemberId": member,
        "ProcessId": f"process-{member}",
        "RebalanceTimeoutMs": 30_000,
        "Topology": {"Epoch": epoch, "Subtopologies": subtopologies},
        **NO_TASKS,
    }


def reading(*topics: str, **more: Any) -> list[Message]:
    return [{"SubtopologyId": "0", "SourceTopics": list(topics), **more}]


def inspect(group: Group, case: str) -> None:
    group.inspect(case)
    group.s.ask("StreamsGroupDescribe", case, GroupIds=[group.s.name])


def a_streams_group(s: Session) -> None:
    group, topology = Group(s), reading(s.name)
    first = joining("a", topology)
    both = [{"SubtopologyId": "0", "Partitions": [0, 1]}]
    wrong: dict[str, Message] = {
        "empty group id": {"GroupId": ""},
        "no member id": {"MemberId": ""},
        "no rebalance time-out": {"RebalanceTimeoutMs": -1},
        "no topology": {"Topology": None},
        "owning tasks": {"ActiveTasks": both},
        "no list of tasks": {"StandbyTasks": None},
        "unknown group": {"MemberEpoch": 3, "Topology": None},
        "bad epoch": {"MemberEpoch": -3},
        "an internal topic": joining("a", reading("__consumer_offsets")),
        "a bad topic name": joining("a", reading("a b")),
        "a sized changelog": joining(
            "a", reading(s.name, StateChangelogTopics=[{"Name": "c", "Partitions": 3}])
        ),
    }
    for case, change in wrong.items():
        group.ask(BEAT, case, **first | change)
    inspect(group, "unknown")

    epoch = group.ask(BEAT, "first", **first)["MemberEpoch"]
    me = {"MemberId": "a", "MemberEpoch": epoch}
    group.ask(BEAT, "acknowledging", **me, **NO_TASKS | {"ActiveTasks": both})
    group.ask(BEAT, "steady", **me)
    group.ask(BEAT, "some lists of tasks", **me, ActiveTasks=both)
    group.ask(BEAT, "unknown task", **me, **NO_TASKS | {"ActiveTasks": [{"SubtopologyId": "9"}]})
    group.ask(BEAT, "unknown member", MemberId="x", MemberEpoch=epoch)
    group.ask(BEAT, "future epoch", MemberId="a", MemberEpoch=epoch + 5)
    group.ask(BEAT, "another topology", **joining("b", reading("other")))
    group.ask(BEAT, "a newer topology", **joining("b", reading("other"), 1))
    group.join("to a streams group")
    consumer = {"RebalanceTimeoutMs": 1, "SubscribedTopicNames": [], "TopicPartitions": []}
    group.ask("ConsumerGroupHeartbeat", "to a streams group", MemberId="c", **consumer)
    for case, who, when in [("a member", "a", epoch), ("early", "a", 9), ("stranger", "x", epoch)]:
        group.commit(case, MemberId=who, GenerationIdOrMemberEpoch=when)
        group.offsets(case, [0], MemberId=who, MemberEpoch=when)
    group.commit("from outside")
    inspect(group, "one member")
    group.delete("with a member")
    group.delete_offset("subscribed")

    group.ask(BEAT, "second", **joining("b", topology))
    group.ask(BEAT, "second leaves", MemberId="b", MemberEpoch=-1, ShutdownApplication=True)
    group.ask(BEAT, "after that", **me)
    group.ask(BEAT, "first leaves", MemberId="a", MemberEpoch=-1)
    inspect(group, "empty")
    group.delete("empty")


def streams_topics(s: Session) -> None:
    group = Group(s)
    create(s, f"{s.name}-3", 3)
    paired = [{"SourceTopics": [0, 1]}]
    for case, topology in {
        "a missing source": reading(s.name, "unknown"),
        "not copartitioned": reading(s.name, f"{s.name}-3", CopartitionGroups=paired),
        "a wrong changelog": reading(s.name, StateChangelogTopics=[{"Name": f"{s.name}-3"}]),
    }.items():
        group.ask(BEAT, case, GroupId=f"{s.name}-{case}", **joining("a", topology))
        s.ask("StreamsGroupDescribe", case, GroupIds=[f"{s.name}-{case}"])

    shuffled, changelog = f"{s.name}-shuffled", f"{s.name}-changelog"
    compact = [{"Key": "cleanup.policy", "Value": "compact"}]
    counting = {
        "SubtopologyId": "1",
        "RepartitionSourceTopics": [{"Name": shuffled}],
        "StateChangelogTopics": [{"Name": changelog, "TopicConfigs": compact}],
    }
    topology = [*reading(f"{s.name}-3", RepartitionSinkTopics=[shuffled]), counting]
    endpoint = {"UserEndpoint": {"Host": "app", "Port": 8080}}
    epoch = group.ask(BEAT, "no internal topics", **joining("a", topology), **endpoint)[
        "MemberEpoch"
    ]
    wanted = {"Topics": [{"Name": shuffled}, {"Name": changelog}], "AllowAutoTopicCreation": False}
    s.await_answer("Metadata", wanted, lambda it: all(t["Partitions"] for t in it["Topics"]))
    create(s, f"{s.name}-later")
    s.ask("Metadata", "internal topics", **wanted)
    group.ask(BEAT, "with internal topics", MemberId="a", MemberEpoch=epoch)
    inspect(group, "with internal topics")


SCENARIOS = [a_streams_group, streams_topics]
