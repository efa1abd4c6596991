"""The same requests, wrong ones included, to corelog and to Kafka, in every advertised version.

A scenario is a function that makes requests through a `Session`. Any difference between the two
brokers' answers fails, unless `known.py` lists it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from compatibility.support.broker import Corelog, kafka
from compatibility.support.report import Report, expect, unused_name

from . import (
    access,
    groups,
    migration,
    records,
    replicas,
    settings,
    shares,
    streams,
    topics,
    transactions,
    users,
)
from .known import KNOWN, KNOWN_REFUSALS
from .session import Session, Versions, advertised

SCENARIOS = [
    *topics.SCENARIOS,
    *replicas.SCENARIOS,
    *records.SCENARIOS,
    *settings.SCENARIOS,
    *groups.SCENARIOS,
    *migration.SCENARIOS,
    *streams.SCENARIOS,
    *shares.SCENARIOS,
    *transactions.SCENARIOS,
    *users.SCENARIOS,
]


def differences(path: str, ours: Any, theirs: Any) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from differences(
                f"{path} {key}", ours.get(key, "absent"), theirs.get(key, "absent")
            )
    elif ours != theirs:
        yield f"{path}: corelog {ours!r:.150}, Kafka {theirs!r:.150}"


class Comparison:
    def __init__(self, ours: str, theirs: str, known: list[str]) -> None:
        self.known = known
        self.addresses = ours, theirs
        self.versions: Versions = advertised(ours)
        self.covered: set[tuple[str, int]] = set()
        self.known_seen: set[str] = set()
        self.answers = 0

    def play(self, scenario: Callable[[Session], None]) -> None:
        unknown: dict[str, list[int]] = defaultdict(list)
        answers_before = self.answers
        for age in count():
            name = unused_name()
            ours, theirs = (Session(it, self.versions, age, name) for it in self.addresses)
            scenario(theirs)
            scenario(ours)
            for (api, case), answer in theirs.answers.items():
                self.answers += 1
                self.covered.add((api, ours.version(api)))
                for line in differences(f"{api}, {case}:", ours.answers.get((api, case)), answer):
                    known = {it for it in self.known if re.match(it, line)}
                    self.known_seen |= known
                    if not known:
                        unknown[line].append(ours.version(api))
            if theirs.is_oldest():
                break
        # A scenario returns early in versions that lack its subject, but must run in some version.
        if self.answers == answers_before:
            raise AssertionError("the scenario compared no answer in any version")
        if unknown:
            lines = [f"\n    {it} (v{min(at)}-{max(at)})" for it, at in unknown.items()]
            raise AssertionError("".join(lines))

    def play_all(self, scenarios: Iterable[Callable[[Session], None]], report: Report) -> None:
        for scenario in scenarios:
            with report.check(scenario.__name__.replace("_", " ")):
                self.play(scenario)


def run(broker: Corelog, report: Report) -> None:
    with kafka() as peer:
        comparison = Comparison(broker.address, peer, KNOWN)
        comparison.play_all(SCENARIOS, report)
    offered = {
        (api, it) for api, (low, high) in comparison.versions.items() for it in range(low, high + 1)
    }
    with report.check(
        f"{comparison.answers} answers cover all {len(offered)} versions of all APIs"
    ):
        expect("versions left out", sorted(offered - comparison.covered), [])
    with report.check("every known difference still exists"):
        expect("those that do not", set(KNOWN) - comparison.known_seen, set())


def run_refusals(broker: Corelog, report: Report) -> None:
    """Both brokers have an authorizer, and a second listener with SASL."""
    with access.secured(broker) as peer:
        comparison = Comparison(broker.address, peer, KNOWN + KNOWN_REFUSALS)
        comparison.play_all(access.SCENARIOS, report)
    with report.check(f"every known difference still exists, in {comparison.answers} answers"):
        expect("those that do not", set(KNOWN_REFUSALS) - comparison.known_seen, set())
