"""What a topic should hold, and the rules that each replica's view of it must keep. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

NO_OFFSET = -1


class Write(NamedTuple):
    """No two are equal. One without a value is a tombstone."""

    key: str
    value: str | None


@dataclass
class View:
    """A partition as one replica serves it to a `read_committed` reader."""

    start: int = 0
    records: dict[int, Write] = field(default_factory=dict)
    markers: int = 0
    # What a scan gives, if the topic is a table.
    table: dict[str, str] | None = None


@dataclass
class Model:
    """Of one partition."""

    # The writes that were committed, or may have been, with their acknowledged offsets.
    writes: dict[Write, int] = field(default_factory=dict)
    # Each key's latest value, if the topic is compacted.
    table: dict[str, str] | None = None
    has_retention: bool = False
    # The highest start offset that a replica has had.
    start: int = 0
    markers: int = 0


def revived(model: Model, view: View) -> Iterator[str]:
    for offset, it in view.records.items():
        if it not in model.writes:
            yield f"offset {offset} has {it}, which was aborted, or is of a deleted topic"
    if view.start < model.start:
        yield f"the log starts at {view.start}, though retention had reached {model.start}"


def misplaced(model: Model, view: View) -> Iterator[str]:
    for offset, it in view.records.items():
        if (due := model.writes.get(it, NO_OFFSET)) not in (offset, NO_OFFSET):
            yield f"offset {offset} has {it}, which was acknowledged at {due}"
    for it, count in Counter(view.records.values()).items():
        if count > 1:
            yield f"the log has {it} {count} times"


def lost(model: Model, view: View) -> Iterator[str]:
    """Compaction removes records from a table, which `differing` checks."""
    if model.table is None:
        kept = set(view.records.values())
        for it, offset in model.writes.items():
            if it not in kept and (offset >= view.start or not model.has_retention):
                yield f"the log lacks {it}, which was acknowledged at {offset}"


def differing(model: Model, view: View) -> Iterator[str]:
    if model.table is not None:
        yield from differences("the log", dict(view.records.values()), model.table)
        yield from differences("a scan", view.table or {}, model.table)


def differences(
    source: str, found: Mapping[str, str | None], due: Mapping[str, str | None]
) -> Iterator[str]:
    for key in sorted(found.keys() | due.keys()):
        if found.get(key) != due.get(key):
            yield f"{source} gives {found.get(key)} for {key}, and the model {due.get(key)}"


RULES = [revived, misplaced, lost, differing]


def check(model: Model, view: View) -> list[str]:
    return [f"{rule.__name__}: {detail}" for rule in RULES for detail in rule(model, view)]


def removals(model: Model, view: View) -> Counter[str]:
    """What compaction and retention have taken away."""
    gone = model.writes.keys() - view.records.values()
    if model.table is None:
        return Counter({"expired records": len(gone)})
    tombstones = sum(it.value is None for it in gone)
    markers = max(0, model.markers - view.markers)
    return Counter({"removed tombstones": tombstones, "removed markers": markers})
