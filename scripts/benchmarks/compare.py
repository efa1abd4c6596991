"""Runs the same load against corelog, Kafka with its defaults, and Kafka with flush.messages=1.

Each broker gets one core, and the load another. Leave the machine otherwise idle: all of its CPU
time is charged to the broker whose turn it is.
"""

import argparse
import json
import os
import platform
import shutil
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

from clusters.nodes import Trouble

from . import markdown, plots, references, wire
from .corelog import Corelog
from .kafka import Kafka
from .replicated import CorelogCluster, KafkaCluster
from .results import Results
from .security import Certificate
from .system import System
from .trial import Generator
from .workloads import BACKLOG_BYTES, JVM_WARM_UP, WORKLOADS, Workload
from .workspace import CACHE, pinned, release_binary, require, say, scratch, some_of

SYSTEMS = ["corelog", "kafka", "kafka-flush"]
MAX_DISK_BYTES = 20 * 10**9
# Journals, indexes and the backlog come on top of the payload, as does the records' framing.
RESERVED_BYTES = (3 << 29) + BACKLOG_BYTES
FRAMING = 1.25
EXAMPLES = """examples:
  scripts/compare
  scripts/compare --tls --workloads large --systems corelog,kafka
  scripts/compare --workloads many --systems corelog --rounds 1 --duration 2 --skip fio,cross-check
"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    for flag, choices in ("--workloads", list(WORKLOADS)), ("--systems", SYSTEMS):
        add(flag, type=some_of(choices), default=choices, help=f"some of {','.join(choices)}")
    add("--skip", type=some_of(["fio", "cross-check"]), default=[], help="some of fio,cross-check")
    for flag, kind, default, meaning in [
        ("--rounds", int, 3, "runs of each workload on each system"),
        ("--duration", float, 5, "seconds in each measured window"),
        ("--warm-up", float, 1.5, "seconds of load before each window"),
        ("--jvm-warm-up", float, 20, "seconds of load for a new JVM; a fifth more per workload"),
        ("--verify-partitions", int, 2, "partitions to read back after a saturating run"),
    ]:
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default {default})")
    add("--nodes", type=int, choices=[1, 3], default=1, help="nodes on that core, and replicas")
    add("--tls", action="store_true", help="encrypt the clients' connections")
    add("--binary", type=Path, help="the corelog to measure (default: build a release)")
    add("--generator", type=Path, help="the corelog that makes the load (default: the same)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for corelog")
    cpus = sorted(os.sched_getaffinity(0))
    add("--broker-cpu", type=int, choices=cpus, default=cpus[-1], metavar="CPU", help="its core")
    add("--load-cpu", type=int, choices=cpus, default=cpus[0], metavar="CPU", help="its core")
    add("--dir", type=Path, default=CACHE, help="where the brokers store (default .cache)")
    add(
        "--output",
        type=Path,
        default=CACHE / "compare",
        help="the folder for results.md, results.json and the plots (default .cache/compare)",
    )
    options = parser.parse_args()
    if options.broker_cpu == options.load_cpu:
        parser.error("the broker and the load need a core each; see --broker-cpu and --load-cpu")
    if options.tls and options.nodes > 1:
        parser.error("--tls is for one node; leave out --nodes")
    if min(options.rounds, options.duration, options.warm_up, options.jvm_warm_up) <= 0:
        parser.error("a count or a time is not positive; give more than 0")
    return options


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.options, self.folder = options, folder
        binary, cpu = release_binary(options.binary), options.broker_cpu
        self.generator = Generator(
            release_binary(options.generator or binary), options.load_cpu, options.verify_partitions
        )
        space = min(MAX_DISK_BYTES, shutil.disk_usage(folder).free // 2)
        if space < 2 * RESERVED_BYTES:
            raise SystemExit(f"{options.dir} has under 9 GB free; make room, or change --dir")
        self.max_bytes = int((space - RESERVED_BYTES) / FRAMING / options.nodes)

        certificate = Certificate(folder) if options.tls else None
        self.systems: list[System] = []
        for name in options.systems:
            system: System
            if name == "corelog":
                flags = [word for it in options.set for word in ("--set", it)]
                if options.nodes > 1:
                    system = CorelogCluster(folder, cpu, binary, flags, options.nodes)
                else:
                    system = Corelog(folder, cpu, pinned(cpu, binary), flags)
                    system.serve_metrics()
            elif options.nodes > 1:
                system = KafkaCluster(name, folder, cpu, options.nodes, syncs=name == "kafka-flush")
            else:
                system = Kafka(name, folder, cpu, syncs=name == "kafka-flush")
            if certificate:
                system.use_tls(certificate)
            self.systems.append(stack.enter_context(closing(system)))
        self.jvms = [it for it in self.systems if isinstance(it, Kafka)]
        self.results = Results(
            method={
                "machine": f"{os.cpu_count()} CPUs, {platform.machine()}, {platform.release()}",
                "cores": f"the broker on CPU {cpu}, the load on CPU {options.load_cpu}",
                "nodes": f"{options.nodes}, each with a replica of every partition",
                "rounds": f"{options.rounds}, of {options.duration} s after {options.warm_up} s",
            },
            systems={it.name: it.describe() for it in self.systems},
            workloads={it: " ".join(WORKLOADS[it].arguments()) for it in options.workloads},
            starts={it.name: it.starts for it in self.systems},
        )

    def run(self) -> Results:
        options = self.options
        if "fio" not in options.skip:
            say("measuring the device")
            self.results.device_bytes_per_second = references.device_bytes_per_second(
                self.folder, min(options.duration, 3), self.max_bytes
            )
            self.results.replicas = options.nodes
        for jvm in self.jvms:
            say(f"starting and warming {jvm.name}")
            # Waiting for the disk would leave the paths too cold to be compiled.
            settings, jvm.topic_settings = jvm.topic_settings, {}
            self.generator.warm(jvm, JVM_WARM_UP, options.jvm_warm_up, self.max_bytes)
            jvm.topic_settings = settings
            jvm.discard_data()
        if options.tls:
            self.results.method |= {f"cipher of {it.name}": it.cipher() for it in self.systems}
        for name in options.workloads:
            self.run_workload(WORKLOADS[name])
        if "cross-check" not in options.skip:
            for system in self.systems:
                say(f"running kafka-producer-perf-test on {system.name}")
                size = min(int(options.duration * 400e6), self.max_bytes)
                check = references.cross_check(system, options.load_cpu, size, self.idle(system))
                self.results.cross_checks.append(check)
                system.discard_data()
        return self.results

    def run_workload(self, workload: Workload) -> None:
        options = self.options
        keepers = self.jvms if workload.keeps_topic else []

        def max_bytes() -> int:
            """A run whose records are kept leaves room for those that follow."""
            room = self.max_bytes - sum(it.stored_bytes() for it in keepers)
            return room // 2 if keepers else room

        for jvm in self.jvms:
            say(f"{workload.name}: warming {jvm.name}")
            self.generator.warm(jvm, workload, options.jvm_warm_up / 5, min(max_bytes(), 4 << 30))
            if jvm not in keepers:
                jvm.discard_data()
        times = f"--warm-up {options.warm_up}s --duration {options.duration}s"
        for index in range(options.rounds):
            # Each round starts with another system, so that none always follows the same one.
            first = index % len(self.systems)
            for system in self.systems[first:] + self.systems[:first]:
                limits = f"{times} --max-bytes {max_bytes()}"
                trial = self.generator.measure(system, workload, limits, self.idle(system))
                self.results.trials.append(trial)
                say(
                    f"{workload.name}, round {index + 1} of {options.rounds}, {system.name}: "
                    f"{trial.bytes_per_second / 1e6:.1f} MB/s, "
                    f"{trial.bytes_per_cpu_second / 1e6:.1f} MB per CPU-second"
                )
                if system not in keepers:
                    system.discard_data()
        for jvm in keepers:
            jvm.discard_data()

    def idle(self, active: System) -> list[int]:
        return [pid for it in self.jvms if it is not active for pid in it.pids]


def main() -> None:
    options = parse_arguments()
    require("taskset", *([] if "fio" in options.skip else ["fio"]))
    options.output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        results = Comparison(options, stack.enter_context(scratch(options.dir)), stack).run()
    (options.output / "results.json").write_text(json.dumps(asdict(results), indent=1) + "\n")
    tables = markdown.render(results)
    (options.output / "results.md").write_text(tables)
    print(tables, end="")
    plots.write(results, options.output)
    say(f"the tables, the JSON and the plots are in {options.output}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, Trouble, wire.Refused) as error:
        raise SystemExit(f"scripts/compare: {error}") from None
