"""A record of a drive's writes and flushes, and what the drive may hold after a power cut."""

import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

# QEMU's blklogwrites driver writes the format of Linux's dm-log-writes.
HEADER = struct.Struct("<QQQI")
ENTRY = struct.Struct("<QQQQ")
MAGIC = 0x6A736677736872
FLUSH, DISCARD = 1, 4
# Of the writes that were not flushed, one of these shares survives.
SURVIVING_SHARES = [0, 0.1, 0.5, 0.5, 0.9, 1]
TORN_SHARE = 0.2


class Write(NamedTuple):
    position: int
    data: bytes | memoryview
    # Whether it bypassed the drive's cache, as a write with FUA does.
    is_durable: bool = False


# None is a flush.
Entry = Write | None


def parse(log: bytes) -> list[Entry]:
    """The entries, in the order in which they completed."""
    magic, _, _, sector = HEADER.unpack_from(log)
    assert magic == MAGIC
    entries: list[Entry] = []
    at = sector
    while at < len(log):
        first, sectors, flags, _ = ENTRY.unpack_from(log, at)
        at += sector
        if flags & FLUSH:
            entries.append(None)
        elif not flags & DISCARD:
            entries.append(Write(first * sector, memoryview(log)[at : at + sectors * sector]))
            at += sectors * sector
    return entries


def mark_durable(entries: Sequence[Entry], issued: Iterable[tuple[int, int, bool]]) -> list[Entry]:
    """Adds the FUA flags, which QEMU's NVMe drive drops.

    `issued` has the position, the length and the flag of each write that the guest's kernel sent.
    """
    flags: dict[tuple[int, int], deque[bool]] = defaultdict(deque)
    for position, length, has_fua in issued:
        flags[position, length].append(has_fua)

    def mark(write: Write) -> Write:
        pending = flags[write.position, len(write.data)]
        return write._replace(is_durable=bool(pending) and pending.popleft())

    marked = [entry and mark(entry) for entry in entries]
    if unmatched := [place for place, pending in flags.items() if any(pending)]:
        raise ValueError(f"the drive's log lacks {len(unmatched)} writes that the guest has made")
    return marked


def last_flush(entries: Sequence[Entry], cut: int) -> int:
    """How many of the entries before `cut` a flush has made durable."""
    return next((index + 1 for index in reversed(range(cut)) if entries[index] is None), 0)


def survivors(entries: Sequence[Entry], cut: int, sector: int, random: Random) -> Iterator[Write]:
    """What reaches the medium after the last flush, if the power fails during the entry `cut`."""
    share = random.choice(SURVIVING_SHARES)
    for index in range(last_flush(entries, cut), cut + 1):
        if not (write := entries[index]):
            continue
        if write.is_durable and index < cut:
            yield write
        elif index == cut or random.random() < TORN_SHARE:
            for at in range(0, len(write.data), sector):
                if random.random() < share:
                    yield Write(write.position + at, write.data[at : at + sector])
        elif random.random() < share:
            yield write
