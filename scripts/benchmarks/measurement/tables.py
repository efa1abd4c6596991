"""The median and range of a benchmark's rounds, and Markdown tables of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return Spread(median(ordered), ordered[0], ordered[-1])


def number(value: float) -> str:
    return f"{value:,.{(abs(value) < 100) + (abs(value) < 10)}f}"


def with_range(spread: Spread) -> str:
    if spread.least == spread.most:
        return number(spread.median)
    return f"{number(spread.median)} ({number(spread.least)} to {number(spread.most)})"


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    lines = [f"| {' | '.join(row)} |\n" for row in [headings, *rows]]
    rule = "|---" * len(headings) + "|\n"
    return "".join([f"### {title}\n\n", lines[0], rule, *lines[1:], "\n"]) if lines[1:] else ""
