"""aiokafka, which implements the protocol itself, on asyncio."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import aiokafka
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from .client import TIMEOUT, Administrator, Consumed, Headers, Record, encode
from .kafka_python import convert

Action = Callable[[Any], Awaitable[Any]]

# It logs routine events, such as a topic that is not there yet, as errors.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class AioKafka(Administrator):
    protocols = ("eager",)
    lacks = ("delete a group",)

    def using(self, kind: Any, action: Action, *topics: str, **settings: object) -> Any:
        async def run() -> Any:
            client = kind(*topics, bootstrap_servers=self.bootstrap, **settings)
            try:
                await client.start()
                return await asyncio.wait_for(action(client), TIMEOUT)
            finally:
                await (client.close() if kind is AIOKafkaAdminClient else client.stop())

        return asyncio.run(run())

    def admin(self, action: Action) -> Any:
        return self.using(AIOKafkaAdminClient, action)

    def version(self) -> str:
        return str(aiokafka.__version__)

    def create_topic(self, topic: str, partitions: int) -> None:
        self.admin(lambda it: it.create_topics([NewTopic(topic, partitions, 1)]))

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        encoded = [(name, value.encode()) for name, value in headers]

        async def send(producer: Any) -> None:
            sent = [
                await producer.send(topic, encode(it.value), encode(it.key), headers=encoded)
                for it in records
            ]
            await asyncio.gather(*sent)

        self.using(AIOKafkaProducer, send, compression_type=None if codec == "none" else codec)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        async def read(consumer: Any) -> list[Consumed]:
            consumer.assign([TopicPartition(topic, partition)])
            consumer.seek(TopicPartition(topic, partition), offset)
            return [convert(await consumer.getone()) for _ in range(count)]

        return list(self.using(AIOKafkaConsumer, read))

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        source = TopicPartition(topic, partition)
        start = self.using(AIOKafkaConsumer, lambda it: it.beginning_offsets([source]))
        end = self.using(AIOKafkaConsumer, lambda it: it.end_offsets([source]))
        return start[source], end[source]

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        source = TopicPartition(topic, partition)
        found = self.using(AIOKafkaConsumer, lambda it: it.offsets_for_times({source: timestamp}))
        return None if found[source] is None else int(found[source].offset)

    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        async def read(consumer: Any) -> list[str]:
            values = [(await consumer.getone()).value.decode() for _ in range(count)]
            await consumer.commit()
            return values

        return list(
            self.using(AIOKafkaConsumer, read, topic, group_id=group, auto_offset_reset="earliest")
        )

    def partition_counts(self) -> dict[str, int]:
        topics = self.admin(lambda it: it.describe_topics())
        return {it["topic"]: len(it["partitions"]) for it in topics}

    def add_partitions(self, topic: str, total: int) -> None:
        self.admin(lambda it: it.create_partitions({topic: NewPartitions(total)}))

    def set_setting(self, topic: str, key: str, value: str) -> None:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {key: value})
        self.admin(lambda it: it.alter_configs([resource]))

    def settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        (response,) = self.admin(lambda it: it.describe_configs([resource]))
        return {key: value for key, value, *_ in response.resources[0][-1]}

    def delete_records(self, topic: str, partition: int, offset: int) -> None:
        before = {TopicPartition(topic, partition): RecordsToDelete(offset)}
        self.admin(lambda it: it.delete_records(before))

    def delete_topic(self, topic: str) -> None:
        self.admin(lambda it: it.delete_topics([topic]))

    def groups(self) -> list[str]:
        return [group for group, *_ in self.admin(lambda it: it.list_consumer_groups())]

    def group_state(self, group: str) -> str:
        (response,) = self.admin(lambda it: it.describe_consumer_groups([group]))
        return str(response.to_object()["groups"][0]["state"])

    def committed(self, group: str, topic: str, partition: int) -> int:
        offsets = self.admin(lambda it: it.list_consumer_group_offsets(group))
        return int(offsets[TopicPartition(topic, partition)].offset)

    def delete_group(self, group: str) -> None:
        raise NotImplementedError("aiokafka cannot delete a group")
