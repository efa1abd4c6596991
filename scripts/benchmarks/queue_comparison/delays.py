"""Keeps many delayed records in little memory, and kills the broker while they come due.

The client fails the run if a record is early, is accepted twice, or is due and never comes.
"""

import argparse
import time
from contextlib import closing

from benchmarks.measurement.accounting import peak_resident_bytes
from benchmarks.measurement.tables import Spread, number, table
from benchmarks.measurement.verdicts import Figure, Target, target_table
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.system import TIMEOUT
from harness.workspace import say

from .client import RECORD_BYTES, Client, create_queue

QUEUE, CONSUMERS = "delayed", 4
MEMORY_MIB, LATENESS_MS = 256, 100


def catch_up(client: Client, began: float) -> str:
    """The time until none is overdue, and 99% of a second's records come within 100 ms."""
    since = client.ask("catch-up").get("since")
    return f"{number(since - began)} s" if since else f"**not within {TIMEOUT} s**"


def observe(client: Client, corelog: Corelog, seconds: int, when: str) -> list[Target]:
    say(f"observing deliveries {when}")
    seen = client.ask("observe", seconds)
    peak = peak_resident_bytes(corelog.pid) / (1 << 20)
    late = Figure(Spread.of([seen["p99"]]), at_most=LATENESS_MS)
    others = {"p50": (seen["p50"], "ms"), "latest": (seen["most"], "ms")}
    return [
        Target(when, f"lateness of {seen['records']:,.0f} records at p99, ms", [late], others),
        Target(when, "peak RSS, MiB", [Figure(Spread.of([peak]), at_most=MEMORY_MIB)], {}),
    ]


def measure(options: argparse.Namespace, corelog: Corelog) -> str:
    corelog.flags += ["--memory", f"{MEMORY_MIB}MiB"]
    create_queue(corelog, QUEUE, options.partitions)
    flags = {"port": corelog.port, "name": QUEUE, "partitions": options.partitions}
    flags |= {"consumers": CONSUMERS, "spread": f"{options.spread}s"}
    with closing(Client("corelog", options.load_cpu, "delays", **flags)) as client:
        say(f"storing {options.delayed:,} delayed records")
        stored = client.ask("fill", options.delayed)["seconds"]
        rows = [["storing them", f"{number(stored)} s"]]
        rows.append(["from then until deliveries are on time", catch_up(client, time.time())])
        targets = observe(client, corelog, options.window, "before the kill")

        say("killing and restarting corelog")
        killed = time.time()
        corelog.close()
        corelog.ensure_running()
        rows.append(["from kill -9 until corelog is ready", f"{number(time.time() - killed)} s"])
        rows.append(["from kill -9 until deliveries are on time", catch_up(client, killed)])
        targets += observe(client, corelog, options.window, "after the restart")
        totals = client.ask("check")
    due = int(totals["due"])
    rows += [
        ["came due; none was early, missing or accepted twice", f"{due:,}"],
        ["of those, delivered with the acceptance unconfirmed", f"{totals['unconfirmed']:,.0f}"],
        ["still waiting at the end", f"{options.delayed - due:,}"],
    ]
    title = f"{options.delayed:,} records of {RECORD_BYTES} bytes, due over {options.spread:,} s"
    text = table(title, ["what", "measured"], rows) + target_table(targets)
    return f"{text}- corelog: {corelog.describe()}\n"
