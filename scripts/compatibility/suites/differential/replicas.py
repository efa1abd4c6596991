"""Scenarios about electing leaders and moving replicas, as far as one node allows."""

from typing import Any

from .codec import Message
from .session import Session
from .topics import TIMEOUT_MS, create


def electing_leaders(s: Session) -> None:
    create(s, s.name, 2)
    cases: dict[str, list[Message] | None] = {
        "led already": [{"Topic": s.name, "Partitions": [0, 1]}],
        "unknown partition": [{"Topic": s.name, "Partitions": [-1, 0, 9]}],
        "unknown topic": [{"Topic": "unknown", "Partitions": [0]}],
        "twice": [{"Topic": s.name, "Partitions": [0, 0]}],
        "no partitions": [{"Topic": s.name, "Partitions": []}],
        "no topics": [],
    }
    for kind, number in ("preferred", 0), ("unclean", 1):
        for case, topics in cases.items():
            s.ask("ElectLeaders", f"{kind}, {case}", ElectionType=number, TopicPartitions=topics)
    s.ask("ElectLeaders", "bad type", ElectionType=9, TopicPartitions=cases["led already"])
    if s.version("ElectLeaders") >= 1:
        everything = s.send("ElectLeaders", {"TopicPartitions": None}, s.version("ElectLeaders"))
        own = [it for it in everything["ReplicaElectionResults"] if it["Topic"] == s.name]
        s.note("ElectLeaders", "all", everything | {"ReplicaElectionResults": own})


def reassigning_partitions(s: Session) -> None:
    create(s, s.name, 2)

    def move(
        case: str, replicas: list[int] | None, index: int = 0, name: str = s.name, **more: Any
    ) -> None:
        topics = [{"Name": name, "Partitions": [{"PartitionIndex": index, "Replicas": replicas}]}]
        s.ask("AlterPartitionReassignments", case, Topics=topics, TimeoutMs=TIMEOUT_MS, **more)

    move("to where it is", [1])
    move("cancelling nothing", None)
    move("no replicas", [])
    move("unknown broker", [7])
    move("negative broker", [-1])
    move("a broker twice", [1, 1])
    move("unknown partition", [1], index=9)
    move("cancelling, unknown partition", None, index=9)
    move("unknown topic", [1], name="unknown")
    move("as many replicas", [1], AllowReplicationFactorChange=False)
    move("more replicas", [1, 7], AllowReplicationFactorChange=False)
    s.ask("AlterPartitionReassignments", "no topics", Topics=[])
    s.ask("ListPartitionReassignments", "afterwards", Topics=None)
    s.ask("Metadata", "afterwards", Topics=[{"Name": s.name}])


SCENARIOS = [electing_leaders, reassigning_partitions]
