"""What the checks need from a client."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent

# Seconds that any one operation may take.
PATIENCE = 30

Headers = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Record:
    key: str | None
    value: str | None


@dataclass(frozen=True)
class Consumed:
    offset: int
    timestamp: int
    record: Record
    headers: Headers


class Client(ABC):
    """A client library or program. It gets no settings but those that an operation names."""

    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def create_topic(self, topic: str, partitions: int) -> None: ...

    @abstractmethod
    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        """Sends records, each with these headers, and returns once all are acknowledged."""

    @abstractmethod
    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        """Reads `count` records from an assigned partition."""

    @abstractmethod
    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        """The first offset, and the one after the last."""

    @abstractmethod
    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None: ...

    def close(self) -> None:  # noqa: B027 - most clients hold nothing between operations
        """Ends any process that the client keeps."""


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decode(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def require(*commands: str) -> None:
    """Installs missing commands, each given as COMMAND or COMMAND=PACKAGE."""
    subprocess.run([SCRIPTS / "apt-install", *commands], check=True)
