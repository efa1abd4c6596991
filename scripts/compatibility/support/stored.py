"""How a batch is stored, which no client's API tells.

A client that dislikes the broker's advertised versions stops compressing without a word, and its
records still arrive.
"""

import socket
import struct

from compatibility.clients.client import TIMEOUT

# In the order of their ids.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def stored_codecs(bootstrap: str, topic: str) -> set[str]:
    """The codecs of the batches in the first mebibyte of partition 0."""
    records = fetch(bootstrap, topic)
    codecs = set()
    while len(records) >= 23:
        length, attributes = struct.unpack_from(">8xi9xh", records)
        codecs.add(CODECS[attributes & 7])
        records = records[12 + length :]
    return codecs


def first_batch_offset(bootstrap: str, topic: str) -> int:
    return int.from_bytes(fetch(bootstrap, topic)[:8])


def batch_offsets(leader: str, topic: str, offset: int) -> range:
    """The offsets of partition 0's batch that holds `offset`."""
    first, last_delta = struct.unpack_from(">q15xi", fetch(leader, topic, offset))
    return range(first, first + last_delta + 1)


def fetch(bootstrap: str, topic: str, offset: int = 0) -> bytes:
    """Fetch v10, the first that may return zstd."""
    name = topic.encode()
    header = struct.pack(">hhih", 1, 10, 0, -1)
    limits = struct.pack(">iiiibii", -1, 0, 0, 1 << 20, 0, 0, -1)
    position = struct.pack(">iiiqqi", 1, 0, -1, offset, -1, 1 << 20)
    request = header + limits + struct.pack(">ih", 1, len(name)) + name + position + bytes(4)

    host, port = bootstrap.rsplit(":", 1)
    with socket.create_connection((host.strip("[]"), int(port)), TIMEOUT) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as replies:
            reply = replies.read(int.from_bytes(replies.read(4)))
    # Everything before the records has a fixed size when there are no aborted transactions.
    return reply[62 + len(name) :]
