"""Commits small transactions on corelog, and on Kafka with and without flush.messages=1.

Each broker gets one core, and Kafka's Java producer another. Leave the machine otherwise idle.
"""

import argparse
import os
import subprocess
import time
from contextlib import ExitStack, closing
from itertools import product
from typing import NamedTuple

from harness.command_line import Parser, exit_on_error, some_of
from harness.kafka_peer import LOGGING, class_path
from harness.workspace import SCRIPTS, pinned, release_binary, require, say, scratch

from .measurement.accounting import compiler_cpu
from .measurement.order import rotated
from .measurement.tables import Spread, table, with_range
from .systems.corelog import Corelog
from .systems.kafka import PEER_ENVIRONMENT, WARM_UP_SECONDS, Kafka
from .systems.system import System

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
        jars = class_path(PEER_ENVIRONMENT)
        source = SCRIPTS / "benchmarks/load/TransactionLoad.java"
        command = pinned(cpu, "java", LOGGING, "-Dlog.level=error", "-cp", jars, source)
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
    parser = Parser("compare-transactions", __doc__, "--against kafka-flush --rounds 5")
    add = parser.add_argument
    add("--against", type=some_of(KAFKAS), default=list(KAFKAS), help=f"some of {','.join(KAFKAS)}")
    parser.add_number("--rounds", int, 3, "runs of each shape on each system")
    parser.add_number("--duration", float, 1.5, "seconds in each run")
    parser.add_number("--jvm-warm-up", float, WARM_UP_SECONDS, "seconds of load for a new JVM")
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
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
        for system in rotated(systems, index):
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
    with exit_on_error("compare-transactions"):
        main()
