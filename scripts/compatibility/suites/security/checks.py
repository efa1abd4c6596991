"""What every client must be able to do, and be refused."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from compatibility.clients.client import Client, Record
from compatibility.support.report import expect

from .deployment import OPEN, Deployment

# Seconds. A client that keeps trying takes far longer.
PROMPTLY = 10
VALUES = [f"value {it}" for it in range(20)]
RECORDS = [Record(None, it) for it in VALUES]


@contextmanager
def refused(pattern: str) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        if not re.search(pattern, str(error)):
            raise AssertionError(f"expected {pattern!r}, got {error}") from error
    else:
        raise AssertionError(f"expected {pattern!r}, but it was allowed")
    expect(f"refused within {PROMPTLY} s", time.monotonic() - started < PROMPTLY, True)


def round_trip(deployment: Deployment, client: Client, protocol: str = "eager") -> None:
    """The group has the topic's name."""
    topic = deployment.topic()
    client.produce(topic, RECORDS)
    expect("values", client.consume_in_group(topic, topic, protocol, len(VALUES)), VALUES)


def missing_acls(deployment: Deployment, client: Client, for_topic: str, for_group: str) -> None:
    closed, allowed = deployment.topic("closed-"), deployment.topic()
    with refused(for_topic):
        client.produce(closed, RECORDS[:1])
    for protocol in "eager", "consumer":
        with refused(for_topic):
            client.consume_in_group(closed, OPEN + closed + protocol, protocol, 1)
        with refused(for_group):
            client.consume_in_group(allowed, closed, protocol, 1)
