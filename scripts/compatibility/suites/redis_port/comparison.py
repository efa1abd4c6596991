"""The same random commands go to corelog and to redis-server, and the replies must match.

That includes each reply's type and each error's text. COMPAT_SEED repeats a run.
"""

import os
import random
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from compatibility.clients.client import TIMEOUT
from compatibility.support.report import Report, eventually, expect
from harness.nodes import free_ports

from .commands import FAR, PATTERNS, Commands
from .served import HOST, Served
from .wire import Command, Connection, Reply

ROUNDS = 10
PIPELINES_PER_ROUND = 25
PIPELINE_LENGTHS = [1, 1, 2, 10, 60]
# The commands whose replies depend on a clock, with their units in a second.
CLOCKED = {b"TTL": 1, b"PTTL": 1000, b"EXPIRETIME": 1, b"PEXPIRETIME": 1000}


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    port, log = free_ports(1), folder / "redis.log"
    command = ["setpriv", "--pdeathsig", "KILL", "redis-server", "--bind", HOST]
    command += ["--port", str(port), "--save", "", "--databases", "1"]
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output) as process:
        try:
            eventually("redis-server is ready", lambda: "Ready to accept" in log.read_text(), True)
            yield port
        finally:
            process.kill()


def run(table: Served, folder: Path, report: Report) -> None:
    seed = int(os.environ.get("COMPAT_SEED") or random.randrange(10**9))
    for protocol in (2, 3):
        name = f"{table.topic} table, RESP{protocol}: as redis-server, with COMPAT_SEED={seed}"
        with report.check(name), ExitStack() as stack:
            ports = [stack.enter_context(redis_server(folder)), *table.ports]
            redis, *nodes = (stack.enter_context(closing(Connection(it, protocol))) for it in ports)
            if leftovers := nodes[0].scan():
                nodes[0].call(b"DEL", *leftovers)
            compare(redis, nodes, Commands(seed + protocol))


def compare(redis: Connection, nodes: Sequence[Connection], commands: Commands) -> None:
    choose = commands.random.choice
    for _ in range(ROUNDS):
        for _ in range(PIPELINES_PER_ROUND):
            sent = [commands.next() for _ in range(choose(PIPELINE_LENGTHS))]
            compare_pipeline(redis, choose(nodes), sent)
        node, count = choose(nodes), choose([b"1", b"3", b"100"])
        for pattern in PATTERNS:
            options = (b"MATCH", pattern, b"COUNT", count)
            expect(f"SCAN {options!r:.80}", node.scan(*options), redis.scan(*options))
        # Redis counts an expired key until something, such as the scan, has come across it.
        compare_pipeline(redis, node, [[b"DBSIZE"], *([b"GET", it] for it in sorted(redis.scan()))])


def compare_pipeline(redis: Connection, node: Connection, sent: Sequence[Command]) -> None:
    for command, got, wanted in zip(sent, node.pipeline(sent), redis.pipeline(sent), strict=True):
        if not is_same_time(command[0].upper(), got, wanted):
            expect(" ".join(f"{it!r:.40}" for it in command), got, wanted)


def is_same_time(name: bytes, got: Reply, wanted: Reply) -> bool:
    """The servers ran the commands at slightly different times. Absolute expiries must be equal."""
    if name not in CLOCKED or (got.mark, wanted.mark) != (b":", b":") or wanted.content < 0:
        return False
    is_absolute = name.endswith(b"TIME") and wanted.content >= FAR * CLOCKED[name]
    return not is_absolute and abs(got.content - wanted.content) <= TIMEOUT * CLOCKED[name]
