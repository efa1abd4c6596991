"""Numbered records from an idempotent producer, all at once or at a steady rate."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Producer

from compatibility.support.report import expect

from .jvm import TIMEOUT
from .topics import QUIET

TICK = 0.02

# Gives the records for a number, each as the arguments of `Producer.produce`.
Recipe = Callable[[int], Iterable[dict[str, Any]]]


class Traffic:
    """Numbers go on from one call to the next, whichever broker they go to."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.sent = 0

    def send(self, bootstrap: str, count: int) -> None:
        with self.writer(bootstrap) as write:
            write(count)

    @contextmanager
    def flowing(self, bootstrap: str, per_second: int) -> Iterator[None]:
        with self.writer(bootstrap) as write, repeating(lambda: write(int(per_second * TICK))):
            yield

    @contextmanager
    def writer(self, bootstrap: str) -> Iterator[Callable[[int], None]]:
        """At the end, every record must have been acknowledged."""
        errors: list[object] = []
        settings = {"bootstrap.servers": bootstrap, "enable.idempotence": True, **QUIET}
        settings |= {"queue.buffering.max.messages": 0, "delivery.report.only.error": True}
        producer = Producer({**settings, "on_delivery": lambda error, _: errors.append(error)})

        def write(count: int) -> None:
            for number in range(self.sent, self.sent + count):
                for record in self.recipe(number):
                    producer.produce(**record)
            self.sent += count
            producer.poll(0)

        yield write
        expect("records without an answer", producer.flush(TIMEOUT), 0)
        expect("refused records", errors, [])


@contextmanager
def repeating(step: Callable[[], None]) -> Iterator[None]:
    """Takes the step at each tick, in another thread. Its failure is raised at the end."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(TICK):
            step()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
        outcome.result()
