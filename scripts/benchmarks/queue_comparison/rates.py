"""Times how fast consumers accept a backlog, on each system in turn.

A run stores a backlog, which is not measured, and ends when the server has confirmed the acceptance
of every record, once. The warm-up finds the backlog that takes a system the chosen time.
"""

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.measurement.accounting import Reading, compiler_cpu, process_cpu
from benchmarks.measurement.order import rotated
from benchmarks.measurement.tables import Spread, table, with_range
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios, target_table
from benchmarks.systems.kafka import WORKLOAD_WARM_UP, Kafka
from benchmarks.systems.nats import THREADS, Nats
from benchmarks.systems.system import System
from harness.workspace import say

from .client import RECORD_BYTES, Client, create_queue

LEAST_BACKLOG, MOST_BACKLOG, MOST_GROWTH = 4000, 5_000_000, 30
# With fewer, one slow fetch could make a broker's first run seem long enough.
FIRST_SHARE_BACKLOG = 200_000
# Members learn their partitions from heartbeats, which are 5 s apart.
JOIN_SECONDS = 11
# A client that uses this much of its core sets the rate.
CLIENT_LIMIT = 0.85


class Run(NamedTuple):
    records_per_second: float
    # Of every task on the machine but the clients, the idle servers and a JVM's compiler.
    per_cpu_second: float
    # Of the server's process alone, which other work on the machine disturbs less.
    per_process_cpu_second: float
    server_cores: float
    client_cores: float
    compiler_percent: float
    busy_percent: float


# By the name of the system.
Runs = dict[str, list[Run]]


@dataclass
class Contender:
    name: str
    pid: int
    client: Client
    warm_up_seconds: float = 0
    backlog: int = LEAST_BACKLOG


class Rates:
    def __init__(
        self, options: argparse.Namespace, folder: Path, systems: Sequence[System], has_nats: bool
    ) -> None:
        """The first system is corelog."""
        self.options, self.systems = options, systems
        self.nats: dict[int, Nats] = {}
        for threads in THREADS if has_nats else []:
            (own := folder / f"nats-{threads}").mkdir()
            self.nats[threads] = Nats(own, options.broker_cpu)
        # By the number of consumers.
        self.runs: dict[int, Runs] = {}

    def enter(self, stack: ExitStack, consumers: int) -> list[Contender]:
        """Starts the servers and their consumers."""
        options, queue = self.options, f"jobs-{consumers}"

        def client(name: str, mode: str, port: int) -> Client:
            flags = {"partitions": options.partitions, "max_records": options.max_records}
            flags |= {"port": port, "name": queue, "consumers": consumers}
            return stack.enter_context(closing(Client(name, options.load_cpu, mode, **flags)))

        contenders = []
        for it in self.systems:
            create_queue(it, queue, options.partitions)
            warm_up = options.jvm_warm_up * (WORKLOAD_WARM_UP if self.runs else 1)
            warm_up = warm_up if isinstance(it, Kafka) else 0
            load = client(it.name, "share", it.port)
            contenders.append(Contender(it.name, it.pid, load, warm_up, FIRST_SHARE_BACKLOG))
        for threads, nats in self.nats.items():
            name, port = f"NATS, GOMAXPROCS={threads}", stack.enter_context(nats.running(threads))
            contenders.append(Contender(name, nats.pid, client(name, "nats", port)))
        return contenders

    def run(self, it: Contender, everyone: Sequence[Contender]) -> Run:
        load = it.client.process.pid
        others = [each.client.process.pid for each in everyone]
        others += [each.pid for each in everyone if each is not it]
        it.client.ask("fill", it.backlog)
        self.systems[0].sync()
        compiled, own, client = compiler_cpu(it.pid), process_cpu(it.pid), process_cpu(load)
        start = Reading.take(others)
        answer = it.client.ask("drain")
        total = (Reading.take(others) - start).cpu
        own, client = process_cpu(it.pid) - own, process_cpu(load) - client
        compiled, seconds = max(0, compiler_cpu(it.pid) - compiled), answer["seconds"]
        return Run(
            it.backlog / seconds,
            # The compiler's time ticks in hundredths of a second.
            it.backlog / max(total - compiled, 0.01),
            it.backlog / max(own - compiled, 0.01),
            own / seconds,
            client / seconds,
            100 * compiled / seconds,
            100 * answer["busy_share"],
        )

    def warm(self, it: Contender, everyone: Sequence[Contender]) -> None:
        say(f"warming {it.name}")
        end = time.monotonic() + it.warm_up_seconds
        while True:
            rate, last = self.run(it, everyone).records_per_second, it.backlog
            fitting = int(rate * self.options.duration)
            it.backlog = max(LEAST_BACKLOG, min(fitting, last * MOST_GROWTH, MOST_BACKLOG))
            if it.backlog < 2 * last and time.monotonic() > end:
                return

    def measure(self, consumers: int) -> None:
        with ExitStack() as stack:
            everyone = self.enter(stack, consumers)
            joined = time.monotonic() + JOIN_SECONDS
            # NATS is last, and its consumers need no time to join.
            for index, it in reversed(list(enumerate(everyone))):
                if index < len(self.systems):
                    time.sleep(max(0, joined - time.monotonic()))
                self.warm(it, everyone)
            runs = self.runs[consumers] = {it.name: [] for it in everyone}
            for index in range(self.options.rounds):
                for it in rotated(everyone, index):
                    runs[it.name].append(run := self.run(it, everyone))
                    turn = f"{consumers} consumers, round {index + 1}, {it.name}"
                    say(f"{turn}: {it.backlog} records, {run.records_per_second:.0f} a second")
        for system in self.systems:
            system.discard_data()

    def render(self) -> str:
        rows = [
            [str(consumers), name, *(with_range(Spread.of(it)) for it in zip(*own, strict=True))]
            for consumers, runs in self.runs.items()
            for name, own in runs.items()
        ]
        headings = ["consumers", "system", "records/s", "per CPU-second"]
        headings += ["per CPU-second of the process", "server, cores", "client, cores", "JIT, %"]
        title = (
            f"Acknowledged records of {RECORD_BYTES} bytes, in {self.options.partitions} "
            f"partitions, {self.options.max_records} to a fetch"
        )
        found = [it for each in self.runs.items() for it in targets(*each)]
        text = table(title, [*headings, "consumers with work, %"], rows) + target_table(found)
        text += "".join(f"- {it.name}: {it.describe()}\n" for it in self.systems)
        return text + "".join(f"- NATS: {it.describe()}\n" for it in [*self.nats.values()][:1])


def targets(consumers: int, runs: Runs) -> list[Target]:
    def target(subject: str, peer: str, field: str, unit: str, least: float) -> Target:
        both = {it: [getattr(run, field) for run in runs[it]] for it in ("corelog", peer)}
        figure = Figure(ratios(*both.values()), at_least=least)
        workload = f"{consumers} consumer{'s' * (consumers > 1)}"
        return Target(workload, subject, [figure], medians_of(both, unit))

    def rate(peer: str, least: float) -> Target:
        limited = [
            it
            for it in ("corelog", peer)
            if median(run.client_cores for run in runs[it]) >= CLIENT_LIMIT
        ]
        remark = f" (the client is the limit on {' and '.join(limited)})" if limited else ""
        subject = f"rate, against {peer}{remark}"
        return target(subject, peer, "records_per_second", "records/s", least)

    found = []
    for peer in (it for it in runs if it.startswith("kafka")):
        subject = f"records per CPU-second, against {peer}"
        found += [target(subject, peer, "per_cpu_second", "records", 3), rate(peer, 2)]
    if ways := [own for it, own in runs.items() if it.startswith("NATS")]:
        # The faster way counts, in each round.
        runs = runs | {"NATS": [max(it) for it in zip(*ways, strict=True)]}
        found.append(rate("NATS", 2))
    return found
