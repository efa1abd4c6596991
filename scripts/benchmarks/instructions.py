"""Counts the broker's instructions for each request, and compares with a baseline.

The real broker runs under callgrind, which counts all that it executes outside the kernel. A case
runs twice, with few requests and with many, so the difference leaves out start-up and shutdown.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import wire
from harness.command_line import Parser
from harness.workspace import CACHE, SCRIPTS, release_binary, require, scratch

from .systems import acls
from .systems.corelog import Corelog

BASELINE = SCRIPTS / "benchmarks" / "instructions.json"
TOPIC = "counted"
FEW = 20
# The smallest journal is soon written, so that work is the same in both runs.
SMALL = ["--memory", "256MiB", "--set", "corelog.journal.max.bytes=16MiB"]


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


@dataclass(frozen=True)
class Subject:
    binary: Path
    folder: Path
    flags: Sequence[str] = ()
    # What each run starts from, if not from nothing.
    with_acls: acls.DataWithAcls | None = None

    def per_request(self, case: Case) -> int:
        few, many = (self.count(case, FEW + it) for it in (0, case.requests))
        return round((many - few) / case.requests)

    def count(self, case: Case, requests: int) -> int:
        """The instructions of a broker's whole life."""
        profile = self.folder / "callgrind.out"
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
        flags, cpu = [*SMALL, *self.flags], max(os.sched_getaffinity(0))
        with closing(Corelog(self.folder, cpu, [*valgrind, str(self.binary)], flags)) as broker:
            if self.with_acls:
                shutil.copytree(self.with_acls.data, broker.data)
                broker.user = self.with_acls.user
            broker.ensure_running()
            broker.ensure_topic(TOPIC, case.partitions)
            with broker.connect() as connection:
                send(case, requests, connection)
            broker.stop()
            broker.discard_data()
        totals = re.search(r"^(?:summary|totals): (\d+)", profile.read_text(), re.MULTILINE)
        if not totals:
            raise SystemExit("callgrind wrote no total; try a later valgrind")
        return int(totals[1])


def compare_acls(binary: Path, folder: Path, names: Sequence[str], rounds: int) -> None:
    with_acls = acls.prepare(binary, folder / "with_acls", TOPIC, SMALL)
    sides = [Subject(binary, folder, [*acls.LOGIN, *it], with_acls) for it in (acls.AUTHORIZER, [])]
    print(f"{'instructions per request':<26}{'with ACLs':>10}{'without':>10}{'change':>9}  range")
    for name in names:
        pairs = [[it.per_request(CASES[name]) for it in sides] for _ in range(rounds)]
        counts = "".join(f"{median(it):>10,.0f}" for it in zip(*pairs, strict=True))
        percents = [100 * (checked / unchecked - 1) for checked, unchecked in pairs]
        spread = f"{min(percents):+.1f} to {max(percents):+.1f}%"
        print(f"{name:<26}{counts}{median(percents):>+8.1f}%  {spread}", flush=True)


def require_valgrind() -> None:
    require("valgrind")
    version = subprocess.check_output(["valgrind", "--version"], text=True).strip()
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [3, 23]:
        raise SystemExit(
            f"{version} can hang while a thread waits in io_uring; "
            "install 3.23 or later, for instance from conda-forge"
        )


def parse_arguments() -> argparse.Namespace:
    parser = Parser("instructions", __doc__, "produce-one-record --tolerance 2")
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    parser.add_binary()
    add(
        "--baseline", type=Path, default=BASELINE, metavar="FILE", help="the counts to compare with"
    )
    add("--tolerance", type=float, default=5, metavar="PERCENT", help="growth allowed (default 5)")
    add("--update", action="store_true", help="save the counts as the baseline")
    add("--acls", action="store_true", help="compare the authorizer on and off instead")
    parser.add_number("--rounds", int, 3, "pairs of counts for --acls")
    options = parser.parse_args()
    if options.acls and options.update:
        parser.error("--acls has no baseline; leave out --update")
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}; choose from {', '.join(CASES)}")
    if not options.update and not options.baseline.exists():
        parser.error(f"there is no {options.baseline}; make it with --update")
    return options


def main() -> None:
    options = parse_arguments()
    require_valgrind()
    binary = release_binary(options.binary)
    if options.acls:
        with scratch(CACHE) as folder:
            compare_acls(binary, folder, options.cases or list(CASES), options.rounds)
        return
    baseline = json.loads(options.baseline.read_text()) if options.baseline.exists() else {}
    if not options.update and (missing := set(options.cases or CASES) - set(baseline)):
        raise SystemExit(f"{options.baseline} has no {min(missing)}; add it with --update")
    counts, grown = {}, []
    print(f"{'instructions per request':<26}{'now':>10}{'baseline':>10}{'change':>9}")
    with scratch(CACHE) as folder:
        for name in options.cases or CASES:
            counts[name] = Subject(binary, folder).per_request(CASES[name])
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
