"""Creating, describing and deleting ACLs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..codec import Message
from ..session import Session
from ..users import EVERY_ACL, settle
from .caller import USER

KINDS = {"topic": 2, "group": 3, "cluster": 4, "transaction": 5}
OPERATIONS = [
    *("Unknown", "Any", "All", "Read", "Write", "Create", "Delete", "Alter", "Describe"),
    *("ClusterAction", "DescribeConfigs", "AlterConfigs", "IdempotentWrite"),
]
ANY, MATCH, LITERAL, PREFIXED = range(1, 5)
DENY, ALLOW = 2, 3


def acl(kind: str, name: str, operation: str, **more: Any) -> Message:
    resource = {"ResourceType": KINDS[kind], "ResourceName": name, "ResourcePatternType": LITERAL}
    who = {"Principal": f"User:{USER}", "Host": "*", "PermissionType": ALLOW}
    return resource | who | {"Operation": OPERATIONS.index(operation), **more}


def await_count(s: Session, count: int) -> None:
    s.await_answer(
        "DescribeAcls",
        EVERY_ACL,
        lambda found: sum(len(it["Acls"]) for it in found["Resources"]) == count,
    )


@contextmanager
def granted(s: Session, acls: list[Message]) -> Iterator[None]:
    """Afterwards there are no ACLs at all."""
    s.send("CreateAcls", {"Creations": acls})
    try:
        await_count(s, len(acls))
        yield
    finally:
        s.send("DeleteAcls", {"Filters": [EVERY_ACL]})
        await_count(s, 0)


def creating_acls(s: Session) -> None:
    good = acl("topic", s.name, "Read")
    cases: dict[str, Message] = {
        "plain": {},
        "again": {},
        "no name": {"ResourceName": ""},
        "another cluster": {"ResourceType": KINDS["cluster"]},
        "a delegation token": {"ResourceType": 6},
        "a user": {"ResourceType": 7},
        "a prefix of *": {"ResourceName": "*", "ResourcePatternType": PREFIXED},
        "a principal without a type": {"Principal": USER},
        "a group as the principal": {"Principal": "Group:a"},
        "no principal": {"Principal": ""},
        "a host's name": {"Host": "localhost"},
        "no host": {"Host": ""},
        "a pattern that matches": {"ResourcePatternType": MATCH},
        "an operation of another kind": {"Operation": OPERATIONS.index("IdempotentWrite")},
    }
    for field in "ResourceType", "ResourcePatternType", "Operation", "PermissionType":
        cases |= {f"{field} {it}": {field: it} for it in (0, ANY, 99)}
    with granted(s, []):
        s.ask("CreateAcls", "none", Creations=[])
        for case, change in cases.items():
            s.ask("CreateAcls", case, Creations=[good | change])
        s.ask("CreateAcls", "twice", Creations=[good] * 2)
        mixed = s.send("CreateAcls", {"Creations": [good | {"ResourceName": ""}, good]})
        s.note("CreateAcls", "bad and good", dict(zip("ab", mixed["Results"], strict=True)))
        settle(s)


def filtering_acls(s: Session) -> None:
    acls = [
        acl("topic", s.name, "Read"),
        acl("topic", s.name, "All", PermissionType=DENY, Host="127.0.0.2"),
        acl("topic", "compat-", "Write", ResourcePatternType=PREFIXED),
        acl("topic", "*", "Describe", Principal="User:*"),
        acl("group", s.name, "Read", Principal="User:bo"),
        acl("cluster", "kafka-cluster", "Alter"),
    ]
    filters: dict[str, Message] = {
        "all": {},
        "topics": {"ResourceTypeFilter": KINDS["topic"]},
        "a name": {"ResourceNameFilter": s.name},
        "an empty name": {"ResourceNameFilter": ""},
        "what bears on a name": {"ResourceNameFilter": s.name, "PatternTypeFilter": MATCH},
        "what bears on any name": {"PatternTypeFilter": MATCH},
        "the wildcard": {"ResourceNameFilter": "*", "PatternTypeFilter": LITERAL},
        "prefixes": {"PatternTypeFilter": PREFIXED},
        "a principal": {"PrincipalFilter": "User:bo"},
        "everyone": {"PrincipalFilter": "User:*"},
        "a host": {"HostFilter": "127.0.0.2"},
        "an operation": {"Operation": OPERATIONS.index("Read")},
        "denials": {"PermissionType": DENY},
    }
    for field in "ResourceTypeFilter", "PatternTypeFilter", "Operation", "PermissionType":
        filters |= {f"{field} {it}": {field: it} for it in (0, 99)}
    for case, change in filters.items():
        with granted(s, acls):
            s.ask("DescribeAcls", case, **EVERY_ACL | change)
            s.ask("DeleteAcls", case, Filters=[EVERY_ACL | change])
    with granted(s, acls):
        s.ask("DeleteAcls", "no filters", Filters=[])
        s.ask("DeleteAcls", "two filters for one ACL", Filters=[EVERY_ACL | filters["a host"]] * 2)


SCENARIOS = [creating_acls, filtering_acls]
