"""What a client must be able to do as a member of a group."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import Producer

from compatibility.clients.client import TIMEOUT, Client
from compatibility.clients.confluent import Confluent
from compatibility.support.report import eventually, expect

COUNT = 10


def fill(bootstrap: str, topic: str, label: str) -> list[list[str]]:
    """Appends to partitions 0 and 1, and returns the values of each."""
    values = [[f"{label}-{partition}-{index}" for index in range(COUNT)] for partition in (0, 1)]
    producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 100})
    producer.list_topics(topic, TIMEOUT)
    for partition, some in enumerate(values):
        for value in some:
            producer.produce(topic, value.encode(), partition=partition)
    expect("records not acknowledged", producer.flush(TIMEOUT), 0)
    return values


def share_and_resume(first: Client, second: Client, topic: str, protocol: str) -> None:
    """Two members take a partition each. A later one goes on from what they committed."""
    group = topic
    with closing(Confluent(first.bootstrap)) as observer, ThreadPoolExecutor() as threads:
        observer.create_topic(topic, 2)
        reading = [threads.submit(first.consume_in_group, topic, group, protocol, COUNT)]
        eventually("partitions of each member", lambda: observer.shares(group), [2])
        reading.append(threads.submit(second.consume_in_group, topic, group, protocol, COUNT))
        eventually("partitions of each member", lambda: observer.shares(group), [1, 1])

        early = fill(first.bootstrap, topic, "early")
        expect("values of each member", sorted(it.result() for it in reading), early)
        expect("committed", [observer.committed(group, topic, it) for it in (0, 1)], [COUNT] * 2)

        late = fill(first.bootstrap, topic, "late")
        resumed = first.consume_in_group(topic, group, protocol, 2 * COUNT)
        expect("values after resuming", sorted(resumed), late[0] + late[1])
