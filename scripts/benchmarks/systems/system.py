"""What the comparison needs of a broker."""

import os
import shutil
import ssl
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measurement.accounting import resident_bytes
from harness import wire
from harness.workspace import free_port_pair

from . import sasl
from .security import Certificate, User

TIMEOUT = 120
FIRST_BATCH = wire.batch(1, 100)


def when_ready(request: Callable[[], object]) -> None:
    """Repeats a request to a new topic, which a broker may list before it serves it."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            request()
            return
        except wire.Refused as refusal:
            if refusal.code not in wire.NOT_READY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


@dataclass(frozen=True)
class Start:
    """From launching the process on an empty directory to its first acknowledged record."""

    seconds: float
    resident_bytes: int


class System(ABC):
    pid: int
    # Also the number of nodes, whose ids count from 1.
    replicas = 1

    def __init__(self, name: str, folder: Path, cpu: int) -> None:
        self.name, self.cpu = name, cpu
        self.folder, self.data = folder, folder / name
        self.port = free_port_pair()
        self.topic_settings: dict[str, str] = {}
        self.topics: set[str] = set()
        self.starts: list[Start] = []
        self.certificate: Certificate | None = None
        # Whom the clients log in as.
        self.user: User | None = None

    @property
    def pids(self) -> list[int]:
        return [self.pid]

    def total(self, measure: Callable[[int], float]) -> float:
        return sum(map(measure, self.pids))

    @property
    def folders(self) -> list[Path]:
        return [self.data]

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @abstractmethod
    def ensure_running(self) -> None:
        """Starts the broker, unless it runs already."""

    def discard_data(self) -> None:
        """Returns when the topics' space is free. It may end the broker."""
        self.close()
        shutil.rmtree(self.data, ignore_errors=True)
        self.topics.clear()

    @abstractmethod
    def close(self) -> None:
        """Ends the broker at once, in whatever state it is."""

    @abstractmethod
    def describe(self) -> str:
        """Its settings, for publication."""

    def use_tls(self, certificate: Certificate) -> None:
        """Before the broker starts."""
        self.certificate = certificate

    def connect(self) -> closing[wire.Connection]:
        tls = self.certificate.context() if self.certificate else None
        connection = wire.Connection(self.port, tls=tls)
        if self.user:
            sasl.log_in(connection, self.user)
        return closing(connection)

    def client_flags(self) -> list[str]:
        """For corelog's commands."""
        trust = ["--tls-ca", str(self.certificate.authority)] if self.certificate else []
        return ["--bootstrap", self.address, *trust, *(self.user.flags() if self.user else [])]

    def cipher(self) -> str:
        """The one that the broker agrees on."""
        self.ensure_running()
        with self.connect() as connection:
            link = connection.socket
            agreed = link.cipher() if isinstance(link, ssl.SSLSocket) else None
        return f"{agreed[1]}, {agreed[0]}" if agreed else "none"

    def sync(self) -> None:
        subprocess.run(["sync", "--file-system", self.folder], check=True)

    def flush(self) -> None:
        """Does all the writing that the broker has put off. It may end the broker."""
        self.sync()

    def empty_caches(self) -> None:
        """Leaves the records only on the device. The kernel drops no page that is still dirty."""
        self.flush()
        for path in [it for folder in self.folders for it in folder.rglob("*") if it.is_file()]:
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.ensure_running()

    def counters(self) -> dict[str, float]:
        return {}

    def ensure_topic(self, name: str, partitions: int) -> None:
        if name not in self.topics:
            with self.connect() as connection:
                ids = list(range(1, self.replicas + 1))
                if self.replicas == 1:
                    connection.create_topic(name, partitions, self.topic_settings)
                else:
                    turns = [it % self.replicas for it in range(partitions)]
                    layout = [ids[it:] + ids[:it] for it in turns]
                    connection.place_topic(name, layout, self.topic_settings)
                deadline = time.monotonic() + TIMEOUT
                while len(connection.partitions(name)) < partitions:
                    if time.monotonic() > deadline:
                        raise SystemExit(f"{self.name} does not list its new topic {name}")
                    time.sleep(0.005)
            self.topics.add(name)

    def time_first_produce(self, launched: float) -> None:
        self.ensure_topic("first", 1)
        with self.connect() as connection:
            when_ready(lambda: connection.produce("first", 1, FIRST_BATCH))
        self.starts.append(Start(time.monotonic() - launched, int(self.total(resident_bytes))))
