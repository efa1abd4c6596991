"""A measured figure beside its target, and the table of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from .tables import Spread, number, table, with_range


@dataclass(frozen=True)
class Figure:
    spread: Spread
    at_least: float | None = None
    at_most: float | None = None
    # What it is a multiple of, where a target has more than one figure.
    of: str = ""

    @property
    def is_met(self) -> bool:
        it = self.spread.median
        return (self.at_least or 0) <= it <= (it if self.at_most is None else self.at_most)


@dataclass(frozen=True)
class Target:
    workload: str
    subject: str
    # Any one of them meets it.
    figures: Sequence[Figure]
    # What the figures are made of, each with its unit.
    medians: dict[str, tuple[float, str]]

    @property
    def verdict(self) -> str:
        """Nothing for a figure that is only shown."""
        if all(it.at_least is None and it.at_most is None for it in self.figures):
            return ""
        return "met" if any(it.is_met for it in self.figures) else "**missed**"


def ratios(dividends: Iterable[float], divisors: Iterable[float]) -> Spread:
    """Within each round, so that the machine's drift cancels."""
    return Spread.of(a / b for a, b in zip(dividends, divisors, strict=True))


def medians_of(rounds: dict[str, list[float]], unit: str) -> dict[str, tuple[float, str]]:
    return {name: (median(it), unit) for name, it in rounds.items()}


def target_row(target: Target) -> list[str]:
    def of(figure: Figure) -> str:
        return f" of {figure.of}" if figure.of else ""

    bounds = [
        f"{words} {bound:g}{of(it)}"
        for it in target.figures
        for words, bound in [("at least", it.at_least), ("at most", it.at_most)]
        if bound is not None
    ]
    return [
        target.workload,
        target.subject,
        "; ".join(with_range(it.spread) + of(it) for it in target.figures),
        ", or ".join(bounds),
        target.verdict,
        ", ".join(f"{name} {number(it)} {unit}" for name, (it, unit) in target.medians.items()),
    ]


def target_table(targets: Iterable[Target]) -> str:
    headings = ["workload", "figure", "median and range", "target", "result", "medians"]
    return table("Targets", headings, map(target_row, targets))
