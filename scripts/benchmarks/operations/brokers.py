"""The brokers that the measurements share. Kafka starts only if one of them asks for it."""

import argparse
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.load.trial import Generator
from benchmarks.load.workloads import JVM_WARM_UP
from benchmarks.measurement.memory import kept_resident
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.kafka import Kafka
from benchmarks.systems.system import System
from harness.workspace import disk_allowance, pinned, release_binary, say

# Compaction then starts as soon as it is asked for, and is not timed together with a wait.
PROMPT_CLEANER = "log.cleaner.backoff.ms=20"
PROMPT_RETENTION = "log.retention.check.interval.ms=500"
JOURNAL_BYTES = 3 << 29


class Brokers:
    def __init__(self, options: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
        self.folder, self.jvm_warm_up, self.stack = folder, options.jvm_warm_up, stack
        binary, cpu = release_binary(options.binary), options.broker_cpu
        self.generator = Generator(binary, options.load_cpu, verify_partitions=0)
        settings = [PROMPT_CLEANER, PROMPT_RETENTION, *options.set]
        flags = [word for it in settings for word in ("--set", it)]
        self.corelog = Corelog(folder, cpu, pinned(cpu, binary), flags)
        self.kafka = Kafka("kafka", folder, cpu, syncs=False)
        self.kafka.settings.append(PROMPT_CLEANER)
        stack.enter_context(closing(self.corelog))
        stack.enter_context(closing(self.kafka))

    @property
    def used(self) -> list[System]:
        return [self.corelog, self.kafka] if self.kafka.was_launched else [self.corelog]

    def warm_kafka(self) -> Kafka:
        if not self.kafka.was_launched:
            say("starting and warming kafka")
            self.stack.enter_context(kept_resident())
            space = disk_allowance(self.folder) // 2
            self.generator.warm(self.kafka, JVM_WARM_UP, self.jvm_warm_up, space)
            self.kafka.discard_data()
        return self.kafka

    def idle(self, active: System) -> list[int]:
        """The processes whose CPU time is not that of `active`."""
        return self.kafka.pids if self.kafka.was_launched and active is not self.kafka else []

    def require_space(self, size: float, flag: str) -> None:
        needed, allowed = size + JOURNAL_BYTES, disk_allowance(self.folder)
        if needed > allowed:
            raise SystemExit(
                f"this needs {needed / 1e9:.1f} GB of disk, and may use {allowed / 1e9:.1f} GB; "
                f"lower {flag}, or change --dir"
            )
