"""One run of one workload against one system.

The generator pauses at both edges of its window, with nothing in flight. Dirty pages are written
before the window. What the broker has put off is written after it, and counted.
"""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.measurement.accounting import (
    Reading,
    compiler_cpu,
    device_read_bytes,
    process_cpu,
    resident_bytes,
)
from benchmarks.systems.corelog import RECYCLES, UNFLUSHED
from benchmarks.systems.system import System
from harness.workspace import pinned

from .workloads import BACKLOG_BYTES, BACKLOG_PARTITIONS, Workload

# The share of a cold read that must come from the device.
COLD = 0.98


@dataclass(frozen=True)
class Trial:
    workload: str
    system: str
    bytes_per_second: float
    # The same bytes over the window and the final flush.
    flushed_bytes_per_second: float
    bytes_per_cpu_second: float
    # All that the machine did for the broker, with the final flush and without the JIT compiler.
    cpu_seconds: float
    flush_cpu_seconds: float
    flush_seconds: float
    compiler_cpu_seconds: float
    # The process's own, in the window. If `cpu_seconds` is far more, the machine may be in use.
    process_cpu_seconds: float
    # In the window, with the compiler.
    cores_busy: float
    resident_bytes: int
    journal_recycles: float | None
    unflushed_bytes_before: float | None
    unflushed_bytes_after: float | None
    # The result of `corelog bench broker`.
    client: dict[str, Any]


@dataclass(frozen=True)
class Generator:
    binary: Path
    cpu: int
    verify_partitions: int

    def prepare(self, system: System, workload: Workload, flags: str) -> list[str]:
        """Makes the topics, and returns the command that loads them."""
        system.ensure_running()
        if not workload.drains:
            system.ensure_topic(workload.name, workload.partitions)
        if workload.backlog_bytes:
            system.ensure_topic(f"{workload.name}-backlog", BACKLOG_PARTITIONS)
        target = [*system.client_flags(), "--topic", workload.name, "--timeout", "120s"]
        load = [*workload.arguments(), *flags.split()]
        return pinned(self.cpu, self.binary, "bench", "broker", "--json", *target, *load)

    def warm(self, system: System, workload: Workload, seconds: float, max_bytes: int) -> None:
        flags = f"--warm-up 0 --duration {seconds}s"
        if not workload.commits:
            flags += f" --max-bytes {max_bytes} --verify-partitions 0"
        if workload.drains:
            workload, flags = replace(workload, backlog_bytes=BACKLOG_BYTES), ""
        done = subprocess.run(self.prepare(system, workload, flags), capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"the warm-up of {system.name} failed:\n{done.stderr}")

    def measure(
        self, system: System, workload: Workload, times: str, max_bytes: int, idle: Sequence[int]
    ) -> Trial:
        """`idle` are the processes of the other systems, whose CPU time is not this one's."""
        flags = times
        if not workload.commits:
            flags += f" --max-bytes {max_bytes} --verify-partitions {self.verify_partitions}"
        command = [*self.prepare(system, workload, "" if workload.drains else flags), "--pause"]
        system.sync()
        with Paused(command, f"{workload.name} on {system.name}") as load:
            others = [*idle, load.process.pid]
            load.await_pause()
            if workload.drains:
                system.empty_caches()
            system.sync()
            read = system.total(device_read_bytes) if workload.drains else 0
            counted, compiled = system.counters(), system.total(compiler_cpu)
            own, start = system.total(process_cpu), Reading.take(others)
            load.resume()

            load.await_pause()
            end, own = Reading.take(others), system.total(process_cpu) - own
            counters, compiled = system.counters(), max(0, system.total(compiler_cpu) - compiled)
            resident = int(system.total(resident_bytes))
            if workload.drains:
                read = system.total(device_read_bytes) - read
            else:
                system.flush()
            flushed = Reading.take(others)

            system.ensure_running()
            load.resume()
            client = load.result()

        if workload.drains and read < COLD * client["bytes"]:
            raise SystemExit(
                f"{system.name} read only {read / client['bytes']:.0%} of its backlog from the "
                "device, so it was not cold; choose a --dir on a local drive"
            )
        flush = flushed - end
        # The compiler's time ticks in hundredths of a second.
        cpu = max((flushed - start).cpu - compiled, 0.01)
        moved = 0 if workload.commits else client["bytes"]
        return Trial(
            workload=workload.name,
            system=system.name,
            bytes_per_second=moved / client["seconds"],
            flushed_bytes_per_second=moved / (client["seconds"] + flush.clock),
            bytes_per_cpu_second=moved / cpu,
            cpu_seconds=cpu,
            flush_cpu_seconds=flush.cpu,
            flush_seconds=flush.clock,
            compiler_cpu_seconds=compiled,
            process_cpu_seconds=own,
            cores_busy=(end - start).cpu / (end - start).clock,
            resident_bytes=resident,
            journal_recycles=counters[RECYCLES] - counted[RECYCLES] if counters else None,
            unflushed_bytes_before=counted.get(UNFLUSHED),
            unflushed_bytes_after=counters.get(UNFLUSHED),
            client=client,
        )


class Paused:
    """A `corelog bench broker --pause --json`."""

    def __init__(self, command: list[str], what: str) -> None:
        self.what, self.messages = what, ""
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def __enter__(self) -> "Paused":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def await_pause(self) -> None:
        assert self.process.stderr
        for line in self.process.stderr:
            if line.startswith("paused"):
                return
            self.messages += line
        raise SystemExit(f"{self.what} failed:\n{self.messages}")

    def resume(self) -> None:
        assert self.process.stdin
        print(file=self.process.stdin, flush=True)

    def result(self) -> dict[str, Any]:
        report, messages = self.process.communicate()
        if self.process.returncode:
            raise SystemExit(f"{self.what} failed:\n{self.messages}{messages}")
        result: dict[str, Any] = json.loads(report)["results"][0]
        return result
