"""What the clients saw, and the rules that it must keep. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple


class Value(NamedTuple):
    """A record's content. A producer numbers its records in the order in which it sends them."""

    producer: int
    number: int


class Entry(NamedTuple):
    partition: int
    offset: int
    value: Value


class Position(NamedTuple):
    """A group's offset: a commit at the time of its answer, or a look-up at that of its request."""

    time: float
    group: str
    partition: int
    offset: int


class Anomaly(NamedTuple):
    kind: str
    detail: str


@dataclass
class History:
    # How many records each producer sent.
    sent: dict[int, int] = field(default_factory=dict)
    # The offset is negative where librdkafka gave none; see `unplaced`.
    acknowledged: list[Entry] = field(default_factory=list)
    # Each consumer's reads from one assignment of a partition to the next, in order.
    reads: dict[str, list[Entry]] = field(default_factory=dict)
    commits: list[Position] = field(default_factory=list)
    lookups: list[Position] = field(default_factory=list)
    # The whole topic, as read after the last fault was healed.
    log: list[Entry] = field(default_factory=list)

    def observed(self) -> Iterator[tuple[str, Entry]]:
        yield from (("its producer", it) for it in self.acknowledged)
        yield from ((reader, it) for reader, reads in self.reads.items() for it in reads)

    def summary(self) -> str:
        implied = sum(it.offset < 0 for it in self.acknowledged)
        return (
            f"{sum(self.sent.values())} records sent, {len(self.acknowledged)} acknowledged "
            f"({implied} without an offset), "
            f"{len(self.log)} in the final log; {sum(map(len, self.reads.values()))} reads, "
            f"{len(self.commits)} commits, {len(self.lookups)} look-ups of offsets"
        )


def lost(history: History) -> Iterator[str]:
    placed, kept = set(history.log), {(it.partition, it.value) for it in history.log}
    for observer, it in history.observed():
        if not (it in placed if it.offset >= 0 else (it.partition, it.value) in kept):
            yield f"{observer} saw {it}, which the final log lacks"


def unplaced(history: History) -> Iterator[str]:
    """librdkafka reports no offset for a batch that failed, if the next one's success shows that it
    was stored. No other case is allowed, so a later record must have been given an offset.
    """
    placed: dict[tuple[int, int], int] = defaultdict(int)
    for it in history.acknowledged:
        if it.offset >= 0:
            stream = it.partition, it.value.producer
            placed[stream] = max(placed[stream], it.value.number)
    for it in history.acknowledged:
        if it.offset < 0 and placed[it.partition, it.value.producer] <= it.value.number:
            yield f"{it} was acknowledged without an offset, and no later record had one"


def repeated(history: History) -> Iterator[str]:
    for value, count in Counter(it.value for it in history.log).items():
        if count > 1:
            yield f"{value} is in the final log {count} times"


def invented(history: History) -> Iterator[str]:
    for it in history.log:
        if not 0 <= it.value.number < history.sent.get(it.value.producer, 0):
            yield f"{it} was never sent"


def reordered(history: History) -> Iterator[str]:
    streams = defaultdict(list)
    for it in sorted(history.log):
        streams[it.partition, it.value.producer].append(it)
    for stream in streams.values():
        for earlier, later in pairwise(stream):
            if later.value.number < earlier.value.number:
                yield f"{later} was sent before {earlier}"


def contested(history: History) -> Iterator[str]:
    claims: dict[tuple[int, int], dict[Value, str]] = defaultdict(dict)
    for observer, it in [*history.observed(), *(("the final log", it) for it in history.log)]:
        claims[it.partition, it.offset].setdefault(it.value, observer)
    for (partition, offset), values in claims.items():
        if offset >= 0 and len(values) > 1:
            yield f"offset {offset} of partition {partition} has {values}"


def jumped(history: History) -> Iterator[str]:
    """Nothing deletes records here, so each read follows the one before."""
    for reader, reads in [*history.reads.items(), ("the final log", history.log)]:
        due: dict[int, int] = {}
        for it in reads:
            if (expected := due.get(it.partition, it.offset)) != it.offset:
                yield f"{reader} gave {it} where offset {expected} was due"
            due[it.partition] = it.offset + 1


def rewound(history: History) -> Iterator[str]:
    promised: dict[tuple[str, int], int] = {}
    events = [*((it, True) for it in history.commits), *((it, False) for it in history.lookups)]
    for it, is_commit in sorted(events):
        floor = promised.get((it.group, it.partition), it.offset)
        if is_commit:
            promised[it.group, it.partition] = max(floor, it.offset)
        elif it.offset < floor:
            yield f"a look-up found {it} after offset {floor} was committed"


RULES = [lost, unplaced, repeated, invented, reordered, contested, jumped, rewound]


def check(history: History) -> list[Anomaly]:
    return [Anomaly(rule.__name__, detail) for rule in RULES for detail in rule(history)]
