"""Asking a broker for offsets, and seeking to them."""

import struct
from collections.abc import Sequence

from harness import wire

LIST_OFFSETS = 2
# What ListOffsets takes in place of a time.
LATEST, EARLIEST_LOCAL, LATEST_TIERED = -1, -4, -5
FETCH_BYTES = 1 << 20


def list_offsets(
    connection: wire.Connection, topic: str, partitions: Sequence[int], time: int
) -> list[int]:
    name = wire.unsigned_varint(len(topic) + 1) + topic.encode()
    each = [struct.pack(">iiqx", index, -1, time) for index in partitions]
    request = struct.pack(">xib", -1, 0) + wire.compact([name + wire.compact(each) + b"\0"]) + b"\0"
    layout = struct.Struct(">ihqqix")
    # Only the tagged fields of the topic and of the response follow the partitions.
    answers = connection.call(LIST_OFFSETS, 9, request)[-2 - layout.size * len(partitions) : -2]
    found = {}
    for index, code, _time, offset, _epoch in layout.iter_unpack(answers):
        if code:
            raise wire.Refused(f"list the offsets of {topic}", code)
        found[index] = offset
    return [found[it] for it in partitions]


def fetch_at(connection: wire.Connection, topic: str, partition: int, offset: int) -> None:
    """Returns once the broker has sent the batch that has this offset."""
    wanted = wire.string(topic) + wire.array([struct.pack(">iqi", partition, offset, FETCH_BYTES)])
    request = struct.pack(">iiiib", -1, wire.TIMEOUT_MS, 1, FETCH_BYTES, 0) + wire.array([wanted])
    response, code_at = connection.call(wire.FETCH, 4, request), 16 + len(wire.string(topic))
    wire.check(f"read {topic}", response, code_at)
    batches = response[code_at + 26 :]
    first, last_delta = struct.unpack_from(">q15xi", batches) if batches else (-1, 0)
    if not first <= offset <= first + last_delta:
        raise SystemExit(f"a fetch of {topic}-{partition} at offset {offset} did not return it")
