"""Opening, changing and closing a share session."""

from collections.abc import Callable

from ..codec import Message
from ..records import batch
from ..session import Session
from ..topics import UNKNOWN_ID
from .member import ACCEPT, CLOSE, OPEN, Member, acknowledging, new_queue


def share_session_epochs(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        a = queue.member("a").join()
        wrong: dict[str, Message] = {
            "no session": {"ShareSessionEpoch": 1},
            "closing no session": {"ShareSessionEpoch": CLOSE},
            "bad epoch": {"ShareSessionEpoch": -2},
            "null group id": {"GroupId": None},
            "null member id": {"MemberId": None},
            "empty member id": {"MemberId": ""},
        }
        for case, change in wrong.items():
            a.fetch_nothing(case, **change)
            a.acknowledge(case, (0, 0, ACCEPT), **{"ShareSessionEpoch": 1} | change)
        a.fetch_nothing("opening with acknowledgements", (0, 0, ACCEPT))
        a.acknowledge("opening", (0, 0, ACCEPT))

        a.fetch("opening")
        a.fetch_nothing("future epoch", ShareSessionEpoch=5)
        a.acknowledge("future epoch", (0, 0, ACCEPT), ShareSessionEpoch=5)
        a.acknowledge("nothing")
        a.fetch_nothing("past epoch", ShareSessionEpoch=1)
        a.acknowledge("past epoch", (0, 0, ACCEPT), ShareSessionEpoch=1)
        a.fetch_nothing("nothing new", Topics=[])
        a.fetch_nothing("opening again", ShareSessionEpoch=OPEN)
        a.acknowledge("what the earlier session acquired", (0, 0, ACCEPT))
        queue.member("x" * 37).fetch_nothing("long member id", Topics=[])


def partitions_of_a_share_session(s: Session) -> None:
    with new_queue(s) as queue:
        a = queue.member("a").join()
        a.fetch_nothing("no partitions", Topics=[])
        a.fetch_nothing("an empty partition")
        s.send("Produce", queue.writing(batch()))
        a.fetch("without naming it again", Topics=[])
        s.send("Produce", queue.writing(batch(), 1))
        a.fetch("another partition", Topics=a.naming({"PartitionIndex": 1}))
        forgotten = [{"TopicId": queue.id, "Partitions": [0]}]
        a.fetch_nothing("forgetting one", Topics=[], ForgottenTopicsData=forgotten)
        s.send("Produce", queue.writing(batch()))
        a.fetch_nothing("after forgetting it", Topics=[])
        a.acknowledge("in a forgotten partition", (0, 2, ACCEPT))

        for case, topic, index in [("topic", UNKNOWN_ID, 0), ("partition", queue.id, 2)]:
            other = queue.member(case)
            wanted = [{"TopicId": topic, "Partitions": [{"PartitionIndex": index}]}]
            other.fetch_nothing(f"unknown {case}", Topics=wanted)
            accepted = [{"TopicId": topic, "Partitions": [acknowledging([(0, 0, ACCEPT)], index)]}]
            other.acknowledge(f"unknown {case}", Topics=accepted)
            other.fetch_nothing(f"acknowledging in an unknown {case}", Topics=accepted)


def closing_a_share_session(s: Session) -> None:
    with new_queue(s) as queue:
        heir = queue.member("heir").join()
        endings: dict[str, Callable[[Member], None]] = {
            "acknowledgement": lambda it: it.acknowledge(
                "closing", (0, 2, ACCEPT), ShareSessionEpoch=CLOSE
            ),
            "fetch": lambda it: it.fetch_nothing("closing", ShareSessionEpoch=CLOSE, Topics=[]),
            "connection": lambda it: it.connection.close(),
        }
        for name, end in endings.items():
            queue.fill()
            member = queue.member(name).join()
            member.fetch(f"before closing by {name}")
            end(member)
            heir.await_records(f"after closing by {name}")
            queue.member(name).fetch_nothing(f"closed by {name}", ShareSessionEpoch=2)
        heir.heartbeat("leaving", MemberEpoch=-1)
        heir.acknowledge("after leaving the group", (3, 17, ACCEPT))


def fetching_without_membership(s: Session) -> None:
    with new_queue(s) as queue:
        queue.fill()
        queue.member("a").fetch("a stranger")
        queue.member("b").fetch_nothing("unknown group", GroupId=f"{s.name}-x", MaxWaitMs=500)
        queue.member("c").fetch_nothing("empty group id", GroupId="", MaxWaitMs=500)


SCENARIOS = [
    share_session_epochs,
    partitions_of_a_share_session,
    closing_a_share_session,
    fetching_without_membership,
]
