"""Logins that fail, and requests out of turn."""

from contextlib import closing

from ..session import Session
from .caller import PASSWORD, USER, Caller

RIGHT = f"\0{USER}\0{PASSWORD}"
FIRST_MESSAGES = {
    "right": ("PLAIN", RIGHT),
    "as oneself": ("PLAIN", USER + RIGHT),
    "as another": ("PLAIN", "bo" + RIGHT),
    "wrong password": ("PLAIN", RIGHT + "!"),
    "unknown user": ("PLAIN", f"\0bo\0{PASSWORD}"),
    "no password": ("PLAIN", f"\0{USER}\0"),
    "malformed": ("PLAIN", USER),
    "empty": ("PLAIN", ""),
    "malformed SCRAM": ("SCRAM-SHA-256", USER),
}


def is_served(caller: Caller, case: str) -> None:
    caller.note("Metadata", case, {"Served": bool(caller.send("Metadata", {}).get("Brokers"))})


def handshakes(s: Session) -> None:
    for mechanism in "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "plain", "":
        with closing(Caller(s)) as caller:
            caller.ask("SaslHandshake", f"for {mechanism!r}", Mechanism=mechanism)
    s.greatest_age = 1


def logging_in(s: Session) -> None:
    for case, (mechanism, message) in FIRST_MESSAGES.items():
        with closing(Caller(s)) as caller:
            caller.send("SaslHandshake", {"Mechanism": mechanism})
            caller.ask("SaslAuthenticate", case, AuthBytes=message.encode())
            is_served(caller, f"after {case}")
    s.greatest_age = 2


def out_of_turn(s: Session) -> None:
    with closing(Caller(s)) as caller:
        is_served(caller, "before a handshake")
    with closing(Caller(s)) as caller:
        caller.ask("SaslAuthenticate", "before a handshake", AuthBytes=RIGHT.encode())
    with closing(Caller(s)) as caller:
        caller.send("SaslHandshake", {"Mechanism": "PLAIN"})
        is_served(caller, "before a login")
    with closing(Caller(s)) as caller:
        caller.send("SaslHandshake", {"Mechanism": "PLAIN"})
        caller.ask("SaslHandshake", "twice", Mechanism="PLAIN")
    with closing(Caller(s).log_in()) as caller:
        caller.ask("SaslAuthenticate", "after a login", AuthBytes=RIGHT.encode())
    with closing(Caller(s).log_in()) as caller:
        caller.ask("SaslHandshake", "to log in again", Mechanism="PLAIN")
    s.greatest_age = 0


SCENARIOS = [handshakes, logging_in, out_of_turn]
