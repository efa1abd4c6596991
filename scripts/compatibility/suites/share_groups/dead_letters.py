"""What a dead-letter topic receives."""

from collections.abc import Mapping

from compatibility.clients.client import Headers
from compatibility.support.report import eventually, expect

from .queue import Check, Queue, work

REJECTED = "Offset rejected by client."
EXHAUSTED = "Offset delivery count exceeded the threshold."
COPYING = {"errors.deadletterqueue.copy.record.enable": "true"}
OWN_HEADERS = [("trace", "7")]

# Its key, value and headers.
Letter = tuple[bytes | None, bytes | None, list[tuple[str, str]]]


def dead_letters(queue: Queue, settings: Mapping[str, str], headers: Headers) -> list[Letter]:
    """Of one record that is rejected, and one that runs out of attempts."""
    topic = f"dlq.{queue.name}"
    queue.topics.create(topic, 1, {"errors.deadletterqueue.group.enable": "true"})
    named = {"errors.deadletterqueue.topic.name": topic, "share.delivery.count.limit": "2"}
    queue.create({**named, **settings})
    queue.send("good", "bad", "failing", headers=headers)
    handled = work(queue.join(), 4, {"bad": "REJECT", "failing": "RELEASE"})
    expect("deliveries", handled, [("bad", 1), ("failing", 1), ("failing", 2), ("good", 1)])
    eventually("dead letters", lambda: queue.topics.ends(topic), [2])
    letters = [
        (it.key(), it.value(), [(name, value.decode()) for name, value in it.headers()])
        for it in queue.topics.read(topic)
    ]
    return sorted(letters, key=lambda it: dict(it[2])["__dlq.errors.offset"])


def origin(queue: Queue, offset: int, count: int, message: str) -> list[tuple[str, str]]:
    fields = {"topic": queue.name, "partition": 0, "offset": offset, "group": queue.name}
    fields |= {"delivery.count": count, "message": message}
    return [(f"__dlq.errors.{name}", str(it)) for name, it in fields.items()]


def dead_letters_name_their_records(queue: Queue) -> None:
    rejected, exhausted = dead_letters(queue, {}, OWN_HEADERS)
    expect("rejected", rejected, (None, None, origin(queue, 1, 1, REJECTED)))
    expect("out of attempts", exhausted, (None, None, origin(queue, 2, 2, EXHAUSTED)))


def dead_letters_copy_their_records(queue: Queue) -> None:
    rejected, exhausted = dead_letters(queue, COPYING, [])
    expect("rejected", rejected, (b"b", b"bad", origin(queue, 1, 1, REJECTED)))
    expect("out of attempts", exhausted, (b"f", b"failing", origin(queue, 2, 2, EXHAUSTED)))


CHECKS: list[Check] = [dead_letters_name_their_records, dead_letters_copy_their_records]
