"""A group's offsets, committed in transactions."""

from ..session import Session
from .producer import Producer, Setup


def offsets_in_transactions(s: Session) -> None:
    setup = Setup(s)
    a, b = (Producer(setup, it).start() for it in "ab")
    a.send_offset(1).describe("with offsets")
    setup.committed("pending in a new group")
    a.commit()
    setup.committed("committed")
    a.send_offset(2).send_offset(2, 1)
    setup.committed("pending")
    a.abort()
    setup.committed("aborted")
    a.send_offset(3).send_offset(4).commit()
    setup.committed("twice in one transaction")

    a.send_offset(6)
    b.send_offset(7).commit()
    setup.committed("one of two has committed")
    a.commit()
    setup.committed("the earlier offset committed last")
    a.send_offset(8)
    setup.group.commit("beside a transaction", {"CommittedOffset": 9})
    setup.committed("a plain commit beside a transaction")
    a.commit()
    setup.committed("the transaction ended after the plain commit")


def deleting_pending_offsets(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    producer.send_offset(1).send_offset(1, 1)
    setup.group.delete_offset("pending")
    setup.committed("one is deleted")
    producer.commit()
    setup.committed("committed after deleting one")
    producer.send_offset(2)
    setup.group.delete("with pending offsets")
    producer.commit()
    setup.committed("committed after deleting the group")


def wrong_offsets_in_transactions(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start().send_offset(1)
    producer.commit_offset("metadata", 2, {"CommittedMetadata": "värde", "CommittedLeaderEpoch": 0})
    producer.commit_offset("null metadata", 3, {"PartitionIndex": 1, "CommittedMetadata": None})
    producer.commit_offset("long metadata", 4, {"CommittedMetadata": "x" * 4097})
    producer.commit_offset("unknown partition", 5, {"PartitionIndex": 2})
    producer.commit_offset("unknown topic", Topics=[{"Name": "unknown", "Partitions": [{}]}])
    producer.commit_offset("no topics", Topics=[])
    producer.commit()
    setup.committed("afterwards")
    for case, group in ("unknown group", f"{s.name}-x"), ("empty group id", ""):
        producer.add_group(case, GroupId=group)
        producer.commit_offset(
            f"{case}, a generation", GroupId=group, GenerationIdOrMemberEpoch=3, MemberId="x"
        )
        producer.commit_offset(case, GroupId=group)
        producer.abort()


def offsets_of_members(setup: Setup, member: str, generation: int) -> None:
    producer = Producer(setup).start().send_offset(1)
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
            case, offset, MemberId=who, GenerationIdOrMemberEpoch=when, GroupInstanceId=instance
        )
    producer.commit()
    setup.committed("afterwards")


def transactions_of_a_classic_group(s: Session) -> None:
    s.greatest_age = 1
    setup = Setup(s)
    joined = setup.group.join("static", GroupInstanceId="a")
    me = {"MemberId": joined["MemberId"], "GenerationId": joined["GenerationId"]}
    early = Producer(setup, "early").start().send_offset(1)
    member, generation = me.values()
    early.commit_offset(
        "before the assignment", MemberId=member, GenerationIdOrMemberEpoch=generation
    )
    early.abort()
    setup.group.ask("SyncGroup", "static", **me, ProtocolType="consumer", ProtocolName="range")
    offsets_of_members(setup, member, generation)


def transactions_of_a_consumer_group(s: Session) -> None:
    s.greatest_age = 1
    setup = Setup(s)
    joined = setup.group.ask(
        "ConsumerGroupHeartbeat",
        "joining",
        MemberId="a",
        RebalanceTimeoutMs=30_000,
        SubscribedTopicNames=[s.name],
        TopicPartitions=[],
    )
    offsets_of_members(setup, "a", joined["MemberEpoch"])


SCENARIOS = [
    offsets_in_transactions,
    deleting_pending_offsets,
    wrong_offsets_in_transactions,
    transactions_of_a_classic_group,
    transactions_of_a_consumer_group,
]
