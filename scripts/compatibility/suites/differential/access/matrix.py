"""Every API under each set of ACLs: none, too few, and just those that some API needs."""

from collections.abc import Callable
from contextlib import closing

from ..codec import Message
from ..session import Session
from ..shares.member import start_at
from ..transactions.producer import Setup, persist
from . import requests
from .acls import DENY, PREFIXED, acl, granted
from .caller import Caller

GRANTS = [
    "",
    "topic Describe, group Describe, transaction Describe",
    *(f"topic {it}" for it in ("Read", "Write", "Create", "Delete", "Alter")),
    *(f"topic {it}" for it in ("DescribeConfigs", "AlterConfigs")),
    *(f"group {it}" for it in ("Describe", "Read", "Delete", "DescribeConfigs", "AlterConfigs")),
    "group Read, topic Describe",
    "group Read, topic Read",
    "group Delete, topic Read",
    "transaction Write",
    "transaction Write, topic Write",
    "transaction Write, group Read",
    "transaction Write, group Read, topic Read",
    *(f"cluster {it}" for it in ("Describe", "Create", "Alter", "ClusterAction")),
    *(f"cluster {it}" for it in ("DescribeConfigs", "AlterConfigs", "IdempotentWrite")),
    "topic All, topic Write denied, topic Describe denied, group All, group Read denied",
]
# Requests that older versions cannot express.
FIRST_VERSIONS = {
    **{"Metadata": 4, "Metadata, all": 1, "Metadata, by id": 12, "DeleteTopics, by id": 6},
    **{"OffsetFetch, all": 2, "FindCoordinator, transaction": 1, "ListConfigResources": 1},
}
# These also list what other scenarios have left.
LISTS = {"ListGroups": "Groups", "ListTransactions": "TransactionStates"}
# The newest and the oldest version of each API, and one between.
AGES = [0, 3, 99]


def parse(grant: str, name: str) -> Message:
    kind, operation, *denied = grant.split()
    more = {"PermissionType": DENY} if denied else {}
    if kind == "cluster":
        return acl(kind, "kafka-cluster", operation, **more)
    return acl(kind, name, operation, ResourcePatternType=PREFIXED, **more)


def prepare(s: Session) -> requests.Requests:
    with s.unrecorded():
        setup = Setup(s)
        setup.fill()
        setup.group.commit("")
    for kind in ("share", "busy"):
        start_at(s, f"{s.name}-{kind}", s.name, {0: 0, 1: 0})
    joining = {"GroupId": f"{s.name}-busy", "MemberId": "a", "SubscribedTopicNames": [s.name]}
    s.send("ShareGroupHeartbeat", joining)
    begin = {"TransactionalId": s.name, "TransactionTimeoutMs": 60_000}
    # A refusal names producer 0, so that must not be this one.
    persist(s, "InitProducerId", {"TransactionalId": None})
    producer = {"ProducerId": persist(s, "InitProducerId", begin)["ProducerId"], "ProducerEpoch": 9}
    return (
        requests.about_records(setup)
        | requests.about_transactions(setup, producer)
        | requests.about_groups(setup)
        | requests.about_share_groups(setup)
        | requests.about_the_cluster(s.name)
        | requests.about_topics(setup)
    )


def under(grants: str) -> Callable[[Session], None]:
    def play(s: Session) -> None:
        s.age = AGES[s.age]
        every = prepare(s)
        left_out = s.versions.keys() - {it.split(",")[0] for it in every}
        assert left_out == {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}, left_out
        acls = [parse(it, s.name) for it in grants.split(", ") if it]
        with granted(s, acls), closing(Caller(s).log_in()) as caller:
            for case, request in every.items():
                api, _, variant = case.partition(", ")
                if s.version(api) >= FIRST_VERSIONS.get(case, 0):
                    answer = caller.send(api, request, s.version(api))
                    if field := LISTS.get(api):
                        answer[field] = [it for it in answer[field] if s.name in str(it)]
                    s.note(api, variant or "plain", answer)
        names = [s.name + it for it in ("", "-new", "-auto")]
        s.send("DeleteTopics", {"Topics": [{"Name": it} for it in names]})

    play.__name__ = f"every API with {grants or 'no ACL'}"
    return play


SCENARIOS = [under(it) for it in GRANTS]
