"""Scenarios about logins and ACLs.

A session is a super user on a listener without security. A `Caller` uses the one with SASL.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from compatibility.support.broker import Corelog, kafka
from harness.nodes import free_ports

from ..session import Session, advertised
from ..users import credential
from . import acls, logins, matrix
from .caller import PASSWORD, SASL_PORT_AFTER, USER

SCENARIOS = [*logins.SCENARIOS, *acls.SCENARIOS, *matrix.SCENARIOS]
SHARED = ["sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256", "super.users=User:ANONYMOUS"]
MODULES = "org.apache.kafka.common.security"


def kafka_settings(port: int) -> list[str]:
    clients = f"PLAINTEXT://127.0.0.1:{port},SASL_PLAINTEXT://127.0.0.1:{port + SASL_PORT_AFTER}"
    return [
        *SHARED,
        f"listeners={clients},CONTROLLER://127.0.0.1:{port + 1}",
        f"advertised.listeners={clients}",
        "listener.security.protocol.map="
        "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config="
        f'{MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config="
        f"{MODULES}.scram.ScramLoginModule required;",
    ]


def secure(broker: Corelog) -> None:
    port = free_ports(SASL_PORT_AFTER + 1)
    broker.stop()
    broker.address = f"127.0.0.1:{port}"
    broker.more_listeners = [f"SASL_PLAINTEXT://127.0.0.1:{port + SASL_PORT_AFTER}"]
    broker.settings += [*SHARED, "authorizer.enabled=true"]
    broker.start()


def add_user(address: str) -> None:
    s = Session(address, advertised(address), 0, "")
    s.send("AlterUserScramCredentials", {"Upsertions": [credential(USER, PASSWORD)]})
    s.await_answer("DescribeUserScramCredentials", {"Users": None}, lambda it: it["Results"])


@contextmanager
def secured(broker: Corelog) -> Iterator[str]:
    """Secures the broker, and gives the address of a Kafka that is secured alike."""
    secure(broker)
    port = free_ports(SASL_PORT_AFTER + 1)
    with kafka(kafka_settings(port), port) as peer:
        add_user(broker.address)
        add_user(peer)
        yield peer
