"""What the checks need from a client."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

# Seconds that any one operation may take.
TIMEOUT = 30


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

    # The ways in which it can be a group's member. The first two use the classic protocol.
    protocols: Sequence[str] = ("eager", "cooperative", "consumer")
    # The checks that the client itself has no means to pass.
    lacks: Sequence[str] = ()
    # What it gives the application with its default settings.
    delivers_aborted = True
    delivers_markers = False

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

    @abstractmethod
    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        """Joins, reads `count` values, commits and leaves. A new group starts at the beginning."""

    def close(self) -> None:  # noqa: B027 - most clients hold nothing between operations
        """Ends any process that the client keeps."""


class Administrator(Client):
    """A client that also has an API for administration."""

    @abstractmethod
    def partition_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def add_partitions(self, topic: str, total: int) -> None: ...

    @abstractmethod
    def set_setting(self, topic: str, key: str, value: str) -> None: ...

    @abstractmethod
    def settings(self, topic: str) -> dict[str, str]: ...

    @abstractmethod
    def delete_records(self, topic: str, partition: int, offset: int) -> None: ...

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    @abstractmethod
    def groups(self) -> list[str]: ...

    @abstractmethod
    def group_state(self, group: str) -> str: ...

    @abstractmethod
    def committed(self, group: str, topic: str, partition: int) -> int: ...

    @abstractmethod
    def delete_group(self, group: str) -> None: ...


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decode(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
