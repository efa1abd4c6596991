"""Which records a share group is given, and how often."""

from ..records import NOW, batch
from ..session import Session
from ..topics import TIMEOUT_MS, await_partition
from ..transactions.producer import Producer
from .member import ACCEPT, CLOSE, RELEASE, new_queue

RECORD_LIMIT = 1
DAY_MS = 86_400_000


def limits_of_a_share_fetch(s: Session) -> None:
    with new_queue(s) as queue:
        for _ in range(4):
            queue.fill()
        a = queue.member("a").join()
        a.fetch("fewer records than a batch", MaxRecords=1, BatchSize=1)
        a.fetch("fewer bytes than a batch", MaxBytes=1)
        a.fetch("a batch and a part", MaxRecords=4)
        a.fetch("a small BatchSize", MaxRecords=6, BatchSize=3)
        if s.version("ShareFetch") >= 2:
            a.fetch("a part of a batch, strictly", MaxRecords=2, ShareAcquireMode=RECORD_LIMIT)
            a.fetch("parts of two, strictly", MaxRecords=2, ShareAcquireMode=RECORD_LIMIT)
            a.fetch_nothing("unknown mode", ShareAcquireMode=9)


def where_a_share_group_starts(s: Session) -> None:
    with new_queue(s, from_start=False) as queue:
        for at in (NOW - DAY_MS, NOW):
            s.send("Produce", queue.writing(batch(at=at)))
        a = queue.member("a").join()
        queue.offsets("before the first fetch")
        a.fetch_nothing("by default", MaxWaitMs=500)
        s.send("Produce", queue.writing(batch()))
        a.fetch("a later record")
        for reset in ("earliest", "by_duration:PT12H"):
            a.heartbeat(f"leaving before {reset}", MemberEpoch=-1)
            a.connection.close()
            queue.group.delete(f"before {reset}")
            queue.configure({"share.auto.offset.reset": reset})
            a = queue.member(reset).join()
            a.await_records(reset)


def a_partition_added_to_a_queue(s: Session) -> None:
    with new_queue(s) as queue:
        a = queue.member("a").join()
        grown = [{"Name": s.name, "Count": 3, "Assignments": None}]
        s.send("CreatePartitions", {"Topics": grown, "TimeoutMs": TIMEOUT_MS})
        await_partition(s, s.name, 2)
        s.send("Produce", queue.writing(batch(), 2))
        a.join(partitions=3)
        a.fetch("an added partition", Topics=a.naming({"PartitionIndex": 2}), MaxWaitMs=500)


def running_out_of_attempts(s: Session) -> None:
    with new_queue(s) as queue:
        queue.configure({"share.delivery.count.limit": "3"})
        s.send("Produce", queue.writing(batch(1)))
        a = queue.member("a").join()
        for attempt in range(3):
            a.fetch(f"attempt {attempt}")
            a.acknowledge(f"attempt {attempt}", (0, 0, RELEASE))
        a.fetch_nothing("after the last attempt", Topics=[])
        queue.offsets("after the last attempt")


def the_last_attempt_at_a_batch(s: Session) -> None:
    with new_queue(s) as queue:
        queue.configure({"share.delivery.count.limit": "2"})
        s.send("Produce", queue.writing(batch()))
        a = queue.member("a").join()
        a.fetch("first")
        a.acknowledge("first", (0, 2, RELEASE))
        a.fetch("a last attempt")


def the_window_of_a_share_group(s: Session) -> None:
    with new_queue(s) as queue:
        queue.configure({"share.partition.max.record.locks": "100"})
        for _ in range(4):
            s.send("Produce", queue.writing(batch(50)))
        a = queue.member("a").join()
        a.fetch("alone")
        a.fetch_nothing("a full window", Topics=[])
        # Two for each partition.
        b, *_ = [queue.member(it).join() for it in "bcd"]
        b.fetch_nothing("a full window, for another")
        a.acknowledge("all", (0, 99, ACCEPT))
        a.fetch("one of two members")


def records_that_go_unanswered(s: Session) -> None:
    with new_queue(s) as queue:
        queue.configure({"share.delivery.count.limit": "10"})
        s.send("Produce", queue.writing(batch()))
        a = queue.member("a").join()
        for case in ("first", "once unanswered", "twice unanswered"):
            a.await_records(case)
            a.acknowledge(case, ShareSessionEpoch=CLOSE)


def transactions_in_a_queue(s: Session) -> None:
    with new_queue(s) as queue:
        queue.configure({"share.isolation.level": "read_committed"})
        producer = Producer(queue).start()
        producer.write(0).commit()
        producer.write(0).abort()
        producer.write(0).commit()
        producer.write(0)
        a = queue.member("a").join()
        a.fetch("around markers")
        a.fetch_nothing("an open transaction", Topics=[])
        a.fetch_nothing("naming a quiet partition again")
        producer.abort()


def deleted_records_in_a_queue(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        queue.trim("a batch", 3)
        a = queue.member("a").join()
        a.await_records("after a deletion")


SCENARIOS = [
    limits_of_a_share_fetch,
    where_a_share_group_starts,
    a_partition_added_to_a_queue,
    running_out_of_attempts,
    the_last_attempt_at_a_batch,
    the_window_of_a_share_group,
    records_that_go_unanswered,
    transactions_in_a_queue,
    deleted_records_in_a_queue,
]
