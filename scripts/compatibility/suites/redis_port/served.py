"""Where a table is served."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from kafka.partitioner import murmur2

HOST = "127.0.0.1"
# Every key in the topic starts with this, except those of database 0's strings.
RESERVED = b"\0corelog:"


@dataclass(frozen=True)
class Served:
    bootstrap: str
    topic: str
    partitions: int
    # Each node's Redis port.
    ports: Sequence[int]

    def key_in(self, partition: int, prefix: bytes) -> bytes:
        keys = (b"%s%d" % (prefix, it) for it in count())
        return next(it for it in keys if (murmur2(it) & 0x7FFFFFFF) % self.partitions == partition)
