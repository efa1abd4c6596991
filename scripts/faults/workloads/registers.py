"""Redis clients on every node, which race on a few keys and write down what they see.

Each key has a client on each node that only reads, and soon gives up and asks again. So a leader
that is isolated or paused is still being asked when its successor has taken writes.
"""

import json
import logging
import random
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from kafka.partitioner import murmur2

from faults.checkers.history import Anomaly
from harness import resp
from harness.nodes import Node
from harness.workspace import CACHE, SCRIPTS

from .threads import PARTITIONS, ClientThreads

REGISTERS_TOPIC = "registers"
KEYS = 3
CHECKER = CACHE / "go/linearizable"
# Between the values that SET writes. No key is incremented so often, so a value names its SET.
STRIDE = 1_000_000
# In seconds. The clients all start at the same ticks, or their commands would seldom overlap.
TICK = 0.2
# Some writes wait out the 10 s after which a node refuses them.
WAIT, LONG_WAIT, LONG_SHARE = 0.7, 12, 0.2


class Operation(NamedTuple):
    node: int
    key: str
    command: str
    # What SET wrote, or what GET or INCR answered. An absent key is 0.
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


class Registers(ClientThreads):
    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__("", REGISTERS_TOPIC)
        self.nodes, self.values = nodes, count(STRIDE, STRIDE)
        self.operations: list[Operation] = []
        # The last KEYS are in use.
        self.keys: list[str] = []
        self.unread: list[tuple[Node, str]] = []
        self.renew()
        for node, slot, commands in product(nodes, range(KEYS), [["GET"], ["SET", "INCR", "INCR"]]):
            self.writers.append(self.spawn(self.race, node, slot, commands))

    def renew(self) -> None:
        """Moves on to new keys, since each unanswered INCR can hide a repeated one on its key."""
        numbers = range(len(self.keys), len(self.keys) + KEYS)
        fresh = [key_in(it % PARTITIONS, str(it)) for it in numbers]
        self.renewed_at = len(self.operations)
        self.keys += fresh
        self.unread += product(self.nodes, fresh)

    def race(self, node: Node, slot: int, commands: list[str]) -> None:
        while not self.stop_writing.wait(TICK):
            with (
                suppress(OSError),
                closing(resp.Connection(node.host, port(node), WAIT)) as connection,
            ):
                while not self.stop_writing.wait(TICK - time.monotonic() % TICK):
                    self.attempt(node, connection, random.choice(commands), self.keys[slot - KEYS])

    def attempt(self, node: Node, connection: resp.Connection, command: str, key: str) -> bool:
        waits_long = command != "GET" and random.random() < LONG_SHARE
        connection.socket.settimeout(LONG_WAIT if waits_long else WAIT)
        value = next(self.values) if command == "SET" else 0
        words = [command, key, str(value)] if value else [command, key]
        outcome, began = "unknown", time.monotonic_ns()
        try:
            reply = connection.ask(*map(str.encode, words))
            value, outcome = value or int(reply or 0), "done"
        except resp.Refused as error:
            logging.info("node %d answered %s with %s", node.id, " ".join(words), error)
            if "may or may not be stored" not in str(error):
                outcome = "refused"
        finally:
            ended = time.monotonic_ns()
            self.operations.append(Operation(node.id, key, command, value, outcome, began, ended))
        return outcome == "done"

    def stalled(self) -> str | None:
        """Reports a problem unless each key in use has been read and written through each node."""
        self.check_clients()
        wanted = product([it.id for it in self.nodes], self.keys[-KEYS:], ["GET", "INCR"])
        recent = self.operations[self.renewed_at :]
        idle = set(wanted) - {it[:3] for it in recent if it.outcome == "done"}
        return f"Redis clients get no answer for {min(idle)}" if idle else None

    def behind(self) -> str | None:
        """Reads every key through each node, and reports a problem until all have answered."""
        self.check_clients()
        with suppress(OSError):
            while self.unread:
                node, key = self.unread[-1]
                with closing(resp.Connection(node.host, port(node), WAIT)) as connection:
                    if not self.attempt(node, connection, "GET", key):
                        break
                self.unread.pop()
        return f"{len(self.unread)} last reads of Redis keys get no answer" if self.unread else None

    def summary(self) -> str:
        counts = Counter((it.outcome, it.command) for it in self.operations)
        parts = (f"{total} {command} {it}" for (it, command), total in sorted(counts.items()))
        return f"Redis, on {len(self.keys)} keys: {', '.join(parts)}"

    def check(self, folder: Path) -> list[Anomaly]:
        path = folder / "registers.json"
        path.write_text(json.dumps([it._asdict() for it in self.operations]))
        verdicts = subprocess.check_output([CHECKER, path], text=True).splitlines()
        return [Anomaly("not shown to be linearizable", it) for it in verdicts]
