"""What a client's API for administration must be able to do. Each check gets an unused name."""

from collections.abc import Callable

from compatibility.clients.client import Administrator
from compatibility.support.report import eventually, expect

from .client_checks import numbered


def grow_and_delete_a_topic(client: Administrator, topic: str) -> None:
    client.create_topic(topic, 1)
    client.produce(topic, numbered(5))

    client.add_partitions(topic, 3)
    eventually("partitions", lambda: client.partition_counts().get(topic), 3)
    client.delete_topic(topic)
    eventually("whether it is listed", lambda: topic in client.partition_counts(), False)

    client.create_topic(topic, 1)
    expect("offsets of its successor", client.offset_range(topic, 0), (0, 0))


def change_a_setting(client: Administrator, topic: str) -> None:
    client.create_topic(topic, 1)
    expect("the default", client.settings(topic)["retention.ms"], "604800000")

    client.set_setting(topic, "retention.ms", "3600000")

    eventually("the new value", lambda: client.settings(topic)["retention.ms"], "3600000")
    expect("another setting", client.settings(topic)["cleanup.policy"], "delete")


def delete_records(client: Administrator, topic: str) -> None:
    records = numbered(10)
    client.produce(topic, records)

    client.delete_records(topic, 0, 4)

    expect("offset range", client.offset_range(topic, 0), (4, 10))
    expect("the rest", [it.record for it in client.consume(topic, 0, 4, 6)], records[4:])


def leave_a_group_behind(client: Administrator, name: str) -> None:
    client.produce(name, numbered(5))
    client.consume_in_group(name, name, "eager", 5)


def inspect_a_group(client: Administrator, name: str) -> None:
    leave_a_group_behind(client, name)

    expect("whether it is listed", name in client.groups(), True)
    expect("state", client.group_state(name).lower(), "empty")
    expect("committed offset", client.committed(name, name, 0), 5)


def delete_a_group(client: Administrator, name: str) -> None:
    leave_a_group_behind(client, name)

    client.delete_group(name)

    expect("whether it is listed", name in client.groups(), False)


CHECKS: dict[str, Callable[[Administrator, str], None]] = {
    "grow and delete a topic": grow_and_delete_a_topic,
    "change a setting": change_a_setting,
    "delete records": delete_records,
    "inspect a group": inspect_a_group,
    "delete a group": delete_a_group,
}
