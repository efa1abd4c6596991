"""The procedure of docs/guides/migrating.md: from Kafka to corelog and back, under live traffic.

A producer and a consumer move with the topic. The consumer must read each record once and in order,
though the two brokers give it different offsets.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from compatibility.clients.confluent import Confluent, only
from compatibility.support import broker as brokers
from compatibility.support.report import Report, expect

from .jvm import TIMEOUT, watch
from .mirror import Mirror
from .topics import QUIET, Topics, expect_each_once
from .traffic import Traffic, repeating

TOPIC, PARTITIONS = "orders", 3
SETTINGS = {"retention.ms": "86400000", "max.message.bytes": "2000000"}
# One group reads all along. The other stopped in the middle of the history.
LIVE, IDLE = "billing", "audit"
HISTORY, DELETED, IDLE_AT = 30_000, 500, 6_000
PER_SECOND = 500
EPOCH = int(time.time() * 1000) - 3_600_000


def order(number: int) -> dict[str, Any]:
    place = {"topic": TOPIC, "partition": number % PARTITIONS, "timestamp": EPOCH + number}
    return {**place, "key": b"%d" % number, "value": b"x" * 50, "headers": [("trace", b"\xff\0")]}


def contents(message: Any) -> tuple[object, ...]:
    headers = tuple(message.headers() or ())
    return message.partition(), message.timestamp()[1], message.key(), message.value(), headers


def expect_orders(what: str, messages: list[Any], count: int) -> None:
    sent = sorted(map(order, range(DELETED * PARTITIONS, count)), key=lambda it: it["partition"])
    expected = [
        (it["partition"], it["timestamp"], it["key"], it["value"], tuple(it["headers"]))
        for it in sent
    ]
    got = sorted(map(contents, messages), key=lambda it: str(it[0]))
    expect_each_once(what, got, expected)


def consumer(bootstrap: str, group: str) -> closing[Consumer]:
    settings = {"bootstrap.servers": bootstrap, "group.id": group, **QUIET}
    settings |= {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 500}
    return closing(Consumer(settings))


class Application:
    """The producer and the consumer, each of which runs until it is moved."""

    def __init__(self) -> None:
        self.traffic = Traffic(lambda number: [order(number)])
        self.read: list[Any] = []
        self.producing, self.consuming = ExitStack(), ExitStack()

    def produce_to(self, cluster: Topics) -> None:
        self.producing.enter_context(self.traffic.flowing(cluster.bootstrap, PER_SECOND))

    def consume_from(self, cluster: Topics) -> None:
        member = self.consuming.enter_context(consumer(cluster.bootstrap, LIVE))
        member.subscribe([TOPIC])

        def poll() -> None:
            for message in member.consume(10_000, 0.05):
                if error := message.error():
                    raise KafkaException(error)
                self.read.append(message)

        self.consuming.enter_context(repeating(poll))

    def await_reads(self, count: int) -> None:
        """Until the consumer has read this many records beyond those that are sent now."""
        enough = self.traffic.sent + count - DELETED * PARTITIONS
        watch([], "the consumer keeps up", lambda: len(self.read) >= enough, True)

    def move(self, mirror: Mirror, source: Topics, target: Topics) -> tuple[list[int], float]:
        """Gives the target's offsets at the switch, and the seconds that the producer paused."""
        self.await_reads(1000)
        watch([mirror], "copying has begun", lambda: len(mirror.copied(TOPIC)), PARTITIONS)
        paused = time.monotonic()
        self.producing.close()
        ends = source.ends(TOPIC)
        watch([mirror], "copied offsets", lambda: mirror.copied(TOPIC), ends)
        switch = target.ends(TOPIC)
        self.produce_to(target)
        pause = time.monotonic() - paused

        watch([mirror], "the group's offsets", lambda: source.committed(LIVE, TOPIC), ends)
        self.consuming.close()
        watch([mirror], "translated offsets", lambda: target.committed(LIVE, TOPIC), switch)
        self.consume_from(target)
        self.await_reads(1000)
        expect(
            "partitions with equal offsets", set(enumerate(ends)) & set(enumerate(switch)), set()
        )
        return switch, pause

    def close(self) -> None:
        with self.consuming:
            self.producing.close()


def write_history(kafka: Topics, traffic: Traffic) -> None:
    """Deleted records and an aborted transaction take offsets that the copy will not have."""
    kafka.create(TOPIC, PARTITIONS, SETTINGS)
    traffic.send(kafka.bootstrap, HISTORY)
    for partition in range(PARTITIONS):
        only(kafka.admin.delete_records([TopicPartition(TOPIC, partition, DELETED)]))
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": "t", **QUIET})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    for partition in range(PARTITIONS):
        producer.produce(TOPIC, b"aborted", partition=partition)
    producer.flush(TIMEOUT)
    producer.abort_transaction(TIMEOUT)
    with consumer(kafka.bootstrap, IDLE) as idle:
        offsets = [TopicPartition(TOPIC, it, IDLE_AT) for it in range(PARTITIONS)]
        # Kafka refuses the first commits, while its coordinator loads.
        watch([], "committed", lambda: idle.commit(offsets=offsets, asynchronous=False), offsets)


@contextmanager
def step(report: Report, name: str) -> Iterator[None]:
    """A check without which the later ones mean nothing."""
    failed = report.failed
    with report.check(name):
        yield
    expect("failed steps", report.failed - failed, 0)


def run(broker: brokers.Corelog, report: Report) -> None:
    with ExitStack() as stack:
        clusters = {"kafka": stack.enter_context(brokers.kafka()), "corelog": broker.address}
        kafka, corelog = map(Topics, clusters.values())
        there = stack.enter_context(closing(Mirror(broker.folder, clusters, "kafka", "corelog")))
        back = stack.enter_context(closing(Mirror(broker.folder, clusters, "corelog", "kafka")))
        application = stack.enter_context(closing(Application()))
        copy = stack.enter_context(closing(Confluent(broker.address)))
        write_history(kafka, application.traffic)
        application.produce_to(kafka)
        application.consume_from(kafka)

        with step(report, "MirrorMaker creates the topic in corelog, with its name and settings"):
            there.copy([TOPIC])
            watch([there], "partitions", lambda: len(corelog.partitions(TOPIC)), PARTITIONS)
            settings = copy.settings(TOPIC)
            expect("settings", {key: settings[key] for key in SETTINGS}, SETTINGS)

        with report.check("a later change of a setting follows"):
            Confluent(kafka.bootstrap).set_setting(TOPIC, "retention.ms", "172800000")
            watch([there], "retention", lambda: copy.settings(TOPIC)["retention.ms"], "172800000")

        with step(report, "the cutover"):
            switch, pause = application.move(there, kafka, corelog)
            report.note("", f"the producer paused for {pause:.1f}s")

        with report.check("an idle group resumes at or before its next record"):
            watch([there], "it has offsets", lambda: all(corelog.committed(IDLE, TOPIC)), True)
            repeats = [IDLE_AT - DELETED - it for it in corelog.committed(IDLE, TOPIC)]
            expect("skipped records", [-it for it in repeats if it < 0], [])
            report.note("", f"it would read {sum(repeats):,} records again")

        with step(report, "the way back"):
            there.remove()
            back.copy([TOPIC], {TOPIC: switch})
            switch, pause = application.move(back, corelog, kafka)
            report.note("", f"the producer paused for {pause:.1f}s")
            back.remove()

        application.producing.close()
        sent = application.traffic.sent
        with report.check(f"the consumer read each of {sent - DELETED * PARTITIONS:,} once"):
            application.await_reads(0)
            expect_orders("read", application.read, sent)
        with report.check("Kafka holds each record once, and corelog each up to the way back"):
            held = list(kafka.read(TOPIC))
            expect_orders("in Kafka", held, sent)
            before = sum(it.offset() < switch[it.partition()] for it in held)
            copies = list(corelog.read(TOPIC, "read_uncommitted"))
            expect_orders("in corelog", copies, before + DELETED * PARTITIONS)
