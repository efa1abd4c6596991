"""kafka-python, which implements the protocol itself."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import kafka
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from .client import PATIENCE, Client, Consumed, Headers, Record, decode, encode


class KafkaPython(Client):
    def version(self) -> str:
        return str(kafka.__version__)

    def consumer(self) -> closing[Any]:
        return closing(KafkaConsumer(bootstrap_servers=self.bootstrap))

    def create_topic(self, topic: str, partitions: int) -> None:
        with closing(KafkaAdminClient(bootstrap_servers=self.bootstrap)) as admin:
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
                sent.get(PATIENCE)
        finally:
            producer.close(PATIENCE)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        source = TopicPartition(topic, partition)
        deadline = time.monotonic() + PATIENCE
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


def convert(message: Any) -> Consumed:
    record = Record(decode(message.key), decode(message.value))
    headers = [(name, value.decode()) for name, value in message.headers]
    return Consumed(message.offset, message.timestamp, record, headers)
