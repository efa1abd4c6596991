"""What corelog adds to share groups, with clients that know nothing of it."""

import time

from confluent_kafka import KafkaException

from compatibility.clients.client import Headers
from compatibility.support.report import expect

from .dead_letters import COPYING, OWN_HEADERS, REJECTED, dead_letters, origin
from .queue import Check, Queue, counts, expect_nothing, next_poll, settle, work

DELIVER_AT = "corelog.deliver.at"
DAY_SECONDS = 86_400
# How late a record may come on a busy machine.
SLACK_SECONDS = 2


def due_at(when: float) -> Headers:
    return [(DELIVER_AT, str(int(when * 1000)))]


def expect_due(what: str, earliest: float) -> None:
    """Times travel as whole milliseconds."""
    late = time.time() - earliest
    if not -0.002 <= late <= SLACK_SECONDS:
        raise AssertionError(f"{what} came {late:+.3f} s from its time")


def delayed_delivery(queue: Queue) -> None:
    queue.create()
    member = queue.join()
    queue.send("next year", headers=due_at(time.time() + 365 * DAY_SECONDS))
    queue.send("overdue", headers=due_at(0))
    expect("at first", work(member, 1), [("overdue", 1)])
    due = time.time() + 2 * SLACK_SECONDS
    queue.send("delayed", headers=due_at(due))
    queue.send("plain")
    expect("meanwhile", work(member, 1), [("plain", 1)])
    polled = next_poll(member)
    expect_due("the delayed record", due)
    expect("at its time", counts(polled), [("delayed", 1)])
    settle(member, polled, "ACCEPT")
    expect_nothing(member)
    expect("what an ordinary consumer sees", len(list(queue.topics.read(queue.name))), 4)


def bad_delivery_times_are_refused(queue: Queue) -> None:
    queue.create()
    malformed = [[(DELIVER_AT, it)] for it in ("soon", "", "-1", "1.5", "9" * 30)]
    for headers in [*malformed, due_at(time.time() + 367 * DAY_SECONDS)]:
        try:
            queue.send("refused", headers=headers)
        except (KafkaException, RuntimeError) as error:
            if "INVALID_RECORD" not in str(error) and "InvalidRecordException" not in str(error):
                raise
        else:
            raise AssertionError(f"{headers} was accepted")
    expect("records stored", queue.topics.ends(queue.name), [0])


def backoff(queue: Queue) -> None:
    """Without the cap, the last wait would exceed the slack."""
    limits = {"corelog.share.retry.backoff.ms": "400", "corelog.share.retry.backoff.max.ms": "800"}
    queue.create(limits | {"share.delivery.count.limit": "6"})
    queue.send("failing")
    member = queue.join()
    polled = next_poll(member)
    for attempt, wait in enumerate([0.4, 0.8, 0.8, 0.8], 2):
        released = time.time()
        settle(member, polled, "RELEASE")
        polled = next_poll(member)
        expect_due(f"attempt {attempt}", released + wait)
        expect("the delivery", counts(polled), [("failing", attempt)])


def backoff_holds_nothing_else_up(queue: Queue) -> None:
    minutes = {
        "corelog.share.retry.backoff.ms": "600000",
        "corelog.share.retry.backoff.max.ms": "600000",
    }
    queue.create(minutes | {"share.partition.max.record.locks": "100"})
    failing = [f"f{index:03}" for index in range(250)]
    queue.send(*failing, "good")
    member = queue.join()
    handled = work(member, len(failing) + 1, dict.fromkeys(failing, "RELEASE"))
    expect("deliveries", handled, [(it, 1) for it in [*failing, "good"]])
    expect_nothing(member)


def order_by_key(queue: Queue) -> None:
    """While a1 waits for its second attempt, its key waits too, and the other goes on."""
    wait_ms = str(SLACK_SECONDS * 1000)
    queue.create({"corelog.share.key.order": "true", "corelog.share.retry.backoff.ms": wait_ms})
    queue.send_batch("a1", "a2", "b1", "a3", "b2")
    member = queue.join()
    expect("the first of each key", work(member, 2, {"a1": "RELEASE"}), [("a1", 1), ("b1", 1)])
    for it in [("b2", 1), ("a1", 2), ("a2", 1), ("a3", 1)]:
        expect("the next poll", work(member, 1), [it])


def dead_letters_keep_their_headers(queue: Queue) -> None:
    rejected, _ = dead_letters(queue, COPYING, [*due_at(0), *OWN_HEADERS])
    expect("the letter", rejected, (b"b", b"bad", [*OWN_HEADERS, *origin(queue, 1, 1, REJECTED)]))


CHECKS: list[Check] = [
    delayed_delivery,
    bad_delivery_times_are_refused,
    backoff,
    backoff_holds_nothing_else_up,
    order_by_key,
    dead_letters_keep_their_headers,
]
