"""Commits small transactions on corelog, and on Kafka with and without flush.messages=1.

Each broker gets one core, and Kafka's Java producer another. Leave the machine otherwise idle.
"""

import argparse
import os
import subprocess
import time
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

from . import wire
from .accounting import compiler_cpu
from .corelog import Corelog
from .kafka import PEER, Kafka
from .markdown import table, with_range
from .results import Spread
from .system import System
from .workspace import CACHE, SCRIPTS, pinned, release_binary, require, say, scratch, some_of

TOPIC = "transactions"
# Kafka sleeps this long, by default 20 ms, when a write meets the end of the last transaction.
PROMPT = "add.partitions.to.txn.retry.backoff.ms=1"
KAFKAS = {"kafka": [], "kafka-prompt": [PROMPT], "kafka-flush": [PROMPT]}


class Shape(NamedTuple):
    producers: int
    partitions: int


SHAPES = [Shape(*it) for it in product([1, 8], [1, 4])]
# Many producers, so that waiting does not leave the paths too cold to be compiled.
WARM_UP = Shape(32, 4)


class Run(NamedTuple):
    commits_per_second: float
    p50_ms: float
    p99_ms: float
    # Of the broker's core. A JVM that is still compiling is not yet at its best.
    compiler_percent: float


class Load:
    """The JVM of TransactionLoad.java."""

    def __init__(self, cpu: int) -> None:
        jars = subprocess.check_output([PEER, "classpath"], text=True).strip()
        logging = f"-Dlog4j2.configurationFile={SCRIPTS / 'peer/log4j2.properties'}"
        source = SCRIPTS / "benchmarks/TransactionLoad.java"
        command = pinned(cpu, "java", logging, "-Dlog.level=error", "-cp", jars, source)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, *words: object) -> str:
        assert self.process.stdin and self.process.stdout
        print(*words, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise SystemExit("the load failed; see the messages above")
        return str(answer).strip()

    def run(self, system: System, shape: Shape, seconds: float) -> Run:
        system.sync()
        compiled, began = system.total(compiler_cpu), time.monotonic()
        answer = self.ask("run", system.address, TOPIC, *shape, seconds)
        share = max(0, system.total(compiler_cpu) - compiled) / (time.monotonic() - began)
        rate, p50, p99 = map(float, answer.split())
        return Run(rate, p50, p99, 100 * share)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-transactions",
        description=__doc__,
        epilog="Example: scripts/compare-transactions --against kafka-flush --rounds 5",
    )
    add = parser.add_argument
    add("--against", type=some_of(KAFKAS), default=list(KAFKAS), help=f"some of {','.join(KAFKAS)}")
    for flag, kind, default, meaning in [
        ("--rounds", int, 3, "runs of each shape on each system"),
        ("--duration", float, 1.5, "seconds in each run"),
        ("--jvm-warm-up", float, 50, "seconds of load for a new JVM"),
    ]:
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default {default})")
    add("--binary", type=Path, help="the corelog to measure (default: build a release)")
    add("--dir", type=Path, default=CACHE, help="where the brokers store (default .cache)")
    options = parser.parse_args()
    if min(options.rounds, options.duration, options.jvm_warm_up) <= 0:
        parser.error("a count or a time is not positive; give more than 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the broker and the load need a core each; allow this process two")
    return options


def warm(system: System, load: Load, seconds: float) -> None:
    say(f"starting and warming {system.name}")
    # Waiting for the disk would leave the paths too cold to be compiled, so syncing comes last.
    syncing, system.topic_settings = system.topic_settings, {}
    system.ensure_running()
    system.ensure_topic(TOPIC, WARM_UP.partitions)
    load.run(system, WARM_UP, seconds)
    if syncing:
        system.topic_settings = syncing
        load.ask("sync", system.address, TOPIC)
        load.run(system, WARM_UP, seconds / 10)


def measure(
    options: argparse.Namespace, systems: list[System], load: Load
) -> dict[tuple[Shape, str], list[Run]]:
    for system in systems:
        # The turn on corelog starts to warm the load's own JVM.
        warm(system, load, options.jvm_warm_up / (1 if system.name in KAFKAS else 4))
    runs: dict[tuple[Shape, str], list[Run]] = {}
    for index, shape in product(range(options.rounds), SHAPES):
        # Each round starts with another system, so that none always follows the same one.
        first = index % len(systems)
        for system in systems[first:] + systems[:first]:
            run = load.run(system, shape, options.duration)
            runs.setdefault((shape, system.name), []).append(run)
            say(f"round {index + 1}, {shape}, {system.name}: {run.commits_per_second:.0f} a second")
    return runs


def render(runs: dict[tuple[Shape, str], list[Run]]) -> str:
    rows = []
    for (shape, name), own in runs.items():
        pairs = zip(runs[shape, "corelog"], own, strict=True)
        ratios = [ours.commits_per_second / it.commits_per_second for ours, it in pairs]
        figures = [with_range(Spread.of(it)) for it in [*zip(*own, strict=True), ratios]]
        rows.append([*map(str, shape), name, *figures])
    headings = [
        *Shape._fields,
        "system",
        "commits/s",
        "p50, ms",
        "p99, ms",
        "JIT, %",
        "corelog's rate over it",
    ]
    return table("Transactions of four 100-byte records", headings, rows)


def main() -> None:
    options = parse_arguments()
    require("taskset", "java")
    binary = release_binary(options.binary)
    load_cpu, *_, cpu = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = stack.enter_context(scratch(options.dir))
        systems: list[System] = [Corelog(folder, cpu, pinned(cpu, binary), [])]
        for name in options.against:
            kafka = Kafka(name, folder, cpu, syncs=name == "kafka-flush")
            kafka.settings += KAFKAS[name]
            systems.append(kafka)
        for system in systems:
            stack.callback(system.close)
        runs = measure(options, systems, stack.enter_context(closing(Load(load_cpu))))
    print(render(runs), end="")
    for system in systems:
        print(f"- {system.name}: {system.describe()}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, wire.Refused) as error:
        raise SystemExit(f"scripts/compare-transactions: {error}") from None
