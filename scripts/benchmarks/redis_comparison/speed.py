"""Cached reads and durable writes, on corelog, Redis and Valkey in turn.

A server is frozen outside its turns, so the work that it has put off falls in its own next turn.
"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.accounting import Reading
from benchmarks.measurement.tables import Spread, number, table, with_range
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.corelog import RECYCLES
from harness.workspace import say

from .stores import CorelogStore, Rig, Run, Store, peer_programs

KEYS = 100_000
# Enough for every key to be cached.
FLAGS = ["--memory", "1GiB"]
# A client that takes more of its core than this may be the limit.
BUSY_CLIENT = 0.9


class Case(NamedTuple):
    title: str
    workload: str
    pipeline: int = 1
    # The targets, as multiples of the better peer's figure.
    per_second: float | None = None
    per_cpu_second: float | None = None


# Reads come first, so that no writing is left over for their turns.
CASES = [
    Case("cached GET", "get", per_cpu_second=1.2),
    Case("cached GET, pipeline of 16", "get", 16, per_second=1),
    Case("durable SET", "set", per_cpu_second=1.2),
    Case("durable SET, pipeline of 16", "set", 16, per_second=1.5),
    Case("HSET", "hset", per_second=1),
    Case("transaction of three commands", "multi", per_second=1),
    Case("lock and release", "lock", per_second=1),
]
PARTS = list(dict.fromkeys(it.workload for it in CASES))


class Turn(NamedTuple):
    per_second: float
    per_cpu_second: float
    server_cores: float
    # The kernel's workers, and whatever else runs on the machine.
    other_cores: float
    client_cores: float
    seconds: float
    recyclings: float


HEADINGS = ["workload", "server", "a second", "a CPU-second", "server cores", "other cores"]
HEADINGS += ["client cores", "window, s", "journal recyclings"]


def recyclings(store: Store) -> float:
    return store.counter(RECYCLES) if isinstance(store, CorelogStore) else 0


def turn(options: argparse.Namespace, case: Case, store: Store) -> Turn:
    """corelog's writes go on until journal files are recycled, so that checkpoints count."""
    stretches = case.workload != "get" and isinstance(store, CorelogStore)
    runs: list[Run] = []
    cpu_before = store.cpu()
    store.thaw()
    recycled_before, start = recyclings(store), Reading.take([])
    while True:
        flags = {"keys": KEYS, "pipeline": case.pipeline, "duration": f"{options.duration}s"}
        runs.append(store.load(case.workload, **flags))
        seconds, recycled = sum(it.seconds for it in runs), recyclings(store) - recycled_before
        if not stretches or recycled >= options.recyclings or seconds >= options.longest:
            break
    store.freeze()
    machine, server = (Reading.take([]) - start).cpu, store.cpu() - cpu_before
    total = sum(it.operations for it in runs)
    client = sum(it.client_cores * it.seconds for it in runs)
    say(f"{case.title}, {store.name}: {number(total / seconds)} a second")
    cores = server / seconds, max(machine - server - client, 0) / seconds, client / seconds
    return Turn(total / seconds, total / server, *cores, seconds, recycled)


def targets(case: Case, turns: dict[Store, list[Turn]]) -> Iterator[Target]:
    """The first store is corelog. The better peer is the one with the higher median."""
    busiest = max(median(it.client_cores for it in own) for own in turns.values())
    for field, unit in ("per_second", "a second"), ("per_cpu_second", "a CPU-second"):
        rounds = {store.name: [getattr(it, field) for it in own] for store, own in turns.items()}
        ours, *peers = rounds
        better = max(peers, key=lambda it: median(rounds[it]))
        figure = Figure(ratios(rounds[ours], rounds[better]), at_least=getattr(case, field))
        subject = f"operations {unit}, over {better}"
        if field == "per_second" and busiest > BUSY_CLIENT:
            subject += " (the client may be the limit)"
        yield Target(case.title, subject, [figure], medians_of(rounds, unit))


def measure(rig: Rig) -> Iterator[Target]:
    rows = []
    with ExitStack() as stack:
        stores: list[Store] = [stack.enter_context(rig.corelog(*FLAGS))]
        stores += [stack.enter_context(rig.peer(it)) for it in peer_programs()]
        for store in stores:
            store.fill(KEYS)
            store.freeze()
        for case in (it for it in CASES if it.workload in rig.options.parts):
            # Every key exists before the first round, so that all rounds do the same work.
            for store in stores if case.workload in ("hset", "multi") else []:
                store.thaw()
                store.fill(KEYS, case.workload)
                store.freeze()
            turns = rig.rounds(stores, partial(turn, rig.options, case))
            for store, own in turns.items():
                spreads = (with_range(Spread.of(it)) for it in zip(*own, strict=True))
                rows.append([case.title, store.name, *spreads])
            yield from targets(case, turns)
    print(table("Operations", HEADINGS, rows), end="", flush=True)
