"""Scenarios about the quorum, leaders and replicas, as far as one node allows."""

from typing import Any

from .codec import Message
from .session import Session
from .topics import TIMEOUT_MS, create

METADATA = "__cluster_metadata"
# How far each broker's metadata has come. Only whether it has begun is compared.
PROGRESS = {
    *("LeaderEpoch", "HighWatermark", "LogEndOffset"),
    *("LastFetchTimestamp", "LastCaughtUpTimestamp"),
}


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


def moving_between_directories(s: Session) -> None:
    create(s, s.name)
    own = s.send("DescribeLogDirs", {"Topics": []})["Results"][0]["LogDir"]
    for case, path, name, index in [
        ("to where it is", own, s.name, 0),
        ("unknown directory", "/none", s.name, 0),
        ("unknown partition", own, s.name, 9),
        ("unknown topic", own, "unknown", 0),
    ]:
        topics = [{"Name": name, "Partitions": [index]}]
        s.ask("AlterReplicaLogDirs", case, Dirs=[{"Path": path, "Topics": topics}])


def the_quorum(s: Session) -> None:
    for case, name, index in [("another topic", "t", 0), ("another partition", METADATA, 1)]:
        wanted = [{"TopicName": name, "Partitions": [{"PartitionIndex": index}]}]
        s.ask("DescribeQuorum", case, Topics=wanted)
    request = {"Topics": [{"TopicName": METADATA, "Partitions": [{}]}]}
    answer = s.send("DescribeQuorum", request, s.version("DescribeQuorum"))
    (log,) = answer["Topics"][0]["Partitions"]
    for it in log, *log["CurrentVoters"]:
        it |= {key: it[key] > 0 for key in PROGRESS & it.keys()}
    s.note("DescribeQuorum", "plain", answer)


def updating_features(s: Session) -> None:
    for feature, level in [("group.version", 1), ("group.version", 9), ("unknown", 1)]:
        updates = [{"Feature": feature, "MaxVersionLevel": level}]
        s.ask("UpdateFeatures", f"{feature} to {level}", FeatureUpdates=updates)


SCENARIOS = [
    electing_leaders,
    reassigning_partitions,
    moving_between_directories,
    the_quorum,
    updating_features,
]
