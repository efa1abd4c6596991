"""Every call in every state, from every kind of caller, and calls with wrong arguments."""

from collections.abc import Callable
from itertools import product

from ..batches import CONTROL, TRANSACTIONAL
from ..records import batch
from ..session import Session
from .producer import Producer, Setup, errors, persist

STATES: dict[str, Callable[[Producer], object]] = {
    "empty": lambda it: None,
    "ongoing": lambda it: it.write(0).send_offset(1),
    "committed": lambda it: it.write(0).commit(),
    "aborted": lambda it: it.write(0).abort(),
}
# Far beyond the ids that either broker gives out in a run.
UNKNOWN_ID_STEP = 1 << 40
CALLERS: dict[str, Callable[[Producer], Producer]] = {
    "itself": lambda it: it.clone(),
    "last epoch": lambda it: it.clone(epoch=it.epoch - 1),
    "older epoch": lambda it: it.clone(epoch=it.epoch - 2),
    "next epoch": lambda it: it.clone(epoch=it.epoch + 1),
    "other producer": lambda it: it.clone(id=it.id + UNKNOWN_ID_STEP),
    "unknown id": lambda it: it.clone(name=f"{it.name}-x"),
}


def write(producer: Producer, case: str, index: int) -> None:
    """Leaves out the offset, which would repeat one difference in every later case."""
    answer = persist(producer.s, "Produce", producer.writing(index))
    producer.s.note("Produce", f"{producer.label}, {case}", {"Errors": list(errors(answer))})


CALLS: dict[str, Callable[[Producer, str], object]] = {
    "add partition": lambda it, case: it.add_partition(case, 1),
    "add group": Producer.add_group,
    "write": lambda it, case: write(it, case, 0),
    "write elsewhere": lambda it, case: write(it, case, 1),
    "commit offset": Producer.commit_offset,
    "commit": Producer.commit,
    "abort": Producer.abort,
    "renew": Producer.renew,
}


def every_call_in_every_state(s: Session) -> None:
    setup = Setup(s)
    for state, caller, call in product(STATES, CALLERS, CALLS):
        producer = Producer(setup, f"{state}, {caller}, {call}")
        with s.unrecorded():
            # So that there are two earlier epochs.
            STATES[state](producer.start().start().start())
        CALLS[call](CALLERS[caller](producer), "the call")
        producer.describe("afterwards")
        with s.unrecorded():
            producer.start()
    expect_nothing_open(setup)


def expect_nothing_open(setup: Setup) -> None:
    s = setup.s
    for index in 0, 1:
        answers = (s.send("ListOffsets", setup.offset(-1, level, index)) for level in (0, 1))
        end, stable = (it["Topics"][0]["Partitions"][0]["Offset"] for it in answers)
        s.note("ListOffsets", f"partition {index} at the end", {"Unstable": end - stable})
    setup.committed("at the end")


def wrong_transactional_ids(s: Session) -> None:
    setup = Setup(s)
    for timeout in -1, 0, 1, 900_000, 900_001:
        Producer(setup, f"time-out {timeout}").start(TransactionTimeoutMs=timeout).describe()
    producer = Producer(setup).start()
    producer.clone().start("id without epoch", ProducerId=producer.id)
    producer.clone().start("epoch without id", ProducerEpoch=0)
    nameless = producer.clone(name="")
    for call in "add partition", "add group", "write", "commit offset", "commit":
        CALLS[call](nameless, "empty id")
    for case, key in ("plain", s.name), ("empty key", ""):
        producer.ask("FindCoordinator", case, {"Key": key, "CoordinatorKeys": [key], "KeyType": 1})


def wrong_partitions(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    cases: dict[str, dict[str, list[int]]] = {
        "unknown partition": {s.name: [0, 9]},
        "unknown topic": {s.name: [0], "unknown": [0]},
        "no topics": {},
        "twice": {s.name: [0, 0]},
        "again": {s.name: [0, 1]},
    }
    for case, topics in cases.items():
        producer.add_topics(case, topics)
        producer.describe(case)
    producer.commit("without records")
    setup.look("a marker alone")


def wrong_transactional_batches(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start().write(0)
    producer.ask("Produce", "no transactional id", producer.writing() | {"TransactionalId": None})
    producer.produce("gap", skip=4)
    producer.produce("unknown partition", 9)
    producer.produce("not transactional", flags=0)
    producer.produce("a control batch", flags=TRANSACTIONAL | CONTROL)
    producer.ask("Produce", "acks=1", producer.writing() | {"Acks": 1})
    producer.commit()
    setup.look("afterwards")

    producer.add_partition(index=1)
    producer.produce("not from sequence 0", 1, skip=4)
    producer.add_partition()
    anonymous = setup.writing(batch(attributes=TRANSACTIONAL))
    producer.ask("Produce", "no producer", anonymous | {"TransactionalId": producer.name})
    producer.abort()


SCENARIOS = [
    every_call_in_every_state,
    wrong_transactional_ids,
    wrong_partitions,
    wrong_transactional_batches,
]
