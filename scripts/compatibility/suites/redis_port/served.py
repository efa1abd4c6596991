"""Where a table is served."""

from collections.abc import Sequence
from dataclasses import dataclass

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Served:
    bootstrap: str
    topic: str
    # Each node's Redis port.
    ports: Sequence[int]
