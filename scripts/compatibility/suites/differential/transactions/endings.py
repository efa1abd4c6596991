"""Retries, fencing, time-outs, and what arrives after a transaction's end."""

from ..session import Session
from .producer import RECORDS, Producer, Setup

SHORT_TIMEOUT_MS = 2000


def repeating_requests(s: Session) -> None:
    setup = Setup(s)
    producer = Producer(setup).start()
    for case, commits in ("commit", True), ("abort", False):
        producer.write(0).produce(f"a batch again, before the {case}", skip=-RECORDS)
        before = producer.clone()
        producer.end(case, commits)
        before.clone().end(f"the {case} again", commits)
        before.clone().end(f"the opposite of the {case}", not commits)
        producer.describe(f"after the {case}")
    before.produce("a batch of an ended transaction", skip=-RECORDS)
    setup.look("afterwards")


def renewing_the_epoch(s: Session) -> None:
    if s.version("InitProducerId") < 3:
        return
    setup = Setup(s)
    for label, indexes in ("idle", []), ("open", [0]):
        producer = Producer(setup, label).start().write(*indexes)
        first = producer.clone()
        producer.renew("first")
        first.clone().renew("first again")
        producer.describe("renewed")
        producer.renew("second")
        first.clone().renew("first, after the second")
        producer.write(0).commit()
    setup.look("afterwards")


def fencing(s: Session) -> None:
    setup = Setup(s)
    old = Producer(setup).start().write(0).send_offset(5)
    new = old.clone().start("the successor")
    new.describe("fenced")
    setup.look("fenced")
    setup.committed("fenced")
    for when in "before", "during":
        case = f"the old one, {when} the successor's transaction"
        old.produce(case)
        old.produce(f"{case}, elsewhere", 1)
        old.add_partition(case)
        old.add_group(case)
        old.commit_offset(case)
        old.clone().commit(f"{case}, commit")
        old.clone().abort(f"{case}, abort")
        new.write(0)
    new.commit()
    if s.version("InitProducerId") >= 3:
        old.renew("the old one")
    setup.look("afterwards")
    setup.committed("afterwards")


def arriving_late(s: Session) -> None:
    """The first generation cannot tell these from requests of the next transaction."""
    setup = Setup(s)
    producer = Producer(setup).start().write(0).send_offset(5)
    late = producer.clone()
    producer.abort()
    late.clone().produce("after the end")
    late.commit_offset("after the end", 6)
    setup.look("after the end")
    producer.write(1)
    late.clone().produce("outside the next transaction")
    late.commit_offset("outside the next transaction", 7)
    producer.write(0).send_offset(8)
    late.clone().produce("inside the next transaction")
    late.commit_offset("inside the next transaction", 9)
    late.clone().abort("inside the next transaction")
    producer.commit("the next transaction")
    setup.look("afterwards")
    setup.committed("afterwards")


def timing_out(s: Session) -> None:
    # Kafka looks for overdue transactions every ten seconds.
    s.greatest_age = 0
    setup = Setup(s)
    labels = ["commits", "aborts", "writes", "renews", "restarts"]
    idle, *overdue = (
        Producer(setup, it).start(TransactionTimeoutMs=SHORT_TIMEOUT_MS) for it in ["idle", *labels]
    )
    commits, aborts, writes, renews, restarts = overdue
    commits.write(0).send_offset(5)
    for it in aborts, writes, renews, restarts:
        it.write(1)
    for it in overdue:
        it.outlast("Ongoing", "Prepare")
        it.describe("timed out")
    setup.look("timed out")
    setup.committed("timed out")
    commits.commit("too late")
    aborts.abort("too late")
    writes.produce("too late", 1)
    writes.add_partition("too late")
    writes.add_group("too late")
    writes.commit_offset("too late")
    renews.renew("too late")
    restarts.start("too late")
    for it in idle, renews, restarts:
        it.write(0).commit("the next transaction")
    setup.look("afterwards")


SCENARIOS = [repeating_requests, renewing_the_epoch, fencing, arriving_late, timing_out]
