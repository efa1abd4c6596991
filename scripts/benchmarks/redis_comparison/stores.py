"""corelog and Redis as servers of the Redis protocol, and Redis's own tools as their load.

Each server has its own process group, and ends with this process.
"""

import csv
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.systems.corelog import Corelog
from benchmarks.systems.system import TIMEOUT
from harness import resp
from harness.workspace import free_port_pair, pinned

LAUNCHER = ["setsid", "setpriv", "--pdeathsig", "KILL"]


def key(number: int) -> bytes:
    """As redis-benchmark names them."""
    return b"key:%012d" % number


@dataclass(frozen=True)
class Store:
    name: str
    pid: int
    port: int
    load_cpu: int
    broker: Corelog | None = None

    def tool(self, program: str, *arguments: object) -> list[str]:
        return pinned(self.load_cpu, program, "-h", "127.0.0.1", "-p", self.port, *arguments)

    def connect(self) -> closing[resp.Connection]:
        return closing(resp.Connection("127.0.0.1", self.port, TIMEOUT))

    def counter(self, name: str) -> float:
        """One of corelog's metrics, and 0 for Redis."""
        return self.broker.counters([name])[name] if self.broker else 0

    def fill(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        command, pipe = self.tool("redis-cli", "--pipe"), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=1 << 16) as loader:
            assert loader.stdin
            loader.stdin.writelines(resp.command(b"SET", *it) for it in entries)
            report = loader.communicate()[0].decode()
        if loader.returncode or not re.search(r"^errors: 0,", report, re.MULTILINE):
            raise SystemExit(f"{self.name} did not take every key:\n{report}")

    def benchmark(self, command: str, requests: int, keys: int, pipeline: int = 1) -> float:
        """Commands a second. An error reply ends redis-benchmark, and so this script."""
        load = ["-t", command, "-n", requests, "-r", keys, "-P", pipeline, "--csv"]
        done = subprocess.run(self.tool("redis-benchmark", *load), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"redis-benchmark failed on {self.name}:\n{done.stderr}")
        return float(next(csv.DictReader(done.stdout.splitlines()))["rps"])

    def freeze(self) -> None:
        os.killpg(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)


@contextmanager
def corelog(
    binary: Path, folder: Path, cpu: int, load_cpu: int, flags: list[str]
) -> Iterator[Store]:
    port = free_port_pair()
    flags = [*flags, "--redis-listen", f"127.0.0.1:{port}", "--redis-topic", "table"]
    broker = Corelog(folder, cpu, pinned(cpu, *LAUNCHER, binary), flags, serves_metrics=True)
    try:
        broker.ensure_running()
        yield Store("corelog", broker.pid, port, load_cpu, broker)
    finally:
        broker.discard_data()


@contextmanager
def redis(folder: Path, cpu: int, load_cpu: int) -> Iterator[Store]:
    port, log = free_port_pair(), folder / "redis.log"
    flags = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--logfile", log]
    flags += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
    log.touch()
    with subprocess.Popen(pinned(cpu, *LAUNCHER, "redis-server", *flags)) as server:
        try:
            deadline = time.monotonic() + TIMEOUT
            while "Ready to accept" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"redis-server did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield Store("Redis", server.pid, port, load_cpu)
        finally:
            # With the child that may be rewriting its log.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.kill()
