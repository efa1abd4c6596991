"""A group's offsets, committed in transactions."""

from ..session import Session
from .producer import Producer, Stage


def offsets_in_transactions(s: Session) -> None:
    stage = Stage(s)
    a, b = (Producer(stage, it).start() for it in "ab")
    a.send_offset(1).describe("with offsets")
    stage.committed("pending in a new group")
    a.commit()
    stage.committed("committed")
    a.send_offset(2).send_offset(2, 1)
    stage.committed("pending")
    a.abort()
    stage.committed("aborted")
    a.send_offset(3).send_offset(4).commit()
    stage.committed("twice in one transaction")

    a.send_offset(6)
    b.send_offset(7).commit()
    stage.committed("one of two has committed")
    a.commit()
    stage.committed("the earlier offset committed last")
    a.send_offset(8)
    stage.group.commit("beside a transaction", {"CommittedOffset": 9})
    stage.committed("a plain commit beside a transaction")
    a.commit()
    stage.committed("the transaction ended after the plain commit")


def deleting_pending_offsets(s: Session) -> None:
    stage = Stage(s)
    producer = Producer(stage).start()
    producer.send_offset(1).send_offset(1, 1)
    stage.group.delete_offset("pending")
    stage.committed("one is deleted")
    producer.commit()
    stage.committed("committed after deleting one")
    producer.send_offset(2)
    stage.group.delete("with pending offsets")
    producer.commit()
    stage.committed("committed after deleting the group")


def wrong_offsets_in_transactions(s: Session) -> None:
    stage = Stage(s)
    producer = Producer(stage).start().send_offset(1)
    producer.commit_offset("metadata", 2, {"CommittedMetadata": "värde", "CommittedLeaderEpoch": 0})
    producer.commit_offset("null metadata", 3, {"PartitionIndex": 1, "CommittedMetadata": None})
    producer.commit_offset("long metadata", 4, {"CommittedMetadata": "x" * 4097})
    producer.commit_offset("unknown partition", 5, {"PartitionIndex": 2})
    producer.commit_offset("unknown topic", Topics=[{"Name": "unknown", "Partitions": [{}]}])
    producer.commit_offset("no topics", Topics=[])
    producer.commit()
    stage.committed("afterwards")
    for case, group in ("unknown group", f"{s.name}-x"), ("empty group id", ""):
        producer.add_group(case, GroupId=group)
        producer.commit_offset(f"{case}, a generation", GroupId=group, GenerationId=3, MemberId="x")
        producer.commit_offset(case, GroupId=group)
        producer.abort()


def offsets_of_members(stage: Stage, member: str, generation: int) -> None:
    producer = Producer(stage).start().send_offset(1)
    cases = {
        "a member": (member, generation, None),
        "static": (member, generation, "a"),
        "earlier generation": (member, generation - 1, None),
        "later generation": (member, generation + 1, None),
        "no generation": (member, -1, None),
        "no member": ("", generation, None),
        "unknown member": ("x", generation, None),
        "fenced instance": ("x", generation, "a"),
        "unknown instance": (member, generation, "b"),
    }
    for offset, (case, (who, when, instance)) in enumerate(cases.items(), 2):
        producer.commit_offset(
            case, offset, MemberId=who, GenerationId=when, GroupInstanceId=instance
        )
    producer.commit()
    stage.committed("afterwards")


def transactions_of_a_classic_group(s: Session) -> None:
    s.greatest_age = 1
    stage = Stage(s)
    joined = stage.group.join("static", GroupInstanceId="a")
    me = {"MemberId": joined["MemberId"], "GenerationId": joined["GenerationId"]}
    early = Producer(stage, "early").start().send_offset(1)
    early.commit_offset("before the assignment", **me)
    early.abort()
    stage.group.ask("SyncGroup", "static", **me, ProtocolType="consumer", ProtocolName="range")
    offsets_of_members(stage, joined["MemberId"], joined["GenerationId"])


def transactions_of_a_consumer_group(s: Session) -> None:
    s.greatest_age = 1
    stage = Stage(s)
    joined = stage.group.ask(
        "ConsumerGroupHeartbeat",
        "joining",
        MemberId="a",
        RebalanceTimeoutMs=30_000,
        SubscribedTopicNames=[s.name],
        TopicPartitions=[],
    )
    offsets_of_members(stage, "a", joined["MemberEpoch"])


SCENARIOS = [
    offsets_in_transactions,
    deleting_pending_offsets,
    wrong_offsets_in_transactions,
    transactions_of_a_classic_group,
    transactions_of_a_consumer_group,
]
