"""What the members of a share group saw, and the rules that it must keep. No I/O.

An acknowledgement whose answer was an error, or was lost, may or may not have counted. Times are
those of the wall clock, in seconds, since the broker compares a record's due time with that.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from harness.shares import Verdict

from .history import Anomaly

MAX_DELIVERIES = 4
BACKOFF, MAX_BACKOFF = 0.15, 0.5
# The broker counts in whole milliseconds.
ROUNDING = 0.001


@dataclass
class Job:
    """One producer numbers the jobs in the order in which it sends them, so that is the log's."""

    number: int
    key: str
    partition: int
    sent: float
    # 0 unless it is delayed.
    due: float = 0
    is_stored: bool = False
    # Where librdkafka gave one.
    offset: int | None = None


@dataclass
class Delivery:
    job: int
    member: str
    partition: int
    offset: int
    count: int
    # When its fetch was sent, and when that was answered.
    began: float
    arrived: float
    # None if the member let the lock run out.
    verdict: Verdict | None = None
    # When the verdict was sent, and when it was answered without an error.
    sent: float | None = None
    confirmed: float | None = None

    def is_confirmed(self, *verdicts: Verdict) -> bool:
        return self.verdict in verdicts and self.confirmed is not None


class DeadLetter(NamedTuple):
    job: int
    # From its headers.
    partition: int
    offset: int
    deliveries: int


@dataclass
class Group:
    name: str
    has_key_order: bool
    # By number. All groups share the list.
    jobs: list[Job]
    deliveries: list[Delivery] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)

    def by_job(self) -> defaultdict[int, list[Delivery]]:
        found = defaultdict(list)
        for it in sorted(self.deliveries, key=lambda it: it.arrived):
            found[it.job].append(it)
        return found

    def tried(self, verdict: Verdict) -> set[int]:
        """The jobs for which this verdict may have counted."""
        return {it.job for it in self.deliveries if it.verdict == verdict and it.sent is not None}

    def dead(self) -> set[int]:
        return {it.job for it in self.dead_letters}

    def successors(self) -> Iterator[tuple[Job, Job]]:
        """Each job, with the next of its key."""
        keys = defaultdict(list)
        for it in self.jobs:
            keys[it.key].append(it)
        for jobs in keys.values():
            yield from pairwise(jobs)


def dropped(group: Group) -> Iterator[str]:
    ended = group.tried(Verdict.ACCEPT) | group.dead()
    for it in group.jobs:
        if it.is_stored and it.number not in ended:
            yield f"{it} is neither accepted nor a dead letter"


def doubled(group: Group) -> Iterator[str]:
    """A dead letter itself may be written twice."""
    dead = group.dead()
    for job, own in group.by_job().items():
        accepted = [it for it in own if it.is_confirmed(Verdict.ACCEPT)]
        if len(accepted) > 1:
            yield f"job {job} was accepted more than once: {accepted}"
        elif accepted and job in dead:
            yield f"job {job} is a dead letter, and was accepted in {accepted[0]}"


def after_confirmed(group: Group, *verdicts: Verdict) -> Iterator[tuple[Delivery, Delivery]]:
    """Each of these verdicts, with the job's deliveries by fetches that began after its answer."""
    for own in group.by_job().values():
        for earlier in own:
            if earlier.verdict in verdicts and earlier.confirmed is not None:
                yield from ((earlier, it) for it in own if it.began > earlier.confirmed)


def revived(group: Group) -> Iterator[str]:
    for earlier, later in after_confirmed(group, Verdict.ACCEPT, Verdict.REJECT):
        yield f"{later} came after {earlier}"


def early(group: Group) -> Iterator[str]:
    for it in group.deliveries:
        if it.arrived < group.jobs[it.job].due:
            yield f"{it} came before its time, {group.jobs[it.job].due}"


def hurried(group: Group) -> Iterator[str]:
    for earlier, later in after_confirmed(group, Verdict.RELEASE):
        assert earlier.sent is not None
        backoff = min(BACKOFF * 2 ** (earlier.count - 1), MAX_BACKOFF)
        if later.arrived < earlier.sent + backoff - ROUNDING:
            yield f"{later} came within the backoff of {backoff} s after {earlier}"


def overtaking(group: Group) -> Iterator[str]:
    """A job must have ended before the next of its key first arrives."""
    if not group.has_key_order:
        return
    deliveries, dead = group.by_job(), group.dead()
    for earlier, later in group.successors():
        if not deliveries[later.number]:
            continue
        first, own = deliveries[later.number][0], deliveries[earlier.number]
        accepts = [it.sent for it in own if it.verdict == Verdict.ACCEPT and it.sent is not None]
        if earlier.number not in dead and not any(it < first.arrived for it in accepts):
            yield f"{first} came before {earlier} had ended"
        for it in own:
            was_held = it.confirmed is not None and (it.sent or 0) > first.arrived
            if was_held or it.began > first.arrived:
                yield f"{first} came before the end of {it}, which has the same key"


def condemned(group: Group) -> Iterator[str]:
    """Deliveries whose answers were lost count too, so only the header can show the attempts."""
    rejected = group.tried(Verdict.REJECT)
    for it in group.dead_letters:
        if it.deliveries < MAX_DELIVERIES and it.job not in rejected:
            yield f"{it} was not rejected, and had attempts left"


def overtried(group: Group) -> Iterator[str]:
    for it in group.deliveries:
        if not 1 <= it.count <= MAX_DELIVERIES:
            yield f"{it} is not one of {MAX_DELIVERIES} attempts"
    for earlier, later in after_confirmed(group, Verdict.RELEASE):
        if later.count <= earlier.count:
            yield f"{later} does not count {earlier}"


def misplaced(group: Group) -> Iterator[str]:
    offsets = {it.number: it.offset for it in group.jobs if it.offset is not None}
    seen: list[Delivery | DeadLetter] = [*group.deliveries, *group.dead_letters]
    for it in seen:
        place = group.jobs[it.job].partition, offsets.setdefault(it.job, it.offset)
        if (it.partition, it.offset) != place:
            yield f"{it} is of the job at {place}"


RULES = [dropped, doubled, revived, early, hurried, overtaking, condemned, overtried, misplaced]


def check(group: Group) -> list[Anomaly]:
    return [Anomaly(rule.__name__, f"{group.name}: {it}") for rule in RULES for it in rule(group)]


def tally(group: Group) -> Counter[str]:
    """How many jobs met each thing that the rules are about."""
    deliveries, dead, rejected = group.by_job(), group.dead(), group.tried(Verdict.REJECT)
    accepted = {it.job for it in group.deliveries if it.is_confirmed(Verdict.ACCEPT)}
    ignored = {it.job for it in group.deliveries if it.verdict is None}
    jobs = {
        "accepted": accepted,
        "delayed": {it for it in accepted if group.jobs[it].due},
        "backed off": {it.job for it, _ in after_confirmed(group, Verdict.RELEASE)},
        "accepted after a time-out": accepted & ignored,
        "dead by rejection": dead & rejected,
        "dead by attempts": dead - rejected,
        "perhaps accepted": group.tried(Verdict.ACCEPT) - accepted - dead,
    }
    troubled = {it for it, own in deliveries.items() if len(own) > 1 or group.jobs[it].due}
    if group.has_key_order:
        jobs["held behind their key"] = {
            later.number
            for earlier, later in group.successors()
            if earlier.number in troubled
            and deliveries[later.number]
            and max(later.sent, later.due) < deliveries[earlier.number][-1].began
        }
    return Counter({kind: len(it) for kind, it in jobs.items()})
