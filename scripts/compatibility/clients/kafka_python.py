"""kafka-python, which implements the protocol itself."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import kafka
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from .client import TIMEOUT, Administrator, Consumed, Headers, Record, decode, encode


class KafkaPython(Administrator):
    protocols = ("eager", "cooperative")

    def admin(self) -> closing[Any]:
        return closing(KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def version(self) -> str:
        return str(kafka.__version__)

    def consumer(self, **settings: object) -> closing[Any]:
        return closing(KafkaConsumer(bootstrap_servers=self.bootstrap, **settings))

    def create_topic(self, topic: str, partitions: int) -> None:
        with self.admin() as admin:
            admin.create_topics({topic: {"num_partitions": partitions}})

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        compression = None if codec == "none" else codec
        producer = KafkaProducer(bootstrap_servers=self.bootstrap, compression_type=compression)
        encoded = [(name, value.encode()) for name, value in headers]
        try:
            for sent in [
                producer.send(topic, key=encode(it.key), value=encode(it.value), headers=encoded)
                for it in records
            ]:
                sent.get(TIMEOUT)
        finally:
            producer.close(TIMEOUT)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        source = TopicPartition(topic, partition)
        deadline = time.monotonic() + TIMEOUT
        consumed: list[Consumed] = []
        with self.consumer() as consumer:
            consumer.assign([source])
            consumer.seek(source, offset)
            while len(consumed) < count and time.monotonic() < deadline:
                consumed += map(convert, consumer.poll(timeout_ms=1000).get(source, []))
        return consumed[:count]

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        it = TopicPartition(topic, partition)
        with self.consumer() as consumer:
            return consumer.beginning_offsets([it])[it], consumer.end_offsets([it])[it]

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        source = TopicPartition(topic, partition)
        with self.consumer() as consumer:
            found = consumer.offsets_for_times({source: timestamp})[source]
        return None if found is None else int(found.offset)

    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        settings: dict[str, object] = {"group_id": group, "auto_offset_reset": "earliest"}
        if protocol == "cooperative":
            settings["partition_assignment_strategy"] = [CooperativeStickyAssignor]
        deadline = time.monotonic() + TIMEOUT
        values: list[str] = []
        with self.consumer(**settings) as consumer:
            consumer.subscribe([topic])
            while len(values) < count and time.monotonic() < deadline:
                for messages in consumer.poll(timeout_ms=1000).values():
                    values += [it.value.decode() for it in messages]
            consumer.commit()
        return values

    def partition_counts(self) -> dict[str, int]:
        with self.admin() as admin:
            return {it["name"]: len(it["partitions"]) for it in admin.describe_topics()}

    def add_partitions(self, topic: str, total: int) -> None:
        with self.admin() as admin:
            admin.create_partitions({topic: total})

    def set_setting(self, topic: str, key: str, value: str) -> None:
        with self.admin() as admin:
            outcome = admin.alter_configs([ConfigResource("topic", topic, {key: value})])
        if outcome["topic"][topic] != "OK":
            raise RuntimeError(outcome)

    def settings(self, topic: str) -> dict[str, str]:
        with self.admin() as admin:
            found = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {key: it["value"] for key, it in found["topic"][topic].items()}

    def delete_records(self, topic: str, partition: int, offset: int) -> None:
        with self.admin() as admin:
            admin.delete_records({TopicPartition(topic, partition): offset})

    def delete_topic(self, topic: str) -> None:
        with self.admin() as admin:
            admin.delete_topics([topic])

    def groups(self) -> list[str]:
        with self.admin() as admin:
            return [it["group_id"] for it in admin.list_groups()]

    def group_state(self, group: str) -> str:
        with self.admin() as admin:
            return str(admin.describe_groups([group])[group]["group_state"])

    def committed(self, group: str, topic: str, partition: int) -> int:
        with self.admin() as admin:
            offsets = admin.list_group_offsets(group)[group]
        return int(offsets[TopicPartition(topic, partition)].offset)

    def delete_group(self, group: str) -> None:
        with self.admin() as admin:
            admin.delete_groups([group])


def convert(message: Any) -> Consumed:
    record = Record(decode(message.key), decode(message.value))
    headers = [(name, value.decode()) for name, value in message.headers]
    return Consumed(message.offset, message.timestamp, record, headers)
