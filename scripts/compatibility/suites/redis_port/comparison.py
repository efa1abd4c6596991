"""The same random commands go to corelog and to redis-server, and the replies must match.

That includes each reply's type and each error's text. COMPAT_SEED repeats a run.
"""

import os
import random
import subprocess
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path

from compatibility.support.report import Report, eventually, expect
from harness.nodes import free_ports

from .commands import DATABASES, PATTERNS
from .episodes import Episodes
from .replies import agree, groups
from .served import HOST, Served
from .wire import Command, Connection, Reply

ROUNDS = 6
EPISODES_PER_ROUND = 50
# A failure shows this many of the commands before it.
SHOWN = 12
DESCRIBED = b"GET SET MSET DEL HSET HGETALL RENAME COPY EVAL WATCH EXEC FLUSHDB NOTHING".split()
WITH_KEYS = [b"SET a 1", b"MSET a 1 b 2", b"RENAME a b", b"EVAL x 2 a b c", b"PING a", b"GET a b"]


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    port, log = free_ports(1), folder / "redis.log"
    command = ["setpriv", "--pdeathsig", "KILL", "redis-server", "--bind", HOST]
    command += ["--port", str(port), "--save", ""]
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output) as process:
        try:
            eventually("redis-server is ready", lambda: "Ready to accept" in log.read_text(), True)
            yield port
        finally:
            process.kill()


class Client:
    """A connection to each server. Both are always in the same state."""

    def __init__(self, node: Connection, redis: Connection, history: deque[str]) -> None:
        self.node, self.redis, self.history = node, redis, history
        self.queued: list[Command] = []

    def send(self, sent: Sequence[Command]) -> None:
        replies = zip(sent, self.node.pipeline(sent), self.redis.pipeline(sent), strict=True)
        for command, got, wanted in replies:
            name = command[0].upper()
            self.history.append(f"client {self.node.socket.fileno()}: {spelled(command)}")
            if name == b"EXEC" and all(isinstance(it.content, list) for it in (got, wanted)):
                expect("replies to EXEC", len(got.content), len(wanted.content))
                for each in zip(self.queued, got.content, wanted.content, strict=True):
                    self.compare(*each)
            else:
                self.compare(command, got, wanted)
            if wanted == (b"+", b"QUEUED"):
                self.queued.append(command)
            elif name == b"MULTI" and wanted.mark == b"+":
                self.queued = []

    def compare(self, command: Command, got: Reply, wanted: Reply) -> None:
        if not agree(command, got, wanted):
            problem = f"{spelled(command)}: expected {wanted!r:.300}, got {got!r:.300}, after"
            raise AssertionError("\n            ".join([problem, *self.history]))


def spelled(command: Command) -> str:
    return " ".join(f"{repr(it)[1:]:.60}" for it in command)


def run(table: Served, folder: Path, report: Report) -> None:
    seed = int(os.environ.get("COMPAT_SEED") or random.randrange(10**9))
    for protocol in (2, 3):
        name = f"{table.topic} table, RESP{protocol}: as redis-server, with COMPAT_SEED={seed}"
        with report.check(name), ExitStack() as stack:
            redis, history = stack.enter_context(redis_server(folder)), deque[str](maxlen=SHOWN)
            clients = []
            for port in [*table.ports, table.ports[0]]:
                both = (
                    stack.enter_context(closing(Connection(it, protocol))) for it in (port, redis)
                )
                clients.append(Client(next(both), next(both), history))
            clients[0].send([[b"FLUSHALL"], [b"SCRIPT", b"FLUSH"]])
            compare(clients, Episodes(table, seed + protocol))
            compare_descriptions(clients[0])


def compare(clients: Sequence[Client], episodes: Episodes) -> None:
    for _ in range(ROUNDS):
        for _ in range(EPISODES_PER_ROUND):
            two = episodes.random.sample(clients, 2)
            for who, sent in episodes.next():
                two[who].send(sent)
        for database in reversed(DATABASES):
            for client in clients:
                client.send([[b"SELECT", database]])
            compare_database(clients, episodes.random)


def compare_database(clients: Sequence[Client], chance: random.Random) -> None:
    client, count = chance.choice(clients), chance.choice([b"1", b"3", b"100"])
    filters = [(b"MATCH", it) for it in chance.sample(PATTERNS, 3)]
    for chosen in [*filters, (b"TYPE", chance.choice([b"hash", b"string", b"list"]))]:
        options = (*chosen, b"COUNT", count)
        # Each page comes from the next node.
        found = scan([it.node for it in clients], options)
        expect(f"SCAN {options!r:.80}", found, scan([client.redis], options))
    # Redis counts an expired key until something, such as the scan, has come across it.
    keys = sorted(scan([client.redis], []))
    reads = [[it, key] for key in keys for it in (b"GET", b"HGETALL", b"PEXPIRETIME")]
    client.send([[b"DBSIZE"], *reads])
    for key in sorted(scan([client.redis], [b"TYPE", b"hash"])):
        pairs = groups(client.redis.call(b"HGETALL", key), 2)
        chosen_fields = client.node.call(b"HRANDFIELD", key, b"-3").content
        expect("unknown random fields", set(chosen_fields) - {it for it, _ in pairs}, set())


def scan(connections: Sequence[Connection], options: Command) -> set[bytes]:
    """The keys of one whole iteration."""
    cursor, found, turns = b"0", set[bytes](), cycle(connections)
    while True:
        reply = next(turns).call(b"SCAN", cursor, *options)
        if reply.mark != b"*":
            raise AssertionError(f"SCAN {cursor!r} {options} gave {reply}")
        cursor, keys = (it.content for it in reply.content)
        found.update(it.content for it in keys)
        if cursor == b"0":
            return found


def compare_descriptions(client: Client) -> None:
    """What a cluster client or a proxy needs: the name, the arity and where the keys are."""

    def essentials(connection: Connection) -> list[object]:
        found = connection.call(b"COMMAND", b"INFO", *DESCRIBED).content
        return [
            it.content[:2] + it.content[3:6] if it.content not in (-1, b"") else it for it in found
        ]

    pairs = zip(DESCRIBED, essentials(client.node), essentials(client.redis), strict=True)
    for name, got, wanted in pairs:
        expect(f"COMMAND INFO {name!r}", got, wanted)
    client.send([[b"COMMAND", b"GETKEYS", *it.split()] for it in WITH_KEYS])
