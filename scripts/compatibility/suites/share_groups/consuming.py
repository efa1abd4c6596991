"""Acknowledgements, locks and isolation, as an application sees them.

A client may fetch once more in the background after a poll has returned records, so a member that
is not polled can still acquire some.
"""

import time

from compatibility.clients.client import TIMEOUT
from compatibility.clients.share_consumers import Delivery
from compatibility.support.report import expect

from ..transaction_tool import begin
from .queue import Check, Queue, counts, expect_nothing, next_poll, settle, work

LOCK_SECONDS = 2
SHORT_LOCK = {"share.record.lock.duration.ms": str(LOCK_SECONDS * 1000)}


def implicit_acknowledgement(queue: Queue) -> None:
    queue.create(partitions=3)
    values = [f"{key}{index}" for key in "abcdefgh" for index in range(50)]
    queue.send(*values, codec="zstd")
    first = queue.join("implicit")
    polled: list[Delivery] = []
    while len(polled) < len(values):
        polled += next_poll(first)
    expect("errors of the commit", first.commit(), [])
    expect("deliveries", counts(polled), sorted((it, 1) for it in values))
    first.close()
    queue.send("later")
    expect("the next member's", work(queue.join(), 1), [("later", 1)])


def accept_release_and_reject(queue: Queue) -> None:
    queue.create({"share.delivery.count.limit": "3"})
    queue.send("accepted", "released", "rejected")
    member = queue.join()
    handled = work(member, 5, {"released": "RELEASE", "rejected": "REJECT"})
    attempts = [("released", it) for it in (1, 2, 3)]
    expect("deliveries", handled, [("accepted", 1), ("rejected", 1), *attempts])
    expect_nothing(member)


def two_members_share_a_partition(queue: Queue) -> None:
    queue.create()
    queue.send("held")
    first, second = queue.join(), queue.join()
    expect("the first member's", counts(next_poll(first)), [("held", 1)])
    deadline = time.monotonic() + TIMEOUT
    while not (polled := second.poll()) and time.monotonic() < deadline:
        queue.send("free")
    expect("the second member's", set(counts(polled)), {("free", 1)})


def closing_releases_records(queue: Queue) -> None:
    queue.create()
    queue.send("held")
    first, second = queue.join(), queue.join()
    expect("the first member's", counts(next_poll(first)), [("held", 1)])
    expect_nothing(second)
    first.close()
    expect("after the first has closed", work(second, 1), [("held", 2)])


def a_lock_expires(queue: Queue) -> None:
    queue.create(SHORT_LOCK)
    queue.send("slow")
    first, started = queue.join(), time.monotonic()
    (late,) = next_poll(first)
    again = next_poll(queue.join())
    expect("the lock lasted", time.monotonic() - started >= LOCK_SECONDS, True)
    first.acknowledge(late, "ACCEPT")
    expect("errors of a late commit", first.commit(), ["INVALID_RECORD_STATE"])
    again += first.poll()
    expect("further deliveries", counts(again), [("slow", 2), ("slow", 3)][: len(again)])


def read_committed(queue: Queue) -> None:
    queue.create({"share.isolation.level": "read_committed"})
    bootstrap, name = queue.client.bootstrap, queue.name
    begin(bootstrap, f"{name}-aborted", 0, name).abort_transaction(TIMEOUT)
    queue.send("plain")
    pending = begin(bootstrap, f"{name}-pending", 0, name)
    member = queue.join()
    expect("before the commit", work(member, 1), [("plain", 1)])
    expect_nothing(member)
    pending.commit_transaction(TIMEOUT)
    expect("after the commit", work(member, 1), [(f"{name}-pending", 1)])


def renewing_a_lock(queue: Queue) -> None:
    queue.create(SHORT_LOCK)
    queue.send("slow")
    first = queue.join()
    held = next_poll(first)
    second, deadline = queue.join(), time.monotonic() + 1.5 * LOCK_SECONDS
    while time.monotonic() < deadline:
        settle(first, held, "RENEW")
        # The client returns a renewed record from its next poll.
        expect("the renewed record", next_poll(first), held)
        expect_nothing(second, 0.2)
    settle(first, held, "ACCEPT")


def first_poll_of_three(queue: Queue, mode: str) -> list[str]:
    queue.create()
    queue.send_batch(*"abcdef")
    member = queue.join(settings={"share.acquire.mode": mode, "max.poll.records": "3"})
    return [it.value for it in next_poll(member)]


def acquiring_up_to_the_record_limit(queue: Queue) -> None:
    expect("the first poll", first_poll_of_three(queue, "record_limit"), list("abc"))


def acquiring_whole_batches(queue: Queue) -> None:
    expect("the first poll", first_poll_of_three(queue, "batch_optimized"), list("abcdef"))


CHECKS: list[Check] = [
    implicit_acknowledgement,
    accept_release_and_reject,
    two_members_share_a_partition,
    closing_releases_records,
    a_lock_expires,
    read_committed,
]
# These need version 2 of ShareFetch, which librdkafka lacks.
JAVA_CHECKS: list[Check] = [
    renewing_a_lock,
    acquiring_up_to_the_record_limit,
    acquiring_whole_batches,
]
