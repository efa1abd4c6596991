"""What transactional clients saw, and the rules that it must keep. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from . import history
from .history import Anomaly, History, Value

NO_OFFSET = -1


class Outcome(StrEnum):
    COMMITTED = "committed"
    # Also when the producer went away before it asked to commit.
    ABORTED = "aborted"
    UNKNOWN = "unknown"


@dataclass
class Transaction:
    # Its transactional id, and the name of the group whose offsets it commits.
    owner: str
    # Rises with each of the owner's transactions, and is the offset that it commits.
    number: int
    values: list[Value] = field(default_factory=list)
    outcome: Outcome = Outcome.ABORTED
    commit_asked_at: float = inf

    def __str__(self) -> str:
        return f"transaction {self.number} of {self.owner} ({self.outcome})"


class Lookup(NamedTuple):
    """A stable offset, asked for between the end of the transaction `after` and the next one."""

    owner: str
    after: int
    partition: int
    offset: int


@dataclass
class Ledger:
    # In the order in which they began.
    transactions: list[Transaction] = field(default_factory=list)
    # Its readers take committed records only, and it has the acknowledgements of those.
    records: History = field(default_factory=History)
    # When readers were given each record.
    sightings: list[tuple[float, Value]] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)

    def kept(self) -> Iterator[tuple[Transaction, int]]:
        """Each transaction, with how many of its records the final log has."""
        final = {it.value for it in self.records.log}
        return ((it, len(final.intersection(it.values))) for it in self.transactions)

    def summary(self) -> str:
        counts = Counter(it.outcome for it in self.transactions)
        outcomes = ", ".join(f"{counts[it]} {it}" for it in Outcome)
        return (
            f"{len(self.transactions)} transactions: {outcomes}; {len(self.records.log)} of their "
            f"records in the final log; {len(self.lookups)} look-ups of stable offsets"
        )


def undone(ledger: Ledger) -> Iterator[str]:
    for it, kept in ledger.kept():
        if it.outcome == Outcome.COMMITTED and not kept:
            yield f"the final log has nothing of {it}"


def torn(ledger: Ledger) -> Iterator[str]:
    for it, kept in ledger.kept():
        if 0 < kept < len(it.values):
            yield f"the final log has {kept} of the {len(it.values)} records of {it}"


def exposed(ledger: Ledger) -> Iterator[str]:
    reads = [ledger.records.log, *ledger.records.reads.values()]
    seen = {it.value for each in reads for it in each}
    for it in ledger.transactions:
        if it.outcome == Outcome.ABORTED and (read := seen.intersection(it.values)):
            yield f"a reader was given {min(read)} of {it}"


def premature(ledger: Ledger) -> Iterator[str]:
    sources = {value: it for it in ledger.transactions for value in it.values}
    for time, value in ledger.sightings:
        if (source := sources.get(value)) and time < source.commit_asked_at < inf:
            yield f"a reader was given {value} before the commit of {source}"


def skipped(ledger: Ledger) -> Iterator[str]:
    """Markers and aborted records leave gaps in the offsets, so the final log says what is due."""
    for reader, reads in ledger.records.reads.items():
        for partition in {it.partition for it in reads}:
            given, due = (
                [it for it in each if it.partition == partition]
                for each in (reads, ledger.records.log)
            )
            if wrong := [pair for pair in zip(given, due, strict=False) if pair[0] != pair[1]]:
                yield f"{reader} gave {wrong[0][0]} where {wrong[0][1]} was due"


def disagreeing(ledger: Ledger) -> Iterator[str]:
    """An offset is that of the last transaction that took effect. Its records say if one did."""
    effective = defaultdict(list)
    for it, kept in ledger.kept():
        if it.outcome == Outcome.COMMITTED or (it.outcome == Outcome.UNKNOWN and kept):
            effective[it.owner].append(it.number)
    for found in ledger.lookups:
        due = max((it for it in effective[found.owner] if it <= found.after), default=NO_OFFSET)
        if found.offset != due:
            yield f"{found} should have found offset {due}"


RULES = [undone, torn, exposed, premature, skipped, disagreeing]
RECORD_RULES = [it for it in history.RULES if it is not history.jumped]


def check(ledger: Ledger) -> list[Anomaly]:
    return [
        *(Anomaly(rule.__name__, it) for rule in RULES for it in rule(ledger)),
        *(Anomaly(rule.__name__, it) for rule in RECORD_RULES for it in rule(ledger.records)),
    ]
