"""Joining, leaving, describing and deleting a share group, and its settings."""

from ..codec import Message
from ..session import Session
from ..settings import GROUP, alter, describe
from ..topics import configs, create
from .member import Queue, new_queue, starting

BEAT = "ShareGroupHeartbeat"


def inspect(queue: Queue, case: str) -> None:
    queue.group.inspect(case)
    queue.s.ask("ShareGroupDescribe", case, GroupIds=[queue.name], IncludeAuthorizedOperations=True)


def a_share_group(s: Session) -> None:
    with new_queue(s, from_start=False) as queue:
        group, a, b = queue.group, queue.member("a"), queue.member("b")
        subscription: Message = {"SubscribedTopicNames": [s.name]}
        wrong: dict[str, Message] = {
            "empty group id": {"GroupId": ""},
            "no member id": {"MemberId": ""},
            "no subscription": {"SubscribedTopicNames": None},
            "an empty subscription": {"SubscribedTopicNames": []},
            "an empty rack": {"RackId": ""},
            "unknown group": {"MemberEpoch": 3},
            "leaving an unknown group": {"MemberEpoch": -1},
            "bad epoch": {"MemberEpoch": -2},
        }
        for case, change in wrong.items():
            a.heartbeat(case, **subscription | change)
        inspect(queue, "unknown")
        s.ask("ShareGroupDescribe", "empty group id", GroupIds=[""])

        a.join()
        a.heartbeat("steady")
        a.heartbeat("in full", RackId="east", **subscription)
        a.heartbeat("unknown member", MemberId="x")
        a.heartbeat("an unknown member leaves", MemberId="x", MemberEpoch=-1)
        a.heartbeat("future epoch", MemberEpoch=a.epoch + 5)
        inspect(queue, "one member")
        group.delete("with a member")

        group.join("to a share group")
        consumer = {"RebalanceTimeoutMs": 1, "SubscribedTopicNames": [], "TopicPartitions": []}
        group.ask("ConsumerGroupHeartbeat", "to a share group", MemberId="c", **consumer)
        s.ask("StreamsGroupDescribe", "a share group", GroupIds=[s.name])
        group.commit("to a share group")
        group.offsets("of a share group", [0])
        group.delete_offset("of a share group")

        a.heartbeat("joining again", MemberEpoch=0, **subscription)
        b.heartbeat("an unknown topic", SubscribedTopicNames=["unknown"])
        a.heartbeat("after another has joined")
        inspect(queue, "two members")
        b.heartbeat("second leaves", MemberEpoch=-1)
        a.heartbeat("unsubscribing", SubscribedTopicNames=[])
        a.heartbeat("first leaves", MemberEpoch=-1)
        inspect(queue, "empty")
        group.delete("empty")
        inspect(queue, "deleted")
        queue.offsets("deleted")


def the_first_heartbeat_of_a_share_group(s: Session) -> None:
    with new_queue(s, from_start=False) as queue:
        queue.member("a").heartbeat("of a new group", SubscribedTopicNames=[s.name])


def share_requests_to_another_kind_of_group(s: Session) -> None:
    with new_queue(s, from_start=False) as queue:
        queue.group.commit("plain")
        queue.member("a").heartbeat("a classic group", SubscribedTopicNames=[s.name])
        s.ask("ShareGroupDescribe", "a classic group", GroupIds=[s.name])
        queue.offsets("a classic group")
        named = [{"TopicName": s.name}]
        queue.group.ask("DeleteShareGroupOffsets", "a classic group", Topics=named)
        topics = [starting(s.name, {0: 0})]
        queue.group.ask("AlterShareGroupOffsets", "a classic group", Topics=topics)


def settings_of_share_groups(s: Session) -> None:
    s.greatest_age = 0
    good: dict[str, str | None] = {
        "share.auto.offset.reset": "by_duration:PT1H",
        "share.isolation.level": "read_committed",
        "share.delivery.count.limit": "3",
        "share.partition.max.record.locks": "500",
        "share.record.lock.duration.ms": "20000",
        "share.renew.acknowledge.enable": "false",
        "share.session.timeout.ms": "50000",
        "share.heartbeat.interval.ms": "6000",
        "errors.deadletterqueue.topic.name": "dlq.jobs",
        "errors.deadletterqueue.copy.record.enable": "true",
    }
    bad = [
        *(("share.auto.offset.reset", it) for it in ("none", "by_duration", "by_duration:-PT1H")),
        ("share.isolation.level", "serializable"),
        ("share.delivery.count.limit", "0"),
        ("share.partition.max.record.locks", "0"),
        ("share.record.lock.duration.ms", "0"),
        ("share.renew.acknowledge.enable", "maybe"),
        ("errors.deadletterqueue.topic.name", "__consumer_offsets"),
    ]
    beyond_kafka = [
        ("share.delivery.count.limit", "25"),
        ("share.partition.max.record.locks", "10000"),
        ("share.record.lock.duration.ms", "600000"),
    ]
    api, group = "IncrementalAlterConfigs", (GROUP, s.name)
    for key, value in bad:
        alter(s, api, f"{key}={value}", configs({key: value}), group)
    for key, value in beyond_kafka:
        alter(s, api, f"a wide {key}", configs({key: value}), group, ValidateOnly=True)
    alter(s, api, "all", configs(good), group)
    create(s, s.name)
    describe(s, "changed", *group, list(good))


SCENARIOS = [
    a_share_group,
    the_first_heartbeat_of_a_share_group,
    share_requests_to_another_kind_of_group,
    settings_of_share_groups,
]
