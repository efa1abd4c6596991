"""corelog, Redis and Valkey as servers of the Redis protocol, and load/redis as their client.

Each server listens on loopback alone, has its own process group, and ends with this process.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks.measurement.accounting import process_cpu, stat_fields, stat_seconds
from benchmarks.measurement.order import rotated
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.system import TIMEOUT
from harness import resp
from harness.workspace import (
    SCRIPTS,
    apt_install,
    conda_install,
    free_port_pair,
    go_build,
    pinned,
)

LAUNCHER = ["setsid", "setpriv", "--pdeathsig", "KILL"]
VALKEY_VERSION = "9.1.0"
TOPIC = "table"

Side = TypeVar("Side")
Result = TypeVar("Result")


@cache
def load_program() -> Path:
    return go_build(SCRIPTS / "benchmarks/load/redis", "redis-load")


@cache
def peer_programs() -> dict[str, str]:
    """By name and version."""
    apt_install("redis-server")
    version = subprocess.check_output(["redis-server", "--version"], text=True)
    valkey = conda_install("valkey-server", VALKEY_VERSION) / "valkey-server"
    return {
        f"Redis {re.findall(r'v=([0-9.]+)', version)[0]}": "redis-server",
        f"Valkey {VALKEY_VERSION}": str(valkey),
    }


class Run(NamedTuple):
    operations: int
    seconds: float
    per_second: float
    client_cores: float


@dataclass(frozen=True)
class Store:
    name: str
    pid: int
    port: int
    load_cpu: int

    def connect(self) -> closing[resp.Connection]:
        return closing(resp.Connection("127.0.0.1", self.port, TIMEOUT))

    def load(self, workload: str, **flags: object) -> Run:
        """A wrong reply ends this script."""
        words = [f"-{key.replace('_', '-')}={it}" for key, it in flags.items()]
        command = pinned(self.load_cpu, load_program(), f"-port={self.port}", *words, workload)
        done = subprocess.run(command, stdout=subprocess.PIPE)
        if done.returncode:
            raise SystemExit(f"{workload} failed on {self.name}; see the message above")
        return Run(**json.loads(done.stdout))

    def fill(self, keys: int, workload: str = "set", **flags: object) -> None:
        """Writes every key, in long pipelines, which corelog stores as large batches."""
        self.load(workload, once=True, keys=keys, clients=4, pipeline=1000, **flags)

    def cpu(self) -> float:
        """Of all its threads and children. Freeze a server that may reap a child meanwhile."""
        total = 0.0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if stat_fields(path, 5) == [self.pid]:
                    total += process_cpu(int(path.parent.name)) + stat_seconds(path, 16, 17)
        return total

    def freeze(self) -> None:
        os.killpg(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)


@dataclass(frozen=True)
class CorelogStore(Store):
    broker: Corelog

    def counter(self, name: str) -> float:
        return self.broker.counters([name])[name]


@dataclass(frozen=True)
class Rig:
    """Starts the servers of one part. A server's data is removed when it ends."""

    options: argparse.Namespace
    binary: Path
    folder: Path

    @contextmanager
    def corelog(self, *flags: str) -> Iterator[CorelogStore]:
        cpu, port = self.options.broker_cpu, free_port_pair()
        words = [*flags, "--redis-listen", f"127.0.0.1:{port}", "--redis-topic", TOPIC]
        words += [word for it in self.options.set for word in ("--set", it)]
        command = pinned(cpu, *LAUNCHER, self.binary)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            broker = Corelog(Path(folder), cpu, command, words, serves_metrics=True)
            with closing(broker):
                broker.ensure_running()
                yield CorelogStore("corelog", broker.pid, port, self.options.load_cpu, broker)

    @contextmanager
    def peer(self, name: str, *flags: str) -> Iterator[Store]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            port, log = free_port_pair(), Path(folder) / "log"
            # Both would listen on every address by default, and have no other listener.
            words = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--logfile", log]
            words += ["--save", "", "--appendonly", "yes", "--appendfsync", "always", *flags]
            command = pinned(self.options.broker_cpu, *LAUNCHER, peer_programs()[name], *words)
            log.touch()
            with subprocess.Popen(command) as server:
                try:
                    deadline = time.monotonic() + TIMEOUT
                    while "Ready to accept" not in log.read_text():
                        if server.poll() is not None or time.monotonic() > deadline:
                            raise SystemExit(f"{name} did not start:\n{log.read_text()}")
                        time.sleep(0.01)
                    yield Store(name, server.pid, port, self.options.load_cpu)
                finally:
                    # With the child that may be rewriting its log.
                    with suppress(ProcessLookupError):
                        os.killpg(server.pid, signal.SIGKILL)
                    server.kill()

    def rounds(
        self, sides: Sequence[Side], turn: Callable[[Side], Result]
    ) -> dict[Side, list[Result]]:
        """The sides take turns. Each side's first turn warms it up, and is left out."""
        results: dict[Side, list[Result]] = {it: [] for it in sides}
        for index in range(1 + self.options.rounds):
            for side in rotated(sides, index):
                results[side].append(turn(side))
        return {side: it[1:] for side, it in results.items()}
