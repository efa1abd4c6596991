"""Scenarios about the cluster and its topics."""

from typing import Any

from .codec import Message
from .session import Session

UNKNOWN_ID = bytes(range(1, 17))
TIMEOUT_MS = 10_000


def new_topic(name: str, partitions: int = 1, replicas: int = 1, **more: Any) -> Message:
    return {"Name": name, "NumPartitions": partitions, "ReplicationFactor": replicas, **more}


def configs(settings: dict[str, str | None]) -> list[Message]:
    return [{"Name": key, "Value": value} for key, value in settings.items()]


def await_partition(s: Session, topic: str, index: int) -> None:
    wanted = {"Name": topic, "Partitions": [{"PartitionIndex": index, "Timestamp": -1}]}
    request = {"ReplicaId": -1, "Topics": [wanted]}
    s.await_answer(
        "ListOffsets", request, lambda it: it["Topics"][0]["Partitions"][0]["ErrorCode"] == 0
    )


def create(s: Session, name: str, partitions: int = 1, **more: Any) -> bytes:
    """Returns the topic's id."""
    created = s.send("CreateTopics", {"Topics": [new_topic(name, partitions, **more)]})
    for index in range(partitions):
        await_partition(s, name, index)
    return bytes(created["Topics"][0]["TopicId"])


def the_cluster(s: Session) -> None:
    s.ask("ApiVersions", "plain", ClientSoftwareName="compat", ClientSoftwareVersion="1")
    s.ask("ApiVersions", "bad name", ClientSoftwareName="a b", ClientSoftwareVersion="1")
    named = {"ClientSoftwareName": "compat", "ClientSoftwareVersion": "1"}
    own = s.send("DescribeCluster", {})["ClusterId"]
    for case, cluster, node in [
        ("the right node", own, 1),
        ("another node", own, 2),
        ("another cluster", "other", 1),
        ("only a node", None, 1),
    ]:
        if s.version("ApiVersions") >= 5:
            answer = s.send("ApiVersions", {**named, "ClusterId": cluster, "NodeId": node})
            s.note("ApiVersions", case, {"ErrorCode": answer["ErrorCode"]})
    s.ask("DescribeCluster", "plain")
    s.ask("DescribeCluster", "operations", IncludeClusterAuthorizedOperations=True)
    s.ask("DescribeCluster", "controllers", EndpointType=2)
    s.ask("DescribeCluster", "bad endpoint type", EndpointType=9)


def creating_topics(s: Session) -> None:
    name = s.name
    cases = {
        "plain": [new_topic(name, 2)],
        "existing": [new_topic(name)],
        "defaults": [new_topic(f"{name}.d", -1, -1)],
        "colliding": [new_topic(f"{name}_d")],
        "twice": [new_topic(f"{name}-t")] * 2,
        "bad names": [new_topic(it) for it in ("", ".", "..", "a b", "é", "x" * 250)],
        "no partitions": [new_topic(f"{name}-x", 0)],
        "no replicas": [new_topic(f"{name}-x", 1, 0)],
        "too many replicas": [new_topic(f"{name}-x", 1, 3)],
        "settings": [new_topic(f"{name}-s", Configs=configs({"retention.ms": "1000"}))],
        "bad value": [new_topic(f"{name}-x", Configs=configs({"retention.ms": "soon"}))],
        "null value": [new_topic(f"{name}-x", Configs=configs({"retention.ms": None}))],
        "unknown setting": [new_topic(f"{name}-x", Configs=configs({"colour": "red"}))],
    }
    for case, index, brokers in [
        ("good", 0, [1]),
        ("gap", 1, [1]),
        ("stranger", 0, [7]),
        ("repeat", 0, [1, 1]),
    ]:
        placed = [{"PartitionIndex": index, "BrokerIds": brokers}]
        cases[f"assignment, {case}"] = [new_topic(f"{name}-{case}", -1, -1, Assignments=placed)]
    for case, topics in cases.items():
        s.ask("CreateTopics", case, Topics=topics)
    s.ask("CreateTopics", "dry run", Topics=[new_topic(f"{name}-v")], validateOnly=True)
    s.ask("CreateTopics", "after a dry run", Topics=[new_topic(f"{name}-v")])


def describing_topics(s: Session) -> None:
    topic_id = create(s, s.name, 3)
    own: Message = {"Name": s.name}
    unknown: Message = {"Name": f"{s.name}-x"}
    s.ask("Metadata", "plain", Topics=[own])
    s.ask("Metadata", "operations", Topics=[own], IncludeTopicAuthorizedOperations=True)
    s.ask("Metadata", "bad name", Topics=[{"Name": "a b"}])
    if s.version("Metadata") >= 4:
        s.ask("Metadata", "no topics", Topics=[])
        s.ask("Metadata", "unknown", Topics=[unknown], AllowAutoTopicCreation=False)
    if s.version("Metadata") >= 12:
        s.ask("Metadata", "by id", Topics=[{"Name": None, "TopicId": topic_id}])
        s.ask("Metadata", "unknown id", Topics=[{"Name": None, "TopicId": UNKNOWN_ID}])
    s.ask("Metadata", "creating", Topics=[{"Name": f"{s.name}-new"}])

    api = "DescribeTopicPartitions"
    s.ask(api, "plain", Topics=[own, unknown, {"Name": "a b"}])
    s.ask(api, "first page", Topics=[own], ResponsePartitionLimit=2)
    s.ask(api, "last page", Topics=[own], Cursor={"TopicName": s.name, "PartitionIndex": 2})
    s.ask(api, "foreign cursor", Topics=[own], Cursor={"TopicName": "other"})
    s.ask(api, "negative cursor", Topics=[own], Cursor={"TopicName": s.name, "PartitionIndex": -1})
    for case, topics in [("all", None), ("some", [own | {"PartitionIndexes": [0, 9]}, unknown])]:
        s.ask("ListPartitionReassignments", case, Topics=topics)
    s.ask("DescribeLogDirs", "plain", Topics=[{"Topic": s.name, "Partitions": [0, 9]}])
    s.ask("DescribeLogDirs", "unknown", Topics=[{"Topic": "unknown", "Partitions": [0]}])


def adding_partitions(s: Session) -> None:
    create(s, s.name, 2)

    def grow(
        case: str,
        total: int,
        brokers: list[int] | None = None,
        name: str = s.name,
        times: int = 1,
        **more: Any,
    ) -> None:
        placed = [{"BrokerIds": [it]} for it in brokers] if brokers else None
        topics = [{"Name": name, "Count": total, "Assignments": placed}] * times
        s.ask("CreatePartitions", case, Topics=topics, TimeoutMs=TIMEOUT_MS, **more)

    grow("fewer", 1)
    grow("as many", 2)
    grow("negative", -1)
    grow("unknown", 3, name="unknown")
    grow("twice", 3, times=2)
    grow("too few assignments", 4, [1])
    grow("unknown broker", 3, [7])
    grow("dry run", 9, ValidateOnly=True)
    grow("plain", 3)
    grow("assigned", 4, [1])


def deleting_topics(s: Session) -> None:
    def delete(case: str, *names: str) -> None:
        topics = [{"Name": it} for it in names]
        s.ask("DeleteTopics", case, Topics=topics, TopicNames=names, TimeoutMs=TIMEOUT_MS)

    create(s, s.name)
    delete("twice", s.name, s.name)
    delete("plain", s.name, "unknown", "a b")
    delete("again", s.name)
    if s.version("DeleteTopics") >= 6:
        topic_id = create(s, f"{s.name}-id")
        cases: dict[str, Message] = {
            "name and id": {"Name": f"{s.name}-id", "TopicId": topic_id},
            "neither": {},
            "unknown id": {"TopicId": UNKNOWN_ID},
            "by id": {"TopicId": topic_id},
        }
        for case, topic in cases.items():
            s.ask("DeleteTopics", case, Topics=[topic], TimeoutMs=TIMEOUT_MS)


SCENARIOS = [the_cluster, creating_topics, describing_topics, adding_partitions, deleting_topics]
