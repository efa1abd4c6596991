"""librdkafka's clients of one topic, each on a thread, and the records that they exchange."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_INVALID, Consumer, KafkaException, TopicPartition

from faults.checkers.history import Entry, Value
from harness.nodes import TIMEOUT, ClusterError

PARTITIONS = 6
PADDING = b"." * 200
# A producer whose records never expire, so each must be acknowledged in the end.
RETRY_FOREVER = {"enable.idempotence": True, "acks": "all", "message.timeout.ms": 0}


def encoded(value: Value) -> bytes:
    return b"%d %d %s" % (*value, PADDING)


def entry(message: Any) -> Entry:
    producer, number, _ = message.value().split()
    offset = message.offset()
    value = Value(int(producer), int(number))
    return Entry(message.partition(), -1 if offset is None else offset, value)


class ClientThreads:
    def __init__(self, bootstrap: str, topic: str) -> None:
        self.bootstrap, self.topic = bootstrap, topic
        self.errors: list[str] = []
        self.stop_writing, self.stop_reading = threading.Event(), threading.Event()
        self.writers: list[threading.Thread] = []
        self.readers: list[threading.Thread] = []

    def every_partition(self, offset: int = OFFSET_INVALID) -> list[TopicPartition]:
        return [TopicPartition(self.topic, it, offset) for it in range(PARTITIONS)]

    def spawn(self, work: Callable[..., None], *arguments: object) -> threading.Thread:
        def run() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self.errors.append(f"the client {work.__name__}{arguments} failed: {error!r}")

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def settings(self, name: str) -> dict[str, Any]:
        """The clients come back sooner than by default, so that there is load between faults."""
        return {
            "bootstrap.servers": self.bootstrap,
            "client.id": name,
            "logger": logging.getLogger(name),
            "reconnect.backoff.max.ms": 500,
            "retry.backoff.max.ms": 300,
            "topic.metadata.refresh.interval.ms": 1000,
            "metadata.max.age.ms": 900_000,
        }

    def consumer(
        self, name: str, group: str = "unused", *, stable: bool = True
    ) -> closing[Consumer]:
        settings = self.settings(name) | {
            "group.id": group,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            "isolation.level": "read_committed" if stable else "read_uncommitted",
        }
        if group == "consumer":
            settings["group.protocol"] = group
        else:
            settings |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}
        return closing(Consumer(settings))

    def poll(self, consumer: Consumer, on_error: Callable[[], None] = lambda: None) -> Entry | None:
        message = consumer.poll(0.1)
        if message is not None and (error := message.error()):
            if error.fatal():
                raise KafkaException(error)
            logging.warning("a consumer was told: %s", error)
            on_error()
            return None
        return None if message is None else entry(message)

    def check_clients(self) -> None:
        if self.errors:
            raise ClusterError(self.errors[0])

    def finish_writing(self) -> None:
        self.stop_writing.set()
        deadline = time.monotonic() + TIMEOUT
        for thread in self.writers:
            thread.join(max(0, deadline - time.monotonic()))
            frame = sys._current_frames().get(thread.ident or 0)
            if frame and thread.is_alive():
                stack = "".join(traceback.format_stack(frame)[-3:])
                raise ClusterError(
                    f"after {TIMEOUT} s, a writer of {self.topic} is still at\n{stack}"
                )

    def close(self) -> None:
        self.stop_writing.set()
        self.stop_reading.set()
        deadline = time.monotonic() + 10
        for thread in self.readers:
            thread.join(max(0, deadline - time.monotonic()))
