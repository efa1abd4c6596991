"""Shows two effects of clients' retries on Apache Kafka and on corelog, and fails if they differ.

The checks of scripts/chaos allow for exactly these. It needs what scripts/kafka-peer needs.
"""

import os
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import Producer

from faults.checkers import views
from faults.workloads.threads import RETRY_FOREVER
from harness import wire
from harness.command_line import Parser
from harness.kafka_peer import PEER
from harness.nodes import TIMEOUT, Cluster, free_ports, on_loopback, share_cpus
from harness.workspace import CACHE, release_binary, scratch

OFFSET_COMMIT, OFFSET_FETCH, FIND_COORDINATOR, JOIN, LEAVE, SYNC = 8, 9, 10, 11, 13, 14
TOPIC = "retries"
SETTINGS = ["group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"]

T = TypeVar("T")


class Brokers(NamedTuple):
    # Of node 1, which leads the topic.
    port: int
    # The process of node 2, which follows it.
    follower: int


@contextmanager
def kafka() -> Iterator[Brokers]:
    def peer(*words: object) -> str:
        return subprocess.check_output([PEER, *map(str, words)], text=True)

    first = free_ports(4)
    second = [
        "node.id=2",
        "process.roles=broker",
        f"listeners=PLAINTEXT://127.0.0.1:{first + 2}",
        f"controller.quorum.voters=1@127.0.0.1:{first + 1}",
    ]
    with ExitStack() as stack:
        for port, own in (first, []), (first + 2, second):
            stack.callback(peer, "stop", "--port", port)
            peer("start", "--port", port, "--jvm", "-XX:TieredStopAtLevel=1", *SETTINGS, *own)
        yield Brokers(first, int(peer("pid", "--port", first + 2)))


@contextmanager
def corelog(binary: Path) -> Iterator[Brokers]:
    with scratch(CACHE) as folder:
        nodes = on_loopback(2, folder)
        share_cpus(nodes, 1)
        settings = [*SETTINGS, "broker.session.timeout.ms=9000"]
        with closing(Cluster(binary, nodes, [f"--set={it}" for it in settings])) as cluster:
            cluster.start()
            assert nodes[1].process
            yield Brokers(nodes[0].port, nodes[1].process.pid)


def eventually(attempt: Callable[[], T]) -> T:
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with suppress(wire.Refused):
            return attempt()
        time.sleep(0.2)
    return attempt()


def implied_acknowledgement(brokers: Brokers, connection: wire.Connection) -> list[str]:
    """One batch times out while a follower is paused, and the batch behind it succeeds."""
    reports: dict[str, object] = {}

    def note(error: object, message: Any) -> None:
        reports[message.value().decode()] = error or f"success at offset {message.offset()}"

    own = {"bootstrap.servers": f"127.0.0.1:{brokers.port}", "request.timeout.ms": 2000}
    producer = Producer(own | RETRY_FOREVER | {"log_level": 0})
    producer.produce(TOPIC, "first", on_delivery=note)
    producer.flush(TIMEOUT)
    os.kill(brokers.follower, signal.SIGSTOP)
    try:
        for value in "timed out", "next":
            producer.produce(TOPIC, value, on_delivery=note)
            time.sleep(1.3)
    finally:
        os.kill(brokers.follower, signal.SIGCONT)
    producer.flush(TIMEOUT)
    log = views.read(connection, TOPIC, 0).records
    return [
        f"offset {at} holds {it.value!r}, and librdkafka reported {reports[str(it.value)]}"
        for at, it in log.items()
    ]


def late_commit(brokers: Brokers, any_node: wire.Connection, *, leaves: bool) -> str:
    """The last byte of a commit is held back until its repeat and a later one have succeeded."""
    group = wire.string(f"leaves-{leaves}")

    def call(connection: wire.Connection, key: int, version: int, body: bytes) -> wire.Fields:
        response = connection.call(key, version, group + body)
        at = {JOIN: 4, OFFSET_COMMIT: len(response) - 2, OFFSET_FETCH: len(response) - 2}
        wire.check(f"call {key}", response, at.get(key, 0))
        return wire.Fields(response)

    def in_topic(partition: bytes) -> bytes:
        return wire.array([wire.string(TOPIC) + wire.array([partition])])

    it = eventually(lambda: call(any_node, FIND_COORDINATOR, 0, b""))
    _error, _node, _host, port = it.number(2), it.number(), it.string(), it.number()
    with closing(wire.Connection(port)) as new, closing(wire.Connection(port)) as old:
        protocols = wire.string("test") + wire.array([wire.string("any") + wire.array([])])
        join = struct.pack(">ii", 30_000, 30_000) + wire.string("") + protocols
        it = eventually(lambda: call(new, JOIN, 2, join))
        _throttle, _error, generation = it.number(), it.number(2), it.read(4)
        _protocol, _leader, member = it.string(), it.string(), wire.string(it.string())
        call(new, SYNC, 0, generation + member + wire.array([member + wire.array([])]))

        def commit(offset: int) -> bytes:
            partition = struct.pack(">iq", 0, offset) + wire.string("")
            return generation + member + struct.pack(">q", -1) + in_topic(partition)

        late = wire.frame(OFFSET_COMMIT, 2, group + commit(1))
        old.socket.sendall(late[:-1])
        for offset in 1, 3:
            call(new, OFFSET_COMMIT, 2, commit(offset))
        if leaves:
            call(new, LEAVE, 0, member)
        old.socket.sendall(late[-1:])
        code = int.from_bytes(old.responses.read(int.from_bytes(old.responses.read(4)))[-2:])
        it = call(new, OFFSET_FETCH, 1, in_topic(struct.pack(">i", 0)))
    _topics, _name, _partitions, _index = it.number(), it.string(), it.number(), it.number()
    return (
        f"a commit of 1 arrives after one of 3, and its member {'left' if leaves else 'stays'}: "
        f"error code {code}, and the offset is {it.number(8)}"
    )


def observe(name: str, brokers: Brokers) -> list[str]:
    with closing(wire.Connection(brokers.port)) as connection:
        eventually(lambda: connection.place_topic(TOPIC, [[1, 2]], {}))
        seen = implied_acknowledgement(brokers, connection)
        seen += [late_commit(brokers, connection, leaves=it) for it in (False, True)]
    print(name, *seen, sep="\n  ", flush=True)
    return seen


def main() -> None:
    parser = Parser("compare-retries", __doc__, "--binary target/debug/corelog")
    parser.add_binary()
    with corelog(release_binary(parser.parse_args().binary)) as brokers:
        ours = observe("corelog", brokers)
    with kafka() as brokers:
        theirs = observe("Kafka", brokers)
    if ours != theirs:
        raise SystemExit("scripts/compare-retries: corelog and Kafka differ")


if __name__ == "__main__":
    main()
