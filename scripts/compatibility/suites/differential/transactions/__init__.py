"""Scenarios about transactions, each played in both generations of the protocol (KIP-890).

In the first, a producer announces its partitions and groups, and keeps its epoch. In the second, a
write announces itself, and each transaction ends with a new epoch. The versions of three requests
tell a broker which one a producer speaks.
"""

from collections.abc import Callable

from ..session import Session, Versions
from . import admin, endings, offsets, reading, refusals

Scenario = Callable[[Session], None]

# Each one's versions, and the age that reaches the oldest of every API that is about transactions.
GENERATIONS: dict[str, tuple[Versions, int]] = {
    "first": ({"Produce": (3, 11), "EndTxn": (0, 4), "TxnOffsetCommit": (0, 4)}, 5),
    "second": ({"Produce": (12, 13), "EndTxn": (5, 5), "TxnOffsetCommit": (5, 6)}, 1),
}


def in_generation(generation: str, scenario: Scenario) -> Scenario:
    def play(s: Session) -> None:
        versions, greatest_age = GENERATIONS[generation]
        s.versions = s.versions | versions
        if scenario not in reading.IN_EVERY_VERSION:
            s.greatest_age = greatest_age
        scenario(s)

    play.__name__ = f"{scenario.__name__}, {generation} generation"
    return play


SCENARIOS = [
    in_generation(generation, scenario)
    for subject in (reading, endings, offsets, refusals, admin)
    for scenario in subject.SCENARIOS
    for generation in GENERATIONS
]
