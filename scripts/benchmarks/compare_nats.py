"""Compares the rates of acknowledged records on corelog and on NATS JetStream, which both sync.

Each server gets one core, and its load another. Leave the machine otherwise idle.
"""

import argparse
import json
import subprocess
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import (
    disk_allowance,
    go_build,
    pinned,
    release_binary,
    require,
    say,
    scratch,
)

from .load.trial import Generator
from .load.workloads import WORKLOADS, Workload, events
from .measurement.order import rotated
from .measurement.verdicts import Figure, Target, medians_of, ratios, target_table
from .systems.corelog import Corelog
from .systems.nats import MODULE, THREADS, Nats


class Load(NamedTuple):
    corelog: Workload
    # Ways to send it to NATS, as flags of load/jetstream. The fastest way counts.
    nats: dict[str, str]


class Run(NamedTuple):
    records_per_second: float
    client_cpu_share: float


LOADS = {
    "single-8": Load(WORKLOADS["single-8"], {"NATS": "-connections 8"}),
    "single-200": Load(WORKLOADS["single-200"], {"NATS": "-connections 200"}),
    # Each of 4 connections has 20 batches in flight. 1,000 records is the most that NATS takes.
    "pipelined": Load(
        Workload("pipelined", 16, events(1000, 4, 4), is_idempotent=True),
        {
            "NATS with atomic batches": "-connections 4 -in-flight 20 -batch-records 1000",
            "NATS without": "-connections 4 -in-flight 256",
        },
    ),
}


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.max_bytes = options, disk_allowance(folder) * 2 // 3
        binary, cpu = release_binary(options.binary), options.broker_cpu
        flags = [word for it in options.set for word in ("--set", it)]
        self.corelog = Corelog(folder, cpu, pinned(cpu, binary), flags, serves_metrics=True)
        self.generator = Generator(binary, options.load_cpu, verify_partitions=1)
        say("building nats-server and its client")
        self.nats, self.nats_client = Nats(folder, cpu), go_build(MODULE, "jetstream")
        # Both clients take these.
        self.times = f"--warm-up {options.warm_up}s --duration {options.duration}s"

    def run_corelog(self, workload: Workload) -> Run:
        trial = self.generator.measure(self.corelog, workload, self.times, self.max_bytes, [])
        self.corelog.discard_data()
        return Run(*(trial.client[it] for it in Run._fields))

    def run_nats(self, flags: str) -> Run:
        return max(self.run_nats_with(flags, it) for it in THREADS)

    def run_nats_with(self, flags: str, threads: int) -> Run:
        self.corelog.sync()
        with self.nats.running(threads) as port:
            arguments = f"-port {port} {self.times} {flags}".split()
            command = pinned(self.options.load_cpu, self.nats_client, *arguments)
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"the load on NATS failed:\n{done.stderr}")
        return Run(**json.loads(done.stdout))

    def measure(self, name: str) -> Target:
        load = LOADS[name]
        runs: dict[str, list[Run]] = {it: [] for it in ["corelog", *load.nats]}
        for index in range(self.options.rounds):
            for it in rotated(list(runs), index):
                flags = load.nats.get(it)
                run = self.run_nats(flags) if flags else self.run_corelog(load.corelog)
                runs[it].append(run)
                turn = f"round {index + 1} of {self.options.rounds}"
                say(f"{name}, {turn}, {it}: {run.records_per_second:.0f} records a second")
        rates = {it: [run.records_per_second for run in own] for it, own in runs.items()}
        best = [max(it) for it in zip(*(rates[it] for it in load.nats), strict=True)]
        medians = medians_of(rates, "records/s") | {
            f"client of {it}": (median(run.client_cpu_share for run in own), "cores")
            for it, own in runs.items()
        }
        figure = Figure(ratios(rates["corelog"], best), at_least=2)
        return Target(name, "rate, against NATS JetStream", [figure], medians)


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare-nats", __doc__, "--workloads pipelined --rounds 5")
    names = f"some of {','.join(LOADS)}"
    parser.add_argument("--workloads", type=some_of(LOADS), default=list(LOADS), help=names)
    parser.add_number("--rounds", int, 3, "runs of each workload on each system")
    parser.add_number("--duration", float, 5, "seconds in each measured window")
    parser.add_number("--warm-up", float, 1.5, "seconds of load before each window")
    return parser.parse_benchmark()


def main() -> None:
    options = parse_arguments()
    require("taskset")
    with scratch(options.dir) as folder:
        comparison = Comparison(options, folder)
        with closing(comparison.corelog):
            targets = [comparison.measure(it) for it in options.workloads]
    print(target_table(targets), end="")
    print(f"- corelog: {comparison.corelog.describe()}\n- NATS: {comparison.nats.describe()}")


if __name__ == "__main__":
    with exit_on_error("compare-nats"):
        main()
