"""What every part needs: a store, brokers that use it, a load, and the order of the runs."""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.measurement.order import rotated
from benchmarks.systems.corelog import Corelog
from benchmarks.systems.system import TIMEOUT
from harness.workspace import pinned, say

from .offsets import EARLIEST_LOCAL, LATEST, LATEST_TIERED, list_offsets
from .store import BUCKET, Store

Side = TypeVar("Side")
Result = TypeVar("Result")

MIB = 1 << 20
PARTITIONS = 16
INTERVAL = "corelog.tier.upload.interval.ms"
PROMPT_RETENTION = "log.retention.check.interval.ms=200"
# With this setting, a topic's records leave the drive as soon as the store has them.
OFFLOADED = {"local.retention.ms": "1"}


def url_of(prefix: str) -> str:
    return f"s3://{BUCKET}/{prefix}"


def wait_until(what: str, is_done: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited in vain for {TIMEOUT} s until {what}")
        time.sleep(pause)


def output_of(command: Sequence[object]) -> Any:
    """Runs a program that prints JSON."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(done.args[:12])} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def ends_of(broker: Corelog, topic: str, partitions: int, which: int = LATEST) -> list[int]:
    with broker.connect() as connection:
        return list_offsets(connection, topic, range(partitions), which)


def await_upload(broker: Corelog, topic: str, partitions: int) -> None:
    last = [it - 1 for it in ends_of(broker, topic, partitions)]
    wait_until(
        f"{topic} is uploaded", lambda: ends_of(broker, topic, partitions, LATEST_TIERED) == last
    )


def await_offload(broker: Corelog, topic: str, partitions: int) -> None:
    ends = ends_of(broker, topic, partitions)
    wait_until(
        f"{topic} has left the drive",
        lambda: ends_of(broker, topic, partitions, EARLIEST_LOCAL) == ends,
    )


def await_quiet(store: Store, seconds: float) -> None:
    def is_quiet() -> bool:
        before = store.totals()
        time.sleep(seconds)
        return store.totals() == before

    wait_until("the broker stops making requests", is_quiet)


class Rig(ExitStack):
    """It ends the processes that it has started."""

    def __init__(self, options: argparse.Namespace, binary: Path, folder: Path) -> None:
        super().__init__()
        self.options, self.binary, self.folder = options, binary, folder
        others = os.sched_getaffinity(0) - {options.broker_cpu, options.load_cpu}
        # For the tier's threads and the store.
        self.spare_cpu = min(others, default=options.load_cpu)

    def start_store(self, *, keeps_records: bool = True, cpu: int | None = None) -> Store:
        launcher = pinned(self.spare_cpu if cpu is None else cpu)
        store = Store(launcher, self.folder if keeps_records else None)
        self.enter_context(closing(store)).export()
        return store

    def flags(self, prefix: str | None, *settings: str) -> list[str]:
        tier = ["--tier", url_of(prefix)] if prefix else []
        return [*tier, *(word for it in [*settings, *self.options.set] for word in ("--set", it))]

    def broker(self, name: str, flags: Sequence[str]) -> Corelog:
        """It does not run yet. It has one core, and so the default memory of one."""
        (folder := self.folder / name).mkdir()
        cpu = self.options.broker_cpu
        command = ["taskset", "--cpu-list", f"{cpu},{self.spare_cpu}", str(self.binary)]
        broker = Corelog(folder, cpu, command, flags)
        # Otherwise its first start would write a record, which a read replica refuses.
        broker.data.mkdir()
        return self.enter_context(closing(broker))

    def restart(self, broker: Corelog, flags: Sequence[str] | None = None) -> None:
        """Empties its caches. A broker also uploads all that it has when it starts."""
        broker.stop()
        if flags is not None:
            broker.flags = ["--cores", str(broker.cpu), *flags]
        broker.ensure_running()

    def load(self, address: str, topic: str, flags: str) -> list[str]:
        """The command that produces records of 1 KiB."""
        target = ["--bootstrap", address, "--topic", topic, "--verify-partitions", "0"]
        command = [self.binary, "bench", "broker", "--json", *target, *flags.split()]
        return pinned(self.options.load_cpu, *command)

    def write(self, address: str, topic: str, size: int, flags: str = "") -> None:
        limits = f"--warm-up 0 --duration {TIMEOUT}s --max-bytes {size}"
        output_of(self.load(address, topic, f"{limits} {flags}"))

    def interleave(
        self, part: str, sides: Sequence[Side], run: Callable[[Side], Result]
    ) -> dict[Side, list[Result]]:
        """Runs each side once in each round. A further round comes first, and does not count."""
        results: dict[Side, list[Result]] = {it: [] for it in sides}
        for index in range(self.options.rounds + 1):
            for side in rotated(sides, index):
                results[side].append(result := run(side))
                say(f"{part}, {f'round {index}' if index else 'warm-up'}, {side}: {result}")
        return {side: it[1:] for side, it in results.items()}

    def sync(self) -> None:
        subprocess.run(["sync", "--file-system", self.folder], check=True)
