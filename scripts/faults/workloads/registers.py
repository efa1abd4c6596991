"""Redis clients on every node, which race on a few registers and write down what they see.

Each register has a client on each node that only reads, and soon gives up and asks again. So a
leader that is isolated or paused is still being asked when its successor has taken writes.
"""

import json
import logging
import random
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from kafka.partitioner import murmur2

from faults.checkers.history import Anomaly
from harness import resp
from harness.nodes import Node
from harness.workspace import CACHE, SCRIPTS

from .layouts import Aborted, Flushed, Hash, Layout, Pair, String, Torn
from .threads import PARTITIONS, ClientThreads

REGISTERS_TOPIC = "registers"
STRINGS = 3
FLUSHED_DATABASES = 15
CHECKER = CACHE / "go/linearizable"
# Between the values that SET writes. No key is incremented so often, so a value names its SET.
STRIDE = 1_000_000
# In seconds. The clients all start at the same ticks, or their commands would seldom overlap.
TICK = 0.2
# Some writes wait out the 10 s after which a node refuses them.
WAIT, LONG_WAIT, LONG_SHARE = 0.7, 12, 0.2
# What each command is to the checker.
EFFECTS = {"GET": "GET", "GET after WATCH": "GET", "SET": "SET", "INCR": "INCR"}
EFFECTS |= {"WATCH": "CAS", "EVAL": "CAS", "DEL": "CLEAR", "FLUSHDB": "CLEAR"}


class Operation(NamedTuple):
    node: int
    key: str
    # One of the values of EFFECTS, and the key of EFFECTS that the client chose.
    command: str
    chosen: str
    # What CAS compared with.
    expected: int
    # What SET or CAS wrote, or what GET or INCR answered. An absent key is 0.
    value: int
    # "done", "refused" or "unknown".
    outcome: str
    began: int
    ended: int


def build_checker() -> None:
    source = SCRIPTS / "faults/checkers/linearizable"
    subprocess.run(["go", "build", "-buildvcs=false", "-o", CHECKER], cwd=source, check=True)


def port(node: Node) -> int:
    return node.port + 3


def serve_redis(nodes: Sequence[Node]) -> None:
    for node in nodes:
        node.flags += ["--redis-listen", f"{node.host}:{port(node)}"]
        node.flags += ["--redis-topic", REGISTERS_TOPIC]


def key_in(partition: int, prefix: str) -> str:
    names = (f"{prefix}-{it}" for it in count())
    return next(it for it in names if (murmur2(it.encode()) & 0x7FFFFFFF) % PARTITIONS == partition)


@contextmanager
def connected(node: Node, register: Layout) -> Iterator[resp.Connection]:
    with closing(resp.Connection(node.host, port(node), WAIT)) as connection:
        if isinstance(register, Flushed):
            connection.ask(b"SELECT", b"%d" % register.database)
        yield connection


def perform(
    connection: resp.Connection, register: Layout, command: str, expected: int, value: int
) -> tuple[str, int]:
    """Returns what the command turned out to be to the checker, and its value."""
    match command, register:
        case "GET", _:
            value = register.get(connection)
        case "GET after WATCH", Pair() as pair:
            value = pair.watch(connection, random.choice([pair.string, pair.hash]))
        case "SET" | "WATCH", _:
            register.set(connection, value)
        case "INCR", _:
            value = register.incr(connection)
        case "EVAL", Pair() as pair:
            if (found := pair.compare_and_set(connection, expected, value)) != expected:
                return "GET", found
        case "DEL" | "FLUSHDB", Hash() | Flushed() as cleared:
            cleared.clear(connection)
        case _:
            raise ValueError(f"{register.name} has no {command}")
    return EFFECTS[command], value


class Registers(ClientThreads):
    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__("", REGISTERS_TOPIC)
        self.nodes, self.values = nodes, count(STRIDE, STRIDE)
        self.operations: list[Operation] = []
        self.torn: list[str] = []
        self.in_use: list[Layout] = []
        self.unread: list[tuple[Node, Layout]] = []
        self.generations, self.has_all_commands = count(), False
        self.renew()
        self.start_clients(range(STRINGS))

    def use_all_commands(self) -> None:
        """Adds hashes, transactions, scripts and flushes, which release 0.1.0 lacks."""
        self.has_all_commands = True
        self.renew()
        self.start_clients(range(STRINGS, len(self.in_use)))

    def start_clients(self, slots: range) -> None:
        for node, slot in product(self.nodes, slots):
            for commands in ["GET"], self.in_use[slot].writes:
                self.writers.append(self.spawn(self.race, node, slot, commands))

    def renew(self) -> None:
        """Moves on to new keys, since each unanswered INCR can hide a repeated one on its key."""
        generation = next(self.generations)

        def key(slot: int, role: str) -> str:
            return key_in((generation * STRINGS + slot) % PARTITIONS, f"{role}-{generation}-{slot}")

        fresh: list[Layout] = [String(key(it, "string")) for it in range(STRINGS)]
        if self.has_all_commands:
            # A late flush would hit new keys too, so a database keeps its keys and its history.
            database = 1 + generation % FLUSHED_DATABASES
            string, hash = (key_in(database % PARTITIONS, it) for it in ("pair", "copy"))
            fresh += [Hash(key(3, "hash")), Pair(key(4, "pair"), key(4, "copy"))]
            fresh += [Flushed(string, hash, database)]
        self.renewed_at, self.in_use = len(self.operations), fresh
        self.unread += product(self.nodes, fresh)

    def race(self, node: Node, slot: int, commands: Sequence[str]) -> None:
        while not self.stop_writing.is_set():
            register = self.in_use[slot]
            try:
                with connected(node, register) as connection:
                    while self.in_use[slot] is register and not self.await_tick():
                        self.act(node, connection, random.choice(commands), register)
            except OSError:
                self.stop_writing.wait(TICK)

    def await_tick(self) -> bool:
        """Returns whether the clients should stop."""
        return self.stop_writing.wait(TICK - time.monotonic() % TICK)

    def act(self, node: Node, connection: resp.Connection, command: str, register: Layout) -> None:
        """WATCH and EVAL first read the number that they then expect."""
        expected: int | None = 0
        if command in ("WATCH", "EVAL"):
            reading = "GET after WATCH" if command == "WATCH" else "GET"
            expected = self.attempt(node, connection, reading, register)
        if expected is not None:
            self.attempt(node, connection, command, register, expected)

    def attempt(
        self,
        node: Node,
        connection: resp.Connection,
        command: str,
        register: Layout,
        expected: int = 0,
    ) -> int | None:
        """Returns the operation's value if it was done."""
        waits_long = not command.startswith("GET") and random.random() < LONG_SHARE
        connection.socket.settimeout(LONG_WAIT if waits_long else WAIT)
        value = next(self.values) if command in ("SET", "WATCH", "EVAL") else 0
        effect, outcome, began = EFFECTS[command], "unknown", time.monotonic_ns()
        try:
            effect, value = perform(connection, register, command, expected, value)
            outcome = "done"
        except Aborted:
            outcome = "refused"
        except Torn as copies:
            self.torn.append(f"{command} of {register.name} on node {node.id} found {copies}")
        except resp.Refused as error:
            logging.info("node %d answered %s %s with %s", node.id, command, register.name, error)
            # A flush that one partition refuses may have emptied another.
            if "may or may not be stored" not in str(error) and command != "FLUSHDB":
                outcome = "refused"
        finally:
            what = node.id, register.name, effect, command, expected, value
            self.operations.append(Operation(*what, outcome, began, time.monotonic_ns()))
        return value if outcome == "done" else None

    def stalled(self) -> str | None:
        """Reports a problem unless each key in use has been read and written through each node."""
        self.check_clients()
        names = [it.name for it in self.in_use]
        wanted = product([it.id for it in self.nodes], names, ["reads", "writes"])
        done = (it for it in self.operations[self.renewed_at :] if it.outcome == "done")
        served = {(it.node, it.key, "reads" if it.command == "GET" else "writes") for it in done}
        idle = set(wanted) - served
        return f"Redis clients get no answer for {min(idle)}" if idle else None

    def behind(self) -> str | None:
        """Reads every key through each node, and reports a problem until all have answered."""
        self.check_clients()
        with suppress(OSError):
            while self.unread:
                node, register = self.unread[-1]
                with connected(node, register) as connection:
                    if self.attempt(node, connection, "GET", register) is None:
                        break
                self.unread.pop()
        return f"{len(self.unread)} last reads of Redis keys get no answer" if self.unread else None

    def summary(self) -> str:
        counts = Counter((it.outcome, it.chosen) for it in self.operations)
        parts = (f"{total} {command} {it}" for (it, command), total in sorted(counts.items()))
        return f"Redis, on {len({it.key for it in self.operations})} keys: {', '.join(parts)}"

    def check(self, folder: Path) -> list[Anomaly]:
        path = folder / "registers.json"
        path.write_text(json.dumps([it._asdict() for it in self.operations]))
        verdicts = subprocess.check_output([CHECKER, path], text=True).splitlines()
        anomalies = [Anomaly("not shown to be linearizable", it) for it in verdicts]
        return anomalies + [Anomaly("half of an atomic write", it) for it in self.torn]
