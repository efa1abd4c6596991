"""What the comparison needs of a broker."""

import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import wire
from .accounting import resident_bytes
from .workspace import free_port_pair

PATIENCE = 120
FIRST_BATCH = wire.batch(1, 100)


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

    @property
    def pids(self) -> list[int]:
        return [self.pid]

    def total(self, measure: Callable[[int], float]) -> float:
        return sum(map(measure, self.pids))

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @abstractmethod
    def ensure_running(self) -> None:
        """Starts the broker, unless it runs already."""

    @abstractmethod
    def discard_data(self) -> None:
        """Returns when the topics' space is free."""

    @abstractmethod
    def close(self) -> None:
        """Ends the broker at once, in whatever state it is."""

    @abstractmethod
    def describe(self) -> str:
        """Its settings, for publication."""

    def sync(self) -> None:
        subprocess.run(["sync", "--file-system", self.folder], check=True)

    def flush(self) -> None:
        """Does all the writing that the broker has put off. It may end the broker."""
        self.sync()

    def counters(self) -> dict[str, float]:
        return {}

    def ensure_topic(self, name: str, partitions: int) -> None:
        if name not in self.topics:
            with closing(wire.Connection(self.port)) as connection:
                ids = list(range(1, self.replicas + 1))
                if self.replicas == 1:
                    connection.create_topic(name, partitions, self.topic_settings)
                else:
                    turns = [it % self.replicas for it in range(partitions)]
                    layout = [ids[it:] + ids[:it] for it in turns]
                    connection.place_topic(name, layout, self.topic_settings)
                deadline = time.monotonic() + PATIENCE
                while len(connection.partitions(name)) < partitions:
                    if time.monotonic() > deadline:
                        raise SystemExit(f"{self.name} does not list its new topic {name}")
                    time.sleep(0.005)
            self.topics.add(name)

    def time_first_produce(self, launched: float) -> None:
        self.ensure_topic("first", 1)
        with closing(wire.Connection(self.port)) as connection:
            while True:
                try:
                    connection.produce("first", 1, FIRST_BATCH)
                    break
                except wire.Refused as refusal:
                    if refusal.code not in wire.NOT_READY or time.monotonic() > launched + PATIENCE:
                        raise
                    time.sleep(0.005)
        self.starts.append(Start(time.monotonic() - launched, int(self.total(resident_bytes))))
