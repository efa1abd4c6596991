"""The records of the suite. Each topic has one partition."""

import hashlib
import time
from collections.abc import Sequence

from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from compatibility.clients.client import TIMEOUT, Consumed, Record
from compatibility.clients.confluent import only
from compatibility.support.report import expect

from .site import Site

EVENTS = "events"
# The first are older than the tier, and the last stay on the drive.
PAST, OFFLOADED, END = 3_000, 6_000, 6_100
EPOCH = int(time.time() * 1000) - 3_600_000
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]

PAYMENTS = "payments"
# Whether each transaction commits. It has two records, so it takes three offsets.
OUTCOMES = [False, True, False, False, True, True]
COMMITTED = [3 * at + it for at, commits in enumerate(OUTCOMES) if commits for it in (0, 1)]


def event(offset: int) -> Consumed:
    value = hashlib.shake_128(str(offset).encode()).hexdigest(300)
    return Consumed(offset, EPOCH + 10 * offset, Record(f"key {offset}", value), [])


def expect_events(got: Sequence[Consumed], offsets: range) -> None:
    expect("offsets", [it.offset for it in got], list(offsets))
    expect("changed records", [it for it in got if it != event(it.offset)], [])


def create(site: Site, topic: str) -> None:
    """Its records leave the drive as soon as they are uploaded."""
    only(
        site.confluent.admin.create_topics([NewTopic(topic, 1, config={"local.retention.ms": "0"})])
    )


def send(site: Site, topic: str, offsets: range, codec: str = "none") -> None:
    settings = {"enable.idempotence": True, "batch.num.messages": 70, "compression.type": codec}
    producer = Producer({**site.confluent.connection, **settings})
    errors: list[object] = []
    for it in map(event, offsets):
        producer.produce(
            topic,
            it.record.value,
            it.record.key,
            timestamp=it.timestamp,
            on_delivery=lambda error, _: errors.append(error),
        )
    expect("records without an answer", producer.flush(TIMEOUT), 0)
    expect("refusals", list(filter(None, errors)), [])


def offload(site: Site, topic: str, offsets: range) -> None:
    create(site, topic)
    send(site, topic, offsets)
    site.await_offload(topic)


def write_past(site: Site) -> None:
    create(site, EVENTS)
    send(site, EVENTS, range(PAST))


def write_present(site: Site) -> None:
    """It makes several objects. Each transaction is uploaded before it is decided."""
    create(site, PAYMENTS)
    producer = Producer({**site.confluent.connection, "transactional.id": PAYMENTS})
    producer.init_transactions(TIMEOUT)
    each = (OFFLOADED - PAST) // len(OUTCOMES)
    for at, commits in enumerate(OUTCOMES):
        first = PAST + at * each
        send(site, EVENTS, range(first, first + each), CODECS[at % len(CODECS)])
        producer.begin_transaction()
        for key in "ab":
            producer.produce(PAYMENTS, "committed" if commits else "aborted", key)
        producer.flush(TIMEOUT)
        site.await_manifest()
        (producer.commit_transaction if commits else producer.abort_transaction)(TIMEOUT)
    site.await_offload(EVENTS)
    site.await_offload(PAYMENTS)
    site.confluent.set_setting(EVENTS, "local.retention.ms", "-1")
    send(site, EVENTS, range(OFFLOADED, END))
    site.await_manifest()
