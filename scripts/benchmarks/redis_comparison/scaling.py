"""Requests whose cost should not grow with a key's versions, a table's partitions or its keys.

Each figure is the broker's CPU time for a request in the large case, over that in the small one.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

from confluent_kafka import Producer

from benchmarks.measurement.accounting import process_cpu
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.system import TIMEOUT
from harness.workspace import environment_without, pinned, say

from .stores import TOPIC, CorelogStore, Rig

# The target of a scan. A cost that should be constant gets the same margin.
MOST = 2
ROWS, PARTITIONS = 20_000, 200
FEW_KEYS, MANY_KEYS = 10_000, 1_000_000
# The longest that a broker allows by default.
TRANSACTION_TIMEOUT_MS = 900_000
# A broker is idle when it takes less than this share of its core.
IDLE = 0.05


def await_idle(store: CorelogStore) -> None:
    """Indexing and merging would otherwise be charged to the requests."""
    deadline, pause = time.monotonic() + TIMEOUT, 0.5
    while time.monotonic() < deadline:
        before = process_cpu(store.pid)
        time.sleep(pause)
        if process_cpu(store.pid) - before < IDLE * pause:
            return
    raise SystemExit(f"corelog is still busy {TIMEOUT} s after the last write")


def microseconds(store: CorelogStore, seconds: float, request: Callable[[], None]) -> float:
    """The broker's CPU time for a request, which is made at least once and repeated this long."""
    before, deadline, count = process_cpu(store.pid), time.monotonic() + seconds, 0
    while not count or time.monotonic() < deadline:
        request()
        count += 1
    return (process_cpu(store.pid) - before) / count * 1e6


def command_cost(store: CorelogStore, seconds: float, reply: bytes, *words: bytes) -> float:
    with store.connect() as connection:

        def request() -> None:
            if (answer := connection.ask(*words)) != reply:
                raise SystemExit(f"corelog answers {words} with {answer!r} instead of {reply!r}")

        return microseconds(store, seconds, request)


def new_producer(store: CorelogStore, settings: dict[str, str | int]) -> Producer:
    common = {"bootstrap.servers": store.broker.address, "queue.buffering.max.messages": 0}
    return Producer({**common, **settings})


def flush(producer: Producer) -> None:
    if producer.flush(TIMEOUT):
        raise SystemExit(f"corelog has not taken every record in {TIMEOUT} s")


def write_uncommitted(store: CorelogStore, key: bytes, versions: int) -> Producer:
    """The transaction stays open until the caller ends it."""
    settings: dict[str, str | int] = {"transactional.id": "open"}
    producer = new_producer(store, settings | {"transaction.timeout.ms": TRANSACTION_TIMEOUT_MS})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    for version in range(1, versions + 1):
        producer.produce(TOPIC, b"%d" % version, key, partition=0)
    flush(producer)
    return producer


def open_transaction(rig: Rig) -> Iterator[Target]:
    key, committed, most = b"key", b"committed", rig.options.versions
    with rig.corelog() as small, rig.corelog() as large:
        sides = {"once": (small, 1), f"{most:,} times": (large, most)}
        producers = {}
        say(f"writing a key {most:,} times in a transaction")
        for name, (store, versions) in sides.items():
            command_cost(store, 0, b"OK", b"SET", key, committed)
            producers[name] = write_uncommitted(store, key, versions)
            await_idle(store)

        def get(seconds: float, name: str) -> float:
            return command_cost(sides[name][0], seconds, committed, b"GET", key)

        # A cache may answer every later one.
        first = {name: [get(0, name)] for name in sides}
        costs = rig.rounds(list(sides), partial(get, rig.options.duration / 3))
        # The commit proves that the transaction was open, and had every write.
        for name, (store, versions) in sides.items():
            producers.pop(name).commit_transaction(TIMEOUT)
            command_cost(store, 0, b"%d" % versions, b"GET", key)
    title = "GET of a key that an open transaction has written"
    for subject, rounds, bound in ("CPU time", costs, MOST), ("first GET's CPU time", first, None):
        once, often = rounds.values()
        figure = Figure(ratios(often, once), at_most=bound)
        subject += f", {most:,} times over once"
        yield Target(title, subject, [figure], medians_of(rounds, "µs"))


def scan(rig: Rig) -> Iterator[Target]:
    rows = [(b"key:%012d" % it, b"%0100d" % it) for it in range(ROWS)]
    expected = b"".join(b"%s\t%s\n" % it for it in rows)
    # The partition of each row, in each topic.
    layouts = {
        "single": [0] * ROWS,
        "neighbours": [it * PARTITIONS // ROWS for it in range(ROWS)],
        "spread": [it % PARTITIONS for it in range(ROWS)],
    }
    # Batches have the same size in every topic, so that only the partitions differ.
    settings: dict[str, str | int] = {"batch.num.messages": ROWS // PARTITIONS, "linger.ms": 1000}
    settings["enable.idempotence"] = True
    with rig.corelog() as store:
        say(f"writing {ROWS:,} rows to each of {len(layouts)} tables")
        store.broker.topic_settings = {"corelog.table": "true", "cleanup.policy": "compact"}
        for topic, layout in layouts.items():
            store.broker.ensure_topic(topic, max(layout) + 1)
            producer = new_producer(store, settings)
            for (key, value), partition in zip(rows, layout, strict=True):
                producer.produce(topic, value, key, partition=partition)
            flush(producer)
            del producer
        await_idle(store)

        def request(topic: str) -> None:
            words = [rig.binary, "scan", topic, *store.broker.client_flags()]
            command, environment = pinned(store.load_cpu, *words), environment_without("CORELOG_")
            done = subprocess.run(command, stdout=subprocess.PIPE, env=environment)
            if done.returncode or done.stdout != expected:
                raise SystemExit(f"corelog scan did not print the rows of {topic} in order")

        def milliseconds(topic: str) -> float:
            return microseconds(store, rig.options.duration / 3, partial(request, topic)) / 1000

        costs = rig.rounds(list(layouts), milliseconds)
    for topic, keys, bound in [
        ("neighbours", "neighbouring keys share a partition", MOST),
        ("spread", "neighbouring keys are spread", None),
    ]:
        yield Target(
            f"scan of {ROWS:,} rows; {keys}",
            f"CPU time, {PARTITIONS} partitions over one",
            [Figure(ratios(costs[topic], costs["single"]), at_most=bound)],
            medians_of({"one": costs["single"], f"{PARTITIONS} partitions": costs[topic]}, "ms"),
        )


def dbsize(rig: Rig) -> Iterator[Target]:
    with rig.corelog() as small, rig.corelog() as large:
        stores = {FEW_KEYS: small, MANY_KEYS: large}
        say(f"writing {FEW_KEYS:,} keys and {MANY_KEYS:,} keys")
        for keys, store in stores.items():
            store.fill(keys)
            await_idle(store)

        def turn(keys: int) -> float:
            return command_cost(stores[keys], rig.options.duration / 3, b"%d" % keys, b"DBSIZE")

        costs = rig.rounds(list(stores), turn)
    yield Target(
        "DBSIZE",
        f"CPU time, {MANY_KEYS:,} keys over {FEW_KEYS:,}",
        [Figure(ratios(costs[MANY_KEYS], costs[FEW_KEYS]), at_most=MOST)],
        medians_of({f"{keys:,} keys": it for keys, it in costs.items()}, "µs"),
    )
