"""Listing and describing transactions and producers, and ending a transaction by hand."""

from typing import Any

from ..codec import Message
from ..records import batch
from ..session import Session
from .producer import Producer, Setup, persist


def one_in_each_state(setup: Setup) -> list[Producer]:
    labels = "empty", "ongoing", "committed", "aborted"
    _, ongoing, committed, aborted = producers = [Producer(setup, it).start() for it in labels]
    committed.write(0).commit()
    aborted.write(0, 1).abort()
    ongoing.write(0, 1, 0)
    return producers


def listing_transactions(s: Session) -> None:
    producers = one_in_each_state(Setup(s))
    cases: dict[str, Message] = {
        "all": {},
        "by state": {"StateFilters": ["Ongoing", "CompleteAbort"]},
        "rare states": {"StateFilters": ["PrepareCommit", "PrepareEpochFence", "Dead"]},
        "unknown states": {"StateFilters": ["ongoing", "x"]},
        "known and unknown states": {"StateFilters": ["Empty", "x"]},
        "by producer": {"ProducerIdFilters": [producers[0].id, producers[2].id, -5]},
        "by both": {"StateFilters": ["Ongoing"], "ProducerIdFilters": [producers[0].id]},
        "of any age": {"DurationFilter": 0},
        "older than an hour": {"DurationFilter": 3_600_000},
        "by pattern": {"TransactionalIdPattern": ".*-(empty|ab.*)"},
        "a pattern for a part": {"TransactionalIdPattern": "empty"},
        "empty pattern": {"TransactionalIdPattern": ""},
        "bad pattern": {"TransactionalIdPattern": "("},
    }
    for case, request in cases.items():
        answer = persist(s, "ListTransactions", request)
        own = [it for it in answer["TransactionStates"] if s.name in it["TransactionalId"]]
        s.note("ListTransactions", case, answer | {"TransactionStates": own})


def describing_transactions(s: Session) -> None:
    setup = Setup(s)
    setup.producers("none")
    names = [it.name for it in one_in_each_state(setup)]
    cases = {"each state": names, "unknown": ["unknown", ""], "twice": names[:1] * 2, "none": []}
    for case, ids in cases.items():
        s.ask("DescribeTransactions", case, TransactionalIds=ids)
    idempotent = s.ask("InitProducerId", "idempotent", TransactionalId=None)["ProducerId"]
    setup.produce("idempotent", batch(producer=(idempotent, 0, 0)))
    setup.producers("each state")
    for case, name, indexes in [
        ("unknown partition", s.name, [-1, 9]),
        ("unknown topic", "unknown", [0]),
        ("bad name", "a b", [0]),
        ("no partitions", s.name, []),
    ]:
        s.ask("DescribeProducers", case, Topics=[{"Name": name, "PartitionIndexes": indexes}])


def writing_markers(s: Session) -> None:
    """As `kafka-transactions abort` does."""
    setup = Setup(s)

    def mark(
        case: str, producer: Producer, name: str = s.name, index: int = 0, **more: Any
    ) -> None:
        marker = {"ProducerId": producer.id, "ProducerEpoch": producer.epoch, **more}
        topics = [{"Name": name, "PartitionIndexes": [index]}]
        s.ask("WriteTxnMarkers", case, Markers=[marker | {"Topics": topics}])

    producer = Producer(setup).start().start().write(0, 1)
    mark("unknown topic", producer, "unknown")
    mark("unknown partition", producer, index=9)
    mark("old epoch", producer.clone(epoch=producer.epoch - 1))
    s.ask("WriteTxnMarkers", "no markers", Markers=[])
    setup.look("refused")
    mark("abort", producer, CoordinatorEpoch=-1)
    setup.look("aborted")
    setup.producers("aborted")
    producer.describe("the coordinator does not know")
    mark("commit", producer, index=1, TransactionResult=True, CoordinatorEpoch=-1)
    setup.look("committed", 1)
    mark("abort again", producer, CoordinatorEpoch=-1)
    producer.abort()
    setup.look("the coordinator has aborted too")
    mark("a producer without records", Producer(setup, "b").start())


SCENARIOS = [listing_transactions, describing_transactions, writing_markers]
