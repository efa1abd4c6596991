"""Counts the broker's instructions for each request, and compares with a baseline.

The real broker runs under callgrind, which counts all that it executes outside the kernel. A case
runs twice, with few requests and with many, so the difference leaves out start-up and shutdown.
"""

import argparse
import json
import os
import re
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import wire
from .corelog import Corelog
from .workspace import CACHE, SCRIPTS, release_binary, require, scratch

BASELINE = SCRIPTS / "benchmarks" / "instructions.json"
TOPIC = "counted"
FEW = 20


@dataclass(frozen=True)
class Case:
    """Requests that carry one batch for each partition, sent one at a time."""

    fetches: bool
    partitions: int
    records: int
    record_size: int
    requests: int


CASES = {
    f"{verb}-{name}": Case(verb == "fetch", *shape)
    for verb in ("produce", "fetch")
    for name, shape in {
        "one-record": (1, 1, 100, 1000),
        "many-partitions": (100, 8, 100, 100),
        "large-batch": (1, 256, 1024, 200),
    }.items()
}


def send(case: Case, requests: int, connection: wire.Connection) -> None:
    batch = wire.batch(case.records, case.record_size)
    if not case.fetches:
        for _ in range(requests):
            connection.produce(TOPIC, case.partitions, batch)
        return
    # The broker caches the tail only of partitions that have a reader.
    connection.fetch(TOPIC, case.partitions, 0, len(batch))
    connection.produce(TOPIC, case.partitions, batch)
    for _ in range(requests):
        if connection.fetch(TOPIC, case.partitions, 0, len(batch)) < case.partitions * len(batch):
            raise SystemExit("a fetch returned too little; run the broker's tests")


def count(binary: Path, folder: Path, case: Case, requests: int) -> int:
    """The instructions of a broker's whole life."""
    profile = folder / "callgrind.out"
    valgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
    # The smallest journal is soon written, so that work is the same in both runs.
    flags = ["--memory", "256MiB", "--set", "corelog.journal.max.bytes=16MiB"]
    cpu = max(os.sched_getaffinity(0))
    with closing(Corelog(folder, cpu, [*valgrind, str(binary)], flags)) as broker:
        broker.ensure_running()
        broker.ensure_topic(TOPIC, case.partitions)
        with closing(wire.Connection(broker.port)) as connection:
            send(case, requests, connection)
        broker.stop()
        broker.discard_data()
    totals = re.search(r"^(?:summary|totals): (\d+)", profile.read_text(), re.MULTILINE)
    if not totals:
        raise SystemExit("callgrind wrote no total; try a later valgrind")
    return int(totals[1])


def require_valgrind() -> None:
    require("valgrind")
    version = subprocess.check_output(["valgrind", "--version"], text=True).strip()
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [3, 23]:
        raise SystemExit(
            f"{version} can hang while a thread waits in io_uring; "
            "install 3.23 or later, for instance from conda-forge"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/instructions",
        description=__doc__,
        epilog="Example: scripts/instructions produce-one-record --tolerance 2",
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    add("--binary", type=Path, help="the corelog to measure (default: build a release)")
    add(
        "--baseline", type=Path, default=BASELINE, metavar="FILE", help="the counts to compare with"
    )
    add("--tolerance", type=float, default=5, metavar="PERCENT", help="growth allowed (default 5)")
    add("--update", action="store_true", help="save the counts as the baseline")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}; choose from {', '.join(CASES)}")
    if not options.update and not options.baseline.exists():
        parser.error(f"there is no {options.baseline}; make it with --update")
    return options


def main() -> None:
    options = parse_arguments()
    require_valgrind()
    binary = release_binary(options.binary)
    baseline = json.loads(options.baseline.read_text()) if options.baseline.exists() else {}
    counts, grown = {}, []
    print(f"{'instructions per request':<26}{'now':>10}{'baseline':>10}{'change':>9}")
    with scratch(CACHE) as folder:
        for name in options.cases or CASES:
            case = CASES[name]
            few, many = (count(binary, folder, case, FEW + it) for it in (0, case.requests))
            counts[name] = round((many - few) / case.requests)
            line = f"{name:<26}{counts[name]:>10,}"
            if name in baseline:
                percent = 100 * (counts[name] / baseline[name] - 1)
                line += f"{baseline[name]:>10,}{percent:>+8.1f}%"
                if percent > options.tolerance:
                    grown.append(name)
            print(line, flush=True)
    if options.update:
        options.baseline.write_text(json.dumps(baseline | counts, indent=2) + "\n")
    elif grown:
        raise SystemExit(
            f"{', '.join(grown)} grew by more than {options.tolerance}%; "
            "find the cause, or accept it with --update"
        )


if __name__ == "__main__":
    main()
