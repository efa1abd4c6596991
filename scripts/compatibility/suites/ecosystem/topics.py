"""What a broker holds, as read by librdkafka, which shares no code with the Java clients."""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from compatibility.clients.client import TIMEOUT
from compatibility.clients.confluent import only

# Brokers are killed on purpose, so say nothing of it and come back soon.
QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 500}
LATEST = OffsetSpec.latest()  # type: ignore[no-untyped-call]


class Topics:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap
        self.admin = AdminClient({"bootstrap.servers": bootstrap, **QUIET})

    def create(self, topic: str, partitions: int, settings: Mapping[str, str] = {}) -> None:
        only(self.admin.create_topics([NewTopic(topic, partitions, config=dict(settings))]))

    def configure_group(self, group: str, settings: Mapping[str, str]) -> None:
        change = AlterConfigOpType.SET
        entries = [ConfigEntry(*it, incremental_operation=change) for it in settings.items()]
        resource = ConfigResource(ResourceType.GROUP, group, incremental_configs=entries)
        only(self.admin.incremental_alter_configs([resource]))

    def partitions(self, topic: str) -> list[TopicPartition]:
        # Asking for one topic by name could create it.
        found = self.admin.list_topics(timeout=TIMEOUT).topics.get(topic)
        if not found:
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, topic))
        return [TopicPartition(topic, it) for it in sorted(found.partitions)]

    def ends(self, topic: str, *, stable: bool = False) -> list[int]:
        """Each partition's high watermark, or its last stable offset."""
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        query = {it: LATEST for it in self.partitions(topic)}
        found = self.admin.list_offsets(query, isolation_level=level, request_timeout=5)
        return [found[it].result().offset for it in query]

    def is_settled(self, topic: str) -> bool:
        """Whether no transaction is open."""
        return self.ends(topic, stable=True) == self.ends(topic)

    def committed(self, group: str, topic: str) -> list[int]:
        """Each partition's committed offset, or 0."""
        # The admin client's call for this can crash the process while a coordinator is unavailable.
        with self.consumer(group, "read_uncommitted") as consumer:
            return [max(0, it.offset) for it in consumer.committed(self.partitions(topic), 5)]

    def consumer(self, group: str, isolation: str) -> closing[Consumer]:
        """One that neither joins nor commits."""
        settings = {"bootstrap.servers": self.bootstrap, "group.id": group, **QUIET}
        settings |= {"isolation.level": isolation, "enable.partition.eof": True}
        settings |= {"enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        return closing(Consumer(settings))

    def read(self, topic: str, isolation: str = "read_committed") -> Iterator[Any]:
        """Every message up to the present end, in order within each partition."""
        unfinished = {it.partition for it in self.partitions(topic)}
        with self.consumer("observer", isolation) as consumer:
            consumer.assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in unfinished])
            deadline = time.monotonic() + TIMEOUT
            while unfinished:
                if messages := consumer.consume(10_000, 0.1):
                    deadline = time.monotonic() + TIMEOUT
                elif time.monotonic() > deadline:
                    raise TimeoutError(f"{topic}: no end to the partitions {unfinished}")
                for message in messages:
                    if not (error := message.error()):
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        raise KafkaException(error)


def expect_each_once(what: str, got: Sequence[Hashable], expected: Sequence[Hashable]) -> None:
    """The same items in the same order. A failure names the first few that differ."""
    if list(got) != list(expected):
        lost, extra = Counter(expected) - Counter(got), Counter(got) - Counter(expected)
        misplaced = [
            (it, wanted) for it, wanted in zip(got, expected, strict=False) if it != wanted
        ]
        raise AssertionError(
            f"{what}: {lost.total()} missing, such as {list(lost)[:3]}; "
            f"{extra.total()} repeated or foreign, such as {list(extra)[:3]}; "
            f"the first out of place, with what belongs there: {misplaced[:1]}"
        )
