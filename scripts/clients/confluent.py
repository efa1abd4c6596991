"""confluent-kafka, on the current librdkafka."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .client import PATIENCE, Client, Consumed, Headers, Record, decode, encode


class Confluent(Client):
    def version(self) -> str:
        return f"{confluent_kafka.version()}, librdkafka {confluent_kafka.libversion()[0]}"

    def consumer(self) -> closing[Consumer]:
        # The library insists on a group id, even for assigned partitions.
        return closing(Consumer({"bootstrap.servers": self.bootstrap, "group.id": "compat"}))

    def create_topic(self, topic: str, partitions: int) -> None:
        admin = AdminClient({"bootstrap.servers": self.bootstrap})
        admin.create_topics([NewTopic(topic, partitions)])[topic].result(PATIENCE)

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        producer = Producer({"bootstrap.servers": self.bootstrap, "compression.type": codec})
        reports: list[KafkaError | None] = []
        for record in records:
            producer.produce(
                topic,
                key=encode(record.key),
                value=encode(record.value),
                headers=list(headers),
                on_delivery=lambda error, _: reports.append(error),
            )
        if producer.flush(PATIENCE) > 0:
            raise TimeoutError(f"{len(reports)} of {len(records)} records were acknowledged")
        if error := next(filter(None, reports), None):
            raise KafkaException(error)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        with self.consumer() as consumer:
            consumer.assign([TopicPartition(topic, partition, offset)])
            return [convert(message) for message in consumer.consume(count, PATIENCE)]

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        with self.consumer() as consumer:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), PATIENCE)

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        with self.consumer() as consumer:
            query = TopicPartition(topic, partition, timestamp)
            offset = consumer.offsets_for_times([query], PATIENCE)[0].offset
        return None if offset < 0 else offset


def convert(message: Any) -> Consumed:
    if message.error():
        raise KafkaException(message.error())
    record = Record(decode(message.key()), decode(message.value()))
    headers = [(name, value.decode()) for name, value in message.headers() or []]
    return Consumed(message.offset(), message.timestamp()[1], record, headers)
