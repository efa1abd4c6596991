"""confluent-kafka, on the current librdkafka."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import confluent_kafka
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .client import TIMEOUT, Administrator, Consumed, Headers, Record, decode, encode

PROTOCOL_SETTINGS = {
    "eager": {},
    "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}


class Confluent(Administrator):
    delivers_aborted = False

    def __init__(self, bootstrap: str, security: Mapping[str, Any] | None = None) -> None:
        super().__init__(bootstrap)
        self.connection = {"bootstrap.servers": bootstrap, **(security or {})}

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient({**self.connection})

    def close(self) -> None:
        # The library has no call for this; it disconnects when the object is dropped.
        self.__dict__.pop("admin", None)

    def version(self) -> str:
        return f"{confluent_kafka.version()}, librdkafka {confluent_kafka.libversion()[0]}"

    def consumer(self) -> closing[Consumer]:
        # The library insists on a group id, even for assigned partitions.
        return closing(Consumer({**self.connection, "group.id": "compat"}))

    def create_topic(self, topic: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(topic, partitions)])[topic].result(TIMEOUT)

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        producer = Producer({**self.connection, "compression.type": codec})
        reports: list[KafkaError | None] = []
        for record in records:
            producer.produce(
                topic,
                key=encode(record.key),
                value=encode(record.value),
                headers=list(headers),
                on_delivery=lambda error, _: reports.append(error),
            )
        if producer.flush(TIMEOUT) > 0:
            raise TimeoutError(f"{len(reports)} of {len(records)} records were acknowledged")
        if error := next(filter(None, reports), None):
            raise KafkaException(error)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        with self.consumer() as consumer:
            consumer.assign([TopicPartition(topic, partition, offset)])
            return [convert(message) for message in consumer.consume(count, TIMEOUT)]

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        with self.consumer() as consumer:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), TIMEOUT)

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        with self.consumer() as consumer:
            query = TopicPartition(topic, partition, timestamp)
            offset = consumer.offsets_for_times([query], TIMEOUT)[0].offset
        return None if offset < 0 else offset

    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        settings = {
            **self.connection,
            "group.id": group,
            "auto.offset.reset": "earliest",
        }
        deadline = time.monotonic() + TIMEOUT
        values: list[str] = []
        # Closing commits.
        with closing(Consumer({**settings, **PROTOCOL_SETTINGS[protocol]})) as consumer:
            consumer.subscribe([topic])
            while len(values) < count and time.monotonic() < deadline:
                if (message := consumer.poll(0.1)) is not None:
                    values.append(convert(message).record.value or "")
        return values

    def partition_counts(self) -> dict[str, int]:
        topics = self.admin.list_topics(timeout=TIMEOUT).topics
        return {name: len(it.partitions) for name, it in topics.items()}

    def add_partitions(self, topic: str, total: int) -> None:
        only(self.admin.create_partitions([NewPartitions(topic, total)]))

    def set_setting(self, topic: str, key: str, value: str) -> None:
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        only(self.admin.incremental_alter_configs([resource]))

    def settings(self, topic: str) -> dict[str, str]:
        entries = only(self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
        return {key: it.value for key, it in entries.items()}

    def delete_records(self, topic: str, partition: int, offset: int) -> None:
        only(self.admin.delete_records([TopicPartition(topic, partition, offset)]))

    def delete_topic(self, topic: str) -> None:
        only(self.admin.delete_topics([topic]))

    def groups(self) -> list[str]:
        return [it.group_id for it in self.admin.list_consumer_groups().result(TIMEOUT).valid]

    def group_state(self, group: str) -> str:
        return str(only(self.admin.describe_consumer_groups([group])).state.name)

    def shares(self, group: str) -> list[int]:
        """The number of partitions that each member has."""
        members = only(self.admin.describe_consumer_groups([group])).members
        return [len(it.assignment.topic_partitions) for it in members]

    def committed(self, group: str, topic: str, partition: int) -> int:
        query = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition)])
        return int(only(self.admin.list_consumer_group_offsets([query])).topic_partitions[0].offset)

    def delete_group(self, group: str) -> None:
        only(self.admin.delete_consumer_groups([group]))


def only(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result(TIMEOUT)


def convert(message: Any) -> Consumed:
    if message.error():
        raise KafkaException(message.error())
    record = Record(decode(message.key()), decode(message.value()))
    headers = [(name, value.decode()) for name, value in message.headers() or []]
    return Consumed(message.offset(), message.timestamp()[1], record, headers)
