"""Measures one client's produce latency, in quiet and while others log in by the hundred.

The broker has one core, for its logins too, and the measured client another. Leave the machine
otherwise idle.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import NamedTuple

from harness.command_line import Parser, exit_on_error
from harness.workspace import pinned, release_binary, require, say, scratch

from .load.crowd import Crowd
from .load.trial import Generator, Paused
from .load.workloads import Workload, shape
from .measurement.accounting import process_cpu
from .measurement.order import rotated
from .measurement.tables import Spread, number, table, with_range
from .systems import sasl
from .systems.corelog import Corelog
from .systems.security import Certificate, User

QUIET = "none"
KINDS = [QUIET, sasl.SCRAM, sasl.PLAIN]


class Window(NamedTuple):
    p50_ms: float
    p99_ms: float
    p99_9_ms: float
    logins_per_second: float
    broker_cores: float


HEADINGS = ["p50, ms", "p99, ms", "p99.9, ms", "logins a second", "broker cores"]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("logins", __doc__, "--logins 500")
    add = parser.add_argument
    parser.add_number("--logins", int, 200, "logins at once")
    parser.add_number("--rate", int, 2000, "the measured client's requests a second, of 1 KiB each")
    parser.add_number("--rounds", int, 5, "windows of each kind")
    parser.add_number("--duration", float, 3, "seconds in each window")
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        parser.error("the broker and the measured client need a core each")
    for flag, cpu, meaning in [
        ("--broker-cpu", cpus[-1], "its core (default: the last)"),
        ("--load-cpu", cpus[0], "the measured client's core (default: the first)"),
        ("--crowd-cpu", cpus[1], "the core of those who log in (default: the second)"),
    ]:
        add(flag, type=int, choices=cpus, default=cpu, metavar="CPU", help=meaning)
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
    return options


def log_in_repeatedly(crowd: Crowd, mechanism: str, cpu: int, is_over: Event) -> float:
    """Wave after wave, on a thread of the lowest priority. Returns the logins a second."""
    os.sched_setaffinity(0, [cpu])
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    logins, start = 0, time.monotonic()
    while mechanism != QUIET and not is_over.is_set():
        crowd.wave(mechanism)
        logins += crowd.size
    return logins and logins / (time.monotonic() - start)


def measure(broker: Corelog, command: list[str], crowd: Crowd, kind: str, cpu: int) -> Window:
    is_over = Event()
    with Paused(command, "the measured client") as load, ThreadPoolExecutor(1) as thread:
        load.await_pause()
        try:
            logins = thread.submit(log_in_repeatedly, crowd, kind, cpu, is_over)
            used, start = process_cpu(broker.pid), time.monotonic()
            load.resume()
            load.await_pause()
            cores = (process_cpu(broker.pid) - used) / (time.monotonic() - start)
        finally:
            is_over.set()
        rate = logins.result()
        load.resume()
        latency = load.result()["produce_latency"]
    p50, p99, p99_9 = (latency[f"{it}_us"] / 1000 for it in ("p50", "p99", "p99_9"))
    return Window(p50, p99, p99_9, rate, cores)


def run(options: argparse.Namespace, folder: Path) -> dict[str, list[Window]]:
    binary, cpu = release_binary(options.binary), options.broker_cpu
    flags = ["--set", f"sasl.enabled.mechanisms={sasl.SCRAM},{sasl.PLAIN}"]
    workload = Workload("steady", 16, f"{shape('1KiB', '1KiB', 4, 1)} --rate {options.rate}")
    windows: dict[str, list[Window]] = {it: [] for it in KINDS}
    with closing(Corelog(folder, cpu, pinned(cpu, binary), flags)) as broker:
        broker.use_tls(Certificate(folder))
        broker.user = User.add(binary, broker.data, "steady")
        crowd = Crowd(broker.port, User.add(binary, broker.data, "crowd"), options.logins)
        generator = Generator(binary, options.load_cpu, 0)
        # A new broker writes its journal's files in its first seconds.
        generator.warm(broker, workload, options.duration, 1 << 30)
        times = f"--warm-up 0.2s --duration {options.duration}s --pause"
        command = generator.prepare(broker, workload, times)
        broker.sync()
        for index in range(options.rounds):
            for kind in rotated(KINDS, index):
                windows[kind].append(it := measure(broker, command, crowd, kind, options.crowd_cpu))
                say(
                    f"round {index + 1}, logins {kind}: p99 {number(it.p99_ms)} ms, "
                    f"{number(it.logins_per_second)} logins a second"
                )
        broker.stop()
    return windows


def render(windows: dict[str, list[Window]]) -> str:
    rows = []
    for kind, own in windows.items():
        pairs = zip(own, windows[QUIET], strict=True)
        ratio = Spread.of(it.p99_ms / quiet.p99_ms for it, quiet in pairs)
        rows.append([kind, *map(with_range, [ratio, *map(Spread.of, zip(*own, strict=True))])])
    headings = ["logins", "p99 against quiet", *HEADINGS]
    return table("Produce latency: median and range of the rounds", headings, rows).rstrip()


def main() -> None:
    options = parse_arguments()
    require("taskset")
    with scratch(options.dir) as folder:
        print(render(run(options, folder)))


if __name__ == "__main__":
    with exit_on_error("logins"):
        main()
