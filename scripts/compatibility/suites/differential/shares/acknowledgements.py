"""Accepting, releasing, rejecting and renewing records."""

from ..codec import Message
from ..session import Session
from ..transactions.producer import errors
from .member import ACCEPT, GAP, REJECT, RELEASE, RENEW, Acknowledgement, acknowledging, new_queue

MALFORMED: dict[str, list[Acknowledgement]] = {
    "backwards": [(2, 1, ACCEPT)],
    "overlapping": [(0, 2, ACCEPT), (1, 3, ACCEPT)],
    "out of order": [(3, 4, ACCEPT), (0, 1, ACCEPT)],
    "no type": [(0, 0)],
    "too few types": [(0, 2, ACCEPT, ACCEPT)],
    "unknown type": [(0, 0, 5)],
    "negative type": [(0, 0, -1)],
    "a renewal without its flag": [(0, 0, RENEW)],
}
# A fetch that renews must not ask for records.
RENEWING: Message = {
    "IsRenewAck": True,
    **dict.fromkeys(["MaxWaitMs", "MinBytes", "MaxBytes", "MaxRecords", "BatchSize"], 0),
}


def each_type_of_acknowledgement(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        a = queue.member("a").join()
        a.fetch("first")
        a.acknowledge("a type for each", (0, 2, ACCEPT, REJECT, GAP))
        queue.offsets("after one batch")
        a.acknowledge("one type for all", (3, 5, RELEASE))
        a.fetch("released")
        a.fetch_nothing("accepting the last", (5, 5, ACCEPT))
        queue.offsets("with a hole")
        a.acknowledge("two ranges", (3, 3, ACCEPT), (4, 4, RELEASE))
        a.fetch("a part of a batch")
        a.fetch_nothing("accepting the rest", (4, 4, ACCEPT))
        queue.offsets("at the end")


def malformed_acknowledgements(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        a = queue.member("a").join()
        a.fetch("first")
        for case, ranges in MALFORMED.items():
            a.acknowledge(case, *ranges)
            a.fetch_nothing(case, *ranges)
        a.acknowledge("after the refusals", (0, 5, ACCEPT))


def acknowledging_what_is_not_held(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        a, b = (queue.member(it).join() for it in "ab")
        a.fetch("first")
        b.fetch_nothing("all are held")
        b.acknowledge("another member's", (0, 2, ACCEPT))
        b.fetch_nothing("another member's", (0, 2, ACCEPT))
        a.acknowledge("plain", (4, 4, ACCEPT))
        a.acknowledge("twice", (4, 4, ACCEPT))
        a.acknowledge("one of several twice", (0, 2, ACCEPT), (3, 5, ACCEPT))
        a.acknowledge("the others, after that", (0, 3, ACCEPT))
        a.acknowledge("not held, before the start", (0, 2, ACCEPT))
        a.acknowledge("not held, beyond the end", (50, 51, ACCEPT))
        a.acknowledge("releasing", (5, 5, RELEASE))
        a.acknowledge("released", (5, 5, ACCEPT))
        unread = a.naming(acknowledging([(0, 0, ACCEPT)], 1))
        a.acknowledge("not held, in a partition never fetched", Topics=unread)
        queue.offsets("afterwards")


def renewing_locks(s: Session) -> None:
    if s.version("ShareAcknowledge") < 2:
        return
    with new_queue(s) as queue:
        queue.fill()
        a, b = (queue.member(it).join() for it in "ab")
        a.fetch("first")
        b.fetch_nothing("all are held")
        a.acknowledge("plain", (0, 2, RENEW), IsRenewAck=True)
        a.acknowledge("with another type", (0, 2, ACCEPT, RENEW, RENEW), IsRenewAck=True)
        a.acknowledge("the flag alone", (1, 1, ACCEPT), IsRenewAck=True)
        b.acknowledge("another member's", (3, 5, RENEW), IsRenewAck=True)
        queue.fill()
        a.fetch("plain", (3, 5, RENEW), **RENEWING)
        queue.configure({"share.renew.acknowledge.enable": "false"})
        a.repeat(
            "ShareAcknowledge",
            "forbidden",
            lambda case: a.acknowledge(case, (3, 5, RENEW), IsRenewAck=True),
            lambda it: any(errors(it)),
        )
        a.acknowledge("accepting", (2, 5, ACCEPT))
        a.fetch_nothing("asking for records", (3, 5, RENEW), IsRenewAck=True)
        a.acknowledge("the session, after that")


SCENARIOS = [
    each_type_of_acknowledgement,
    malformed_acknowledgements,
    acknowledging_what_is_not_held,
    renewing_locks,
]
