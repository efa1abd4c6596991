"""Reads a partition from one chosen node, as a `read_committed` consumer would.

A client library would follow the leader to another node, and hide the transactions' markers.
"""

import gzip
import struct
from collections.abc import Iterator

from harness import wire

from .model import View, Write

LIST_OFFSETS = 2
EARLIEST, LATEST = -2, -1
READ_COMMITTED = 1
MAX_BYTES = 4 << 20
CODEC, GZIP = 0b111, 1
TRANSACTIONAL, CONTROL = 0x10, 0x20
# The base offset and length, which the length does not count, and then the rest of the header.
PREFIX, HEADER = struct.Struct(">qi"), struct.Struct(">9xhi16xq6xi")


class Unstable(Exception):
    """The partition cannot be read to its end yet."""


def ask(
    connection: wire.Connection, key: int, version: int, head: bytes, topic: str, part: bytes
) -> wire.Fields:
    """Sends a request about one partition. Returns what follows the partition's error code."""
    request = head + wire.array([wire.string(topic) + wire.array([part])])
    it = wire.Fields(connection.call(key, version, request))
    _throttle, _topics, _name = it.number(), it.number(), it.string()
    _partitions, _index = it.number(), it.number()
    if code := it.number(2):
        raise wire.Refused(f"read {topic}", code)
    return it


def find_offset(connection: wire.Connection, topic: str, partition: int, which: int) -> int:
    head, part = struct.pack(">ib", -1, 0), struct.pack(">iq", partition, which)
    it = ask(connection, LIST_OFFSETS, 2, head, topic, part)
    _timestamp = it.number(8)
    return it.number(8)


def read(connection: wire.Connection, topic: str, partition: int, end: int | None = None) -> View:
    """Up to at least `end`, by default the high watermark."""
    view = View(find_offset(connection, topic, partition, EARLIEST))
    end = find_offset(connection, topic, partition, LATEST) if end is None else end
    head, offset = struct.pack(">iiiib", -1, 0, 1, MAX_BYTES, READ_COMMITTED), view.start
    while offset < end:
        part = struct.pack(">iqi", partition, offset, MAX_BYTES)
        it = ask(connection, wire.FETCH, 4, head, topic, part)
        _watermark, stable = it.number(8), it.number(8)
        aborts = [(it.number(8), it.number(8)) for _ in range(it.number())]
        reached = take_batches(view, it.read(it.number()), aborts, offset)
        if reached == offset:
            raise Unstable(f"nothing is served at {offset}, of {end}; {stable} is stable")
        offset = reached
    return view


def take_batches(view: View, batches: bytes, aborts: list[tuple[int, int]], offset: int) -> int:
    """`aborts` has producers with their first offsets. Returns the offset to fetch next."""
    aborting: set[int] = set()
    at = 0
    while at + PREFIX.size <= len(batches):
        base, length = PREFIX.unpack_from(batches, at)
        body = batches[at + PREFIX.size : at + PREFIX.size + length]
        if len(body) < length:
            break
        at += PREFIX.size + length
        attributes, last, producer, count = HEADER.unpack_from(body)
        aborting |= {who for who, first in aborts if first <= base + last}
        aborts = [it for it in aborts if it[1] > base + last]
        stored = body[HEADER.size :]
        plain = gzip.decompress(stored) if attributes & CODEC == GZIP else stored
        found = records(wire.Fields(plain), count)
        if attributes & CONTROL:
            view.markers += count
            # The key of an abort's marker is all zeros.
            if any(not any(key) for _, key, _ in found):
                aborting.discard(producer)
        elif not (attributes & TRANSACTIONAL and producer in aborting):
            for delta, key, value in found:
                text = None if value is None else value.decode()
                if base + delta >= offset:
                    view.records[base + delta] = Write(key.decode(), text)
        offset = base + last + 1
    return offset


def records(it: wire.Fields, count: int) -> Iterator[tuple[int, bytes, bytes | None]]:
    """For each record: the offset's delta, the key and the value."""
    for _ in range(count):
        end = varint(it) + it.tell()
        _attributes, _timestamp, delta = it.read(1), varint(it), varint(it)
        key = it.read(max(0, varint(it)))
        size = varint(it)
        yield delta, key, None if size < 0 else it.read(size)
        it.seek(end)


def varint(it: wire.Fields) -> int:
    number = unsigned_varint(it)
    return (number >> 1) ^ -(number & 1)


def unsigned_varint(it: wire.Fields) -> int:
    number = shift = 0
    while True:
        (byte,) = it.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
        shift += 7
