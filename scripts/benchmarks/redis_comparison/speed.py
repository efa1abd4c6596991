"""Cached GET and durable SET, on two servers in turn.

A server is frozen outside its turns, so the work that it has put off falls in its own next turn.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.kafka_comparison.results import LEAST_RECYCLES
from benchmarks.measurement.accounting import Reading
from benchmarks.measurement.tables import Spread, number, table, with_range
from benchmarks.systems.corelog import RECYCLES
from harness.workspace import say

from .stores import Store, key

KEYS = 100_000
# Of the size that redis-benchmark writes.
VALUE = b"xxx"
FIRST_REQUESTS = 20_000
# In seconds: how far a window is stretched to span the journal's recyclings.
LONGEST_WINDOW = 60


class Case(NamedTuple):
    command: str
    pipeline: int


# Reads come first, so that no writing is left over for their turns.
CASES = [Case("GET", 1), Case("GET", 16), Case("SET", 1), Case("SET", 16)]


class Turn(NamedTuple):
    per_second: float
    per_cpu_second: float
    # Over 1, other work has been counted.
    server_cores: float
    client_cores: float
    seconds: float
    recycles: float


def turn(store: Store, case: Case, requests: int, *, stretch: bool = False) -> Turn:
    """With `stretch`, the run is repeated until it has spanned the journal's recyclings."""
    store.thaw()
    recycled, times, start = store.counter(RECYCLES), os.times(), Reading.take([])
    total, seconds = 0, 0.0
    while True:
        seconds += requests / store.benchmark(case.command, requests, KEYS, case.pipeline)
        total += requests
        recycles = store.counter(RECYCLES) - recycled
        if not stretch or recycles >= LEAST_RECYCLES or seconds >= LONGEST_WINDOW:
            break
    spent, after = Reading.take([]) - start, os.times()
    store.freeze()
    client = after.children_user + after.children_system
    client -= times.children_user + times.children_system
    cpu = max(spent.cpu - client, 0.01)
    cores = cpu / spent.clock, client / spent.clock
    return Turn(total / seconds, total / cpu, *cores, seconds, recycles)


def warm(store: Store, case: Case, seconds: float) -> int:
    """Returns the requests for a run of this length."""
    requests = FIRST_REQUESTS
    for _ in range(2):
        requests = max(round(turn(store, case, requests).per_second * seconds), FIRST_REQUESTS)
    return requests


def compare(stores: Sequence[Store], commands: list[str], rounds: int, seconds: float) -> str:
    """The first store is corelog, and the second Redis."""
    for store in stores:
        store.fill((key(it), VALUE) for it in range(KEYS))
        with store.connect() as connection:
            if (size := connection.ask(b"DBSIZE")) != b"%d" % KEYS:
                raise SystemExit(f"{store.name} has {size!r} keys of {KEYS}")
        store.freeze()
    figures, ratios = [], []
    for case in (it for it in CASES if it.command.lower() in commands):
        requests = {it: warm(it, case, seconds) for it in stores}
        turns: dict[Store, list[Turn]] = {it: [] for it in stores}
        for index in range(rounds):
            for store in stores[:: -1 if index % 2 else 1]:
                stretch = case.command == "SET" and store.broker is not None
                turns[store].append(taken := turn(store, case, requests[store], stretch=stretch))
                say(f"round {index + 1}, {case}, {store.name}: {number(taken.per_second)} a second")
        for store, own in turns.items():
            spreads = (with_range(Spread.of(it)) for it in zip(*own, strict=True))
            figures.append([*map(str, case), store.name, *spreads])
        pairs = list(zip(*turns.values(), strict=True))
        rate = Spread.of(ours.per_second / it.per_second for ours, it in pairs)
        efficiency = Spread.of(ours.per_cpu_second / it.per_cpu_second for ours, it in pairs)
        ratios.append([*map(str, case), with_range(rate), with_range(efficiency)])
    measures = ["a second", "a CPU-second"]
    others = ["server cores", "client cores", "window, s", "journal recyclings"]
    return table("Commands", [*Case._fields, "server", *measures, *others], figures) + table(
        "corelog over Redis", [*Case._fields, *measures], ratios
    )
