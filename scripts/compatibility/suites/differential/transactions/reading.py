"""What readers see of open, committed and aborted transactions."""

from ..records import NOW, batch
from ..session import Session
from .producer import READ_COMMITTED, RECORDS, Producer, Setup


def committing_and_aborting(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    producer.describe("new")
    for case, commits in ("commit", True), ("abort", False), ("second commit", True):
        producer.write(0, 1, 0)
        producer.describe(f"before the {case}")
        setup.look(f"before the {case}")
        producer.end(case, commits)
        producer.describe(f"after the {case}")
        setup.look(f"after the {case}")
    setup.look("the other partition", 1)


def interleaved_transactions(s: Session) -> None:
    setup = Setup(s)
    a, b, c = (Producer(setup, it).start() for it in "abc")
    s.send("Produce", setup.writing(batch(RECORDS)))
    a.write(0)
    b.write(0)
    s.send("Produce", setup.writing(batch(RECORDS)))
    c.write(0)
    b.abort()
    setup.look("an abort behind an open transaction")
    b.write(0)
    a.write(0).abort()
    setup.look("the oldest has ended")
    for offset in 7, 8, 9, 16, 17:
        setup.fetch(f"around the stable offset, from {offset}", READ_COMMITTED, FetchOffset=offset)
    c.commit()
    b.abort()
    a.write(0).commit()
    for offset in range(22):
        setup.fetch(f"from {offset}", READ_COMMITTED, FetchOffset=offset)


def reading_one_batch(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    for commits in False, True, False:
        producer.write(0).end("", commits)
    for offset in range(9):
        setup.fetch(f"from {offset}", READ_COMMITTED, FetchOffset=offset, PartitionMaxBytes=1)


def finding_stable_offsets(s: Session) -> None:
    setup = Setup(s)
    # Later than any marker, whose time is the broker's.
    later = NOW + 3_000_000
    producer = Producer(setup).start()
    s.send("Produce", setup.writing(batch(RECORDS, later)))
    producer.write(0, at=later + 10)
    times = {"start": -2, "latest time": -3, "stable": later + 1, "in it": later + 10}

    def search(case: str) -> None:
        for name, timestamp in times.items():
            for level in 0, 1:
                request = setup.offset(timestamp, level)
                s.ask("ListOffsets", f"{case}, {name}, isolation {level}", **request)

    search("open")
    producer.abort()
    search("aborted")


def deleting_transactional_records(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    producer.write(0, 0).abort()
    setup.trim("into an aborted transaction", 2)
    setup.fetch("the rest of it", READ_COMMITTED, FetchOffset=2)
    producer.write(0, 0)
    setup.trim("into an open transaction", 7)
    setup.fetch("open", READ_COMMITTED, FetchOffset=7)
    s.ask("ListOffsets", "open", **setup.offset(-1, 1))
    producer.abort()
    setup.fetch("aborted", READ_COMMITTED, FetchOffset=7)


IN_EVERY_VERSION = [committing_and_aborting]
SCENARIOS = [
    committing_and_aborting,
    interleaved_transactions,
    reading_one_batch,
    finding_stable_offsets,
    deleting_transactional_records,
]
