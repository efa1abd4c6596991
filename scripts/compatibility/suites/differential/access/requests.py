"""A request for every API. Its topic, group and transactional id share one name."""

from ..codec import Message
from ..groups import SUBSCRIPTION
from ..records import Topic, batch
from ..shares.member import ACCEPT, WAIT_MS, acknowledging
from ..streams import joining, reading
from ..topics import TIMEOUT_MS, UNKNOWN_ID, configs, new_topic
from ..users import EVERY_ACL, WRITE_RATE, quota
from .acls import acl

# By the API's name, then a comma and a variant if it has several.
Requests = dict[str, Message]

WAIT = {"TimeoutMs": TIMEOUT_MS}


def about_records(topic: Topic) -> Requests:
    name, absent = topic.name, Topic(topic.s, f"{topic.name}-absent", UNKNOWN_ID)
    requests: Requests = {}
    for variant, it in ("", topic), (", absent", absent):
        wanted = {"Topic": it.name, "TopicId": it.id, "Partitions": [{"PartitionMaxBytes": 999}]}
        latest = {"Name": it.name, "Partitions": [{"Timestamp": -1}]}
        epochs = {"Topic": it.name, "Partitions": [{}]}
        each: Requests = {
            "Produce": it.writing(batch()),
            "Fetch": {"Topics": [wanted]},
            "ListOffsets": {"ReplicaId": -1, "Topics": [latest]},
            "OffsetForLeaderEpoch": {"ReplicaId": -1, "Topics": [epochs]},
            "DeleteRecords": {"Topics": [{"Name": it.name, "Partitions": [{}]}], **WAIT},
            "DescribeProducers": {"Topics": [{"Name": it.name, "PartitionIndexes": [0]}]},
        }
        requests |= {api + variant: request for api, request in each.items()}
    return requests | {"Produce, with an id": topic.writing(b"") | {"TransactionalId": name}}


def about_groups(topic: Topic) -> Requests:
    name = topic.name
    member = {"GroupId": name, "MemberId": "unknown"}
    offsets = [{"Name": name, "TopicId": topic.id, "Partitions": [{"CommittedOffset": 5}]}]
    some: Message = {"Name": name, "PartitionIndexes": [0]}
    reader = joining("a", reading(name)) | {"GroupId": f"{name}-streams"}
    protocols = [{"Name": "range", "Metadata": SUBSCRIPTION}]
    times = {"SessionTimeoutMs": 30_000, "RebalanceTimeoutMs": 30_000}
    operations = {"IncludeAuthorizedOperations": True}
    return {
        "FindCoordinator": {"Key": name, "CoordinatorKeys": [name]},
        "JoinGroup": member | times | {"ProtocolType": "consumer", "Protocols": protocols},
        "SyncGroup": member | {"ProtocolType": "consumer", "ProtocolName": "range"},
        "Heartbeat": {**member},
        "LeaveGroup": member | {"Members": [{"MemberId": "unknown"}]},
        "ConsumerGroupHeartbeat": member | {"MemberEpoch": 5, "SubscribedTopicNames": [name]},
        "ConsumerGroupDescribe": {"GroupIds": [name], **operations},
        "StreamsGroupHeartbeat": member | {"MemberEpoch": 5},
        "StreamsGroupHeartbeat, joining": reader,
        "StreamsGroupDescribe": {"GroupIds": [name, reader["GroupId"]], **operations},
        "DescribeGroups": {"Groups": [name], **operations},
        "ListGroups": {},
        "OffsetCommit": {"GroupId": name, "Topics": offsets},
        "OffsetFetch": {
            "GroupId": name,
            "Topics": [some],
            "Groups": [{"GroupId": name, "Topics": [some | {"TopicId": topic.id}]}],
        },
        "OffsetFetch, all": {
            "GroupId": name,
            "Topics": None,
            "Groups": [{"GroupId": name, "Topics": None}],
        },
        "OffsetDelete": {"GroupId": name, "Topics": [{"Name": name, "Partitions": [{}]}]},
        "DeleteGroups": {"GroupsNames": [name]},
    }


def about_share_groups(topic: Topic) -> Requests:
    """Both groups start at the first record. Only the busy one has a member."""
    name, group = topic.name, {"GroupId": f"{topic.name}-share"}
    member = group | {"MemberId": "a"}
    fetch = member | {"MaxRecords": 10, "BatchSize": 10}
    wanted = [{"TopicId": topic.id, "Partitions": [{}]}]
    accepted = [
        [{"TopicId": topic.id, "Partitions": [acknowledging([(it, it, ACCEPT)])]}] for it in (0, 1)
    ]
    names = [{"TopicName": it} for it in (name, f"{name}-absent")]
    return {
        "DescribeShareGroupOffsets": {
            "Groups": [group | {"Topics": [it | {"Partitions": [0]} for it in names]}]
        },
        "DescribeShareGroupOffsets, all": {"Groups": [group | {"Topics": None}]},
        "ShareGroupDescribe": {"GroupIds": [f"{name}-busy"], "IncludeAuthorizedOperations": True},
        "ShareGroupHeartbeat": member | {"MemberEpoch": 5},
        "ShareGroupHeartbeat, subscribing": member
        | {"MemberEpoch": 5, "SubscribedTopicNames": [name]},
        "ShareFetch": fetch | {"Topics": wanted, "MaxWaitMs": WAIT_MS, "MinBytes": 1},
        "ShareFetch, acknowledging": fetch | {"ShareSessionEpoch": 1, "Topics": accepted[0]},
        "ShareAcknowledge": member | {"ShareSessionEpoch": -1, "Topics": accepted[1]},
        "AlterShareGroupOffsets": group | {"Topics": [it | {"Partitions": [{}]} for it in names]},
        "DeleteShareGroupOffsets": group | {"Topics": names},
    }


def about_transactions(topic: Topic, producer: Message) -> Requests:
    """The producer's epoch is a wrong one, so that a request that is allowed changes nothing."""
    name = topic.name
    who = {"TransactionalId": name, **producer}
    added = who | {"Topics": [{"Name": name, "Partitions": [0]}]}
    offsets = [{"Name": name, "TopicId": topic.id, "Partitions": [{"CommittedOffset": 5}]}]
    marker = producer | {"Topics": [{"Name": f"{name}-absent", "PartitionIndexes": [0]}]}
    return {
        "FindCoordinator, transaction": {"Key": name, "CoordinatorKeys": [name], "KeyType": 1},
        "AddPartitionsToTxn": {f"V3AndBelow{key}": it for key, it in added.items()},
        "AddOffsetsToTxn": who | {"GroupId": name},
        "TxnOffsetCommit": who | {"GroupId": name, "Topics": offsets},
        "EndTxn": who,
        "WriteTxnMarkers": {"Markers": [marker]},
        "DescribeTransactions": {"TransactionalIds": [name]},
        "ListTransactions": {},
        "InitProducerId": {"TransactionalId": name, "TransactionTimeoutMs": 60_000},
        "InitProducerId, idempotent": {"TransactionalId": None},
    }


def about_the_cluster(name: str) -> Requests:
    moves = [{"Name": name, "Partitions": [{"Replicas": [1]}]}]
    requests: Requests = {
        "DescribeCluster": {"IncludeClusterAuthorizedOperations": True},
        "DescribeLogDirs": {"Topics": []},
        "AlterReplicaLogDirs": {
            "Dirs": [{"Path": "/none", "Topics": [{"Name": name, "Partitions": [0]}]}]
        },
        "DescribeQuorum": {"Topics": [{"TopicName": name, "Partitions": [{}]}]},
        "UpdateFeatures": {"FeatureUpdates": [{"Feature": "unknown", "MaxVersionLevel": 1}]},
        "ElectLeaders": {"TopicPartitions": [{"Topic": name, "Partitions": [0]}]},
        "AlterPartitionReassignments": {"Topics": moves},
        "ListPartitionReassignments": {"Topics": None},
        "ListConfigResources": {"ResourceTypes": [4]},
        "DescribeAcls": EVERY_ACL | {"PrincipalFilter": "User:unknown"},
        "CreateAcls": {"Creations": [acl("topic", "", "Read")]},
        "DeleteAcls": {"Filters": [EVERY_ACL | {"PrincipalFilter": "User:unknown"}]},
        "DescribeClientQuotas": {},
        "AlterClientQuotas": {"Entries": [quota({"user": name}, (WRITE_RATE, None))]},
        "DescribeUserScramCredentials": {"Users": [{"Name": name}]},
        "AlterUserScramCredentials": {"Deletions": [{"Name": name, "Mechanism": 1}]},
    }
    for variant, kind, whose, key in [
        ("topic", 2, name, "retention.ms"),
        ("absent", 2, f"{name}-absent", "retention.ms"),
        ("group", 32, name, "consumer.session.timeout.ms"),
        ("brokers", 4, "", "log.retention.ms"),
    ]:
        resource = {"ResourceType": kind, "ResourceName": whose}
        # Kafka does not let the brokers lose their default for the second.
        second = {} if variant == "group" else {"min.insync.replicas": "1"}
        values = configs({key: "49999", **second})
        change = {
            "Resources": [resource | {"Configs": values}],
            "ValidateOnly": True,
        }
        requests |= {
            f"DescribeConfigs, {variant}": {"Resources": [resource | {"ConfigurationKeys": [key]}]},
            f"AlterConfigs, {variant}": change,
            f"IncrementalAlterConfigs, {variant}": change,
        }
    return requests


def about_topics(topic: Topic) -> Requests:
    """The last ones delete the topic."""
    name, absent = topic.name, f"{topic.name}-absent"
    both = [{"Name": name}, {"Name": absent}]
    operations = {
        "IncludeClusterAuthorizedOperations": True,
        "IncludeTopicAuthorizedOperations": True,
    }
    by_id: Message = {"Name": None, "TopicId": topic.id}
    grown = [{"Name": it, "Count": 2, "Assignments": None} for it in (name, absent)]
    return {
        "Metadata": {"Topics": both, "AllowAutoTopicCreation": False, **operations},
        "Metadata, by id": {"Topics": [by_id]},
        "Metadata, all": {"Topics": None},
        "Metadata, of a new topic": {"Topics": [{"Name": f"{name}-auto"}]},
        "DescribeTopicPartitions": {"Topics": both},
        "DescribeTopicPartitions, all": {"Topics": []},
        "CreateTopics": {"Topics": [new_topic(name), new_topic(f"{name}-new")]},
        "CreatePartitions": {"Topics": grown, "ValidateOnly": True, **WAIT},
        "DeleteTopics, absent": {"Topics": both[1:], "TopicNames": [absent], **WAIT},
        "DeleteTopics, by id": {"Topics": [by_id], **WAIT},
        "DeleteTopics": {"Topics": both[:1], "TopicNames": [name], **WAIT},
    }
