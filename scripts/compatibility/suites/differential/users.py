"""Scenarios about users' credentials and quotas, on a broker without logins or an authorizer."""

import hashlib
from typing import Any

from .codec import Message
from .session import Session
from .topics import create

SHA_256, SHA_512 = 1, 2
EXACT, DEFAULT, ANY = range(3)
WRITE_RATE = "producer_byte_rate"
EVERY_ACL = {
    **{"ResourceTypeFilter": 1, "PatternTypeFilter": 1, "Operation": 1, "PermissionType": 1},
    **{"ResourceNameFilter": None, "PrincipalFilter": None, "HostFilter": None},
}

Entity = dict[str, str | None]


def credential(user: str, password: str = "secret", kind: int = SHA_256, **more: Any) -> Message:
    salt, digest = b"sixteen bytes...", "sha512" if kind == SHA_512 else "sha256"
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), salt, 4096)
    usual = {"Name": user, "Mechanism": kind, "Iterations": 4096}
    return usual | {"Salt": salt, "SaltedPassword": salted, **more}


def settle(s: Session) -> None:
    """Kafka applies changes in order, so once a later one shows, the earlier ones do."""
    create(s, f"{s.name}-settled-{len(s.answers)}")
    s.send("DeleteTopics", {"Topics": [{"Name": f"{s.name}-settled-{len(s.answers)}"}]})


def without_security(s: Session) -> None:
    s.ask("SaslHandshake", "no SASL", Mechanism="PLAIN")
    s.ask("SaslAuthenticate", "no SASL", AuthBytes=b"\0ada\0secret")
    acl = {"ResourceType": 2, "ResourceName": s.name, "ResourcePatternType": 3, "Host": "*"}
    acl |= {"Principal": "User:ada", "Operation": 3, "PermissionType": 3}
    s.ask("CreateAcls", "no authorizer", Creations=[acl])
    s.ask("DescribeAcls", "no authorizer", **EVERY_ACL)
    s.ask("DeleteAcls", "no authorizer", Filters=[EVERY_ACL])


def credentials(s: Session) -> None:
    def alter(case: str, *added: Message, deleted: list[Message] | None = None) -> None:
        s.ask("AlterUserScramCredentials", case, Upsertions=added, Deletions=deleted or [])

    def describe(case: str, users: list[str] | None) -> None:
        settle(s)
        s.ask("DescribeUserScramCredentials", case, Users=users and [{"Name": it} for it in users])

    ada, bo = f"{s.name}-ada", f"{s.name}-bo"
    short, long = ({"Name": ada, "Mechanism": it} for it in (SHA_256, SHA_512))
    alter("nothing")
    alter("plain", credential(ada))
    alter("a second mechanism", credential(ada, kind=SHA_512, Iterations=8192))
    alter("no name", credential(""))
    alter("unknown mechanism", credential(bo, kind=9))
    alter("few iterations", credential(bo, Iterations=4095))
    alter("many iterations", credential(bo, Iterations=16385))
    alter("twice", credential(bo), credential(bo))
    alter("one good and one bad", credential(ada), credential(bo, kind=0))
    alter("set and delete", credential(ada), deleted=[short])
    alter("delete twice", deleted=[short, short])
    alter("delete an unknown user", deleted=[short | {"Name": bo}])
    alter("delete without a name", deleted=[short | {"Name": ""}])
    alter("delete an unknown mechanism", deleted=[short | {"Mechanism": 9}])
    for case, users in {"one": [ada], "unknown": [ada, bo], "twice": [ada] * 2}.items():
        describe(case, users)
    describe("no name", [""])
    describe("all", None)
    describe("an empty list", [])
    alter("both mechanisms at once", credential(ada), credential(ada, kind=SHA_512))
    alter("delete", deleted=[short])
    alter("delete again", deleted=[short])
    alter("delete the last", deleted=[long])
    describe("deleted", [ada])


def quota(entity: Entity, *changes: tuple[str, float | None]) -> Message:
    return {
        "Entity": [{"EntityType": kind, "EntityName": name} for kind, name in entity.items()],
        "Ops": [{"Key": key, "Value": it or 0, "Remove": it is None} for key, it in changes],
    }


def quotas(s: Session) -> None:
    def alter(case: str, *entries: Message, **more: Any) -> None:
        s.ask("AlterClientQuotas", case, Entries=entries, **more)

    def describe(case: str, *parts: tuple[str, int, str | None], **more: Any) -> None:
        listed = [{"EntityType": kind, "MatchType": how, "Match": it} for kind, how, it in parts]
        s.ask("DescribeClientQuotas", case, Components=listed, **more)

    user: Entity = {"user": s.name}
    rate = WRITE_RATE, 1e12
    entities: list[Entity] = [user, user | {"client-id": "a"}, {"client-id": "a"}, {"user": None}]
    alter("plain", *(quota(it, rate) for it in entities))
    alter("other keys", quota(user, ("consumer_byte_rate", 5000), ("request_percentage", 12.5)))
    alter("dry run", quota(user, (WRITE_RATE, 7)), ValidateOnly=True)
    alter("unknown key", quota(user, ("colour", 1)))
    alter("a key twice", quota(user, rate, rate))
    alter("an entity twice", quota(user, rate), quota(user, rate))
    for value in 0, -1, 1.5:
        alter(f"a rate of {value}", quota(user, (WRITE_RATE, value)))
    alter("no entity", quota({}, rate))
    alter("unknown type", quota({"colour": "red"}, rate))
    alter("empty name", quota({"user": ""}, rate))
    alter("a user and an address", quota(user | {"ip": "127.0.0.1"}, rate))
    alter("an address", quota({"ip": "127.0.0.1"}, ("connection_creation_rate", None)))
    alter("mutations", quota(user, ("controller_mutation_rate", 5)), ValidateOnly=True)
    alter("removing what is not set", quota({"user": "unknown"}, (WRITE_RATE, None)))
    settle(s)
    for strict in False, True:
        describe(f"all, {strict}", Strict=strict)
        describe(f"a user, {strict}", ("user", EXACT, s.name), Strict=strict)
        describe(f"the default, {strict}", ("user", DEFAULT, None), Strict=strict)
        describe(f"any client, {strict}", ("client-id", ANY, None), Strict=strict)
    describe("both", ("user", ANY, None), ("client-id", EXACT, "a"))
    describe("unknown user", ("user", EXACT, "unknown"))
    describe("unknown type", ("colour", ANY, None))
    describe("empty type", ("", ANY, None))
    describe("a type twice", ("user", ANY, None), ("user", DEFAULT, None))
    describe("exact without a name", ("user", EXACT, None))
    describe("the default with a name", ("user", DEFAULT, "a"))
    describe("unknown match", ("user", 9, None))
    describe("addresses", ("ip", ANY, None))
    describe("users and addresses", ("user", ANY, None), ("ip", ANY, None))
    entities.append({"user": ""})
    removals = [(it, None) for it in (WRITE_RATE, "consumer_byte_rate", "request_percentage")]
    alter("removing", *(quota(it, *removals) for it in entities))
    settle(s)
    describe("afterwards")


SCENARIOS = [without_security, credentials, quotas]
