"""Assertions, and the tally of a suite's checks."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from compatibility.clients.client import TIMEOUT


class Report:
    """Holds its lines back until the suite ends, since several suites run at once."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.lines: list[str] = []
        self.passed = self.failed = 0

    def note(self, verdict: str, text: str) -> None:
        self.passed += verdict == "ok"
        self.failed += verdict == "FAILED"
        self.lines.append(f"  {verdict:7} {text}")

    def include(self, part: "Report") -> None:
        self.lines += part.lines
        self.passed += part.passed
        self.failed += part.failed

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except Exception as error:
            self.note("FAILED", f"{name}: {type(error).__name__}: {error}")
        else:
            self.note("ok", f"{name} ({time.monotonic() - started:.1f}s)")


def unused_name() -> str:
    return f"compat-{uuid.uuid4().hex[:12]}"


def expect(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"{what}: expected {expected!r:.300}, got {got!r:.300}")


def eventually(what: str, look: Callable[[], object], expected: object) -> None:
    deadline = time.monotonic() + TIMEOUT
    while (got := look()) != expected and time.monotonic() < deadline:
        time.sleep(0.1)
    expect(what, got, expected)
