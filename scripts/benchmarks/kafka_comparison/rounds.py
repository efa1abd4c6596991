"""The order of a comparison's runs: whatever is divided by another runs in the same round."""

import argparse
import os
import platform
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

from benchmarks.load.trial import Generator
from benchmarks.load.workloads import BACKLOG_BYTES, JVM_WARM_UP, PAIRED, WORKLOADS, Workload
from benchmarks.measurement.memory import kept_resident
from benchmarks.measurement.order import rotated
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.kafka import WORKLOAD_WARM_UP, Kafka
from benchmarks.systems.replicated import CorelogCluster, KafkaCluster
from benchmarks.systems.security import Certificate
from benchmarks.systems.system import System
from harness.workspace import disk_allowance, pinned, release_binary, say

from . import references
from .results import Results
from .targets import SATURATING

# Journals, indexes and the backlog come on top of the payload, as does the records' framing.
RESERVED_BYTES = (3 << 29) + BACKLOG_BYTES
FRAMING = 1.25
# At a fixed rate, a new corelog takes this many warm-ups to write its journal's files once.
SETTLING = 5


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.options, self.folder = options, folder
        binary, cpu = release_binary(options.binary), options.broker_cpu
        self.generator = Generator(
            release_binary(options.generator or binary), options.load_cpu, options.verify_partitions
        )
        space = disk_allowance(folder)
        if space < 2 * RESERVED_BYTES:
            raise SystemExit(f"{options.dir} has under 9 GB free; free some space, or change --dir")
        self.max_bytes = int((space - RESERVED_BYTES) / FRAMING / options.nodes)
        if "cold" in options.workloads and self.max_bytes < WORKLOADS["cold"].backlog_bytes:
            raise SystemExit(f"{options.dir} has too little space for cold's backlog; change --dir")

        certificate = Certificate(folder) if options.tls else None
        self.systems: list[System] = []
        for name in options.systems:
            system: System
            if name == "corelog":
                flags = [word for it in options.set for word in ("--set", it)]
                if options.nodes > 1:
                    system = CorelogCluster(folder, cpu, binary, flags, options.nodes)
                else:
                    system = Corelog(folder, cpu, pinned(cpu, binary), flags, serves_metrics=True)
            elif options.nodes > 1:
                system = KafkaCluster(name, folder, cpu, options.nodes, syncs=name == "kafka-flush")
            else:
                system = Kafka(name, folder, cpu, syncs=name == "kafka-flush")
            if certificate:
                system.use_tls(certificate)
            self.systems.append(stack.enter_context(closing(system)))
        self.jvms = [it for it in self.systems if isinstance(it, Kafka)]
        if self.jvms:
            stack.enter_context(kept_resident())
        self.results = Results(
            method={
                "machine": f"{os.cpu_count()} CPUs, {platform.machine()}, {platform.release()}",
                "cores": f"the broker on CPU {cpu}, the load on CPU {options.load_cpu}",
                "nodes": f"{options.nodes}, each with a replica of every partition",
                "rounds": f"{options.rounds}, of {options.duration} s after {options.warm_up} s",
                "a new JVM's warm-up": f"{options.jvm_warm_up:g} s",
                "a new corelog's warm-up at a fixed rate": f"{SETTLING * options.warm_up:g} s",
            },
            systems={it.name: it.describe() for it in self.systems},
            workloads={it: " ".join(WORKLOADS[it].arguments()) for it in options.workloads},
            replicas=options.nodes,
            starts={it.name: it.starts for it in self.systems},
        )

    def run(self) -> Results:
        options = self.options
        if "fio" not in options.skip:
            say("measuring the device")
            self.results.device_bytes_per_second = references.device_bytes_per_second(
                self.folder, min(options.duration, 3), self.max_bytes
            )
        for jvm in self.jvms:
            say(f"starting and warming {jvm.name}")
            # Waiting for the disk would leave the paths too cold to be compiled.
            settings, jvm.topic_settings = jvm.topic_settings, {}
            self.generator.warm(jvm, JVM_WARM_UP, options.jvm_warm_up, self.max_bytes)
            jvm.topic_settings = settings
            jvm.discard_data()
        if options.tls:
            self.results.method |= {f"cipher of {it.name}": it.cipher() for it in self.systems}
        groups: dict[str, list[Workload]] = {}
        for name in options.workloads:
            groups.setdefault("paired" if name in PAIRED else name, []).append(WORKLOADS[name])
        for group in groups.values():
            with ExitStack() as stack:
                for jvm in self.jvms:
                    if group[0].drains and not jvm.syncs:
                        stack.enter_context(jvm.threads_for_cold_reads())
                        self.results.method[f"{jvm.name} on cold"] = "8 times its threads"
                self.run_rounds(group)
        if "cross-check" not in options.skip:
            for system in self.systems:
                say(f"running kafka-producer-perf-test on {system.name}")
                size = min(int(options.duration * 400e6), self.max_bytes)
                if system in self.jvms:
                    # Kafka's own producer takes paths in the broker that the generator does not.
                    references.cross_check(system, options.load_cpu, size, [])
                    system.discard_data()
                check = references.cross_check(system, options.load_cpu, size, self.idle(system))
                self.results.cross_checks.append(check)
                system.discard_data()
        return self.results

    def run_rounds(self, workloads: Sequence[Workload]) -> None:
        options = self.options
        # Kafka is made to sync by a setting of the workload's topic, which commits do not go to.
        skips_syncing = workloads[0].is_about_reads or workloads[0].commits
        jvms = [it for it in self.jvms if not (it.syncs and skips_syncing)]
        systems = [it for it in self.systems if it in jvms or it not in self.jvms]
        retaining = jvms if workloads[0].keeps_topic else []
        if not systems:
            return

        def max_bytes() -> int:
            """A run whose records are kept leaves space for those that follow."""
            free = self.max_bytes - sum(it.stored_bytes() for it in retaining)
            return free // 2 if retaining else free

        for workload, jvm in product(workloads, jvms):
            say(f"{workload.name}: warming {jvm.name}")
            seconds = round(options.jvm_warm_up * WORKLOAD_WARM_UP, 3)
            self.generator.warm(jvm, workload, seconds, min(max_bytes(), 4 << 30))
            if jvm not in retaining:
                jvm.discard_data()
        for index in range(options.rounds):
            for workload in workloads:
                self.measure_device(workload, max_bytes())
            for system, workload in product(rotated(systems, index), rotated(workloads, index)):
                is_settling = workload.is_paced and system not in jvms
                warm_up = options.warm_up * (SETTLING if is_settling else 1)
                times = f"--warm-up {warm_up:g}s --duration {options.duration}s"
                idle = self.idle(system)
                trial = self.generator.measure(system, workload, times, max_bytes(), idle)
                self.results.trials.append(trial)
                figures = (
                    f"{trial.client['commits_per_second']:.0f} commits a second"
                    if workload.commits
                    else f"{trial.bytes_per_second / 1e6:.1f} MB/s, "
                    f"{trial.bytes_per_cpu_second / 1e6:.1f} MB per CPU-second"
                )
                turn = f"round {index + 1} of {options.rounds}"
                say(f"{workload.name}, {turn}, {system.name}: {figures}")
                if system not in retaining:
                    system.discard_data()
        for jvm in retaining:
            jvm.discard_data()

    def measure_device(self, workload: Workload, max_bytes: int) -> None:
        """For one round of a workload whose target depends on the device."""
        options, results = self.options, self.results
        if "fio" in options.skip:
            return
        place, seconds = (self.folder, options.broker_cpu), min(options.duration, 3)
        self.systems[0].sync()
        if workload.drains:
            rate = references.read_bytes_per_second(*place, workload.backlog_bytes)
            results.device_reads.append(rate)
        elif workload.name == "tail":
            results.durable_writes.append(references.durable_write_latency(*place, seconds))
        elif workload.name in SATURATING:
            rate = references.durable_bytes_per_second(*place, seconds, max_bytes)
            results.durable_rates.setdefault(workload.name, []).append(rate)

    def idle(self, active: System) -> list[int]:
        return [pid for it in self.jvms if it is not active for pid in it.pids]
