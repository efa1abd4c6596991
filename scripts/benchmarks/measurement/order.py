"""The order of the runs within a benchmark's rounds."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def rotated(items: Sequence[T], round: int) -> list[T]:
    """Each round starts with another item, so that none is always first."""
    first = round % len(items)
    return [*items[first:], *items[:first]]
