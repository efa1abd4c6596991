"""Measures corelog's Redis port against Redis, and the device reads that a lookup takes.

Each server gets one core, and redis-benchmark another. Leave the machine otherwise idle: all of its
CPU time but the load's is charged to the server.
"""

import argparse
import os
import subprocess

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import apt_install, release_binary, scratch

from .measurement.tables import table
from .redis_comparison import lookups, speed, stores

PARTS = ["get", "set", "lookups"]
# Enough for every key of the comparison to be cached.
SPEED_FLAGS = ["--memory", "1GiB"]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare-redis", __doc__, "--parts get,set --rounds 3")
    add = parser.add_argument
    add("--parts", type=some_of(PARTS), default=PARTS, help=f"some of {','.join(PARTS)}")
    parser.add_number("--rounds", int, 5, "turns for each case")
    parser.add_number("--duration", float, 2, "seconds in a turn")
    add("--sizes", type=int, nargs="+", default=[1024, 100], help="of values (default 1024 100)")
    parser.add_binary()
    parser.add_dir()
    options = parser.parse_args()
    if min(options.sizes) <= 0:
        parser.error("a size is not positive; give more than 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the server and the load need a core each; allow this process two")
    return options


def main() -> None:
    options = parse_arguments()
    apt_install("redis-server", "redis-benchmark=redis-tools")
    binary = release_binary(options.binary)
    load_cpu, *_, cpu = sorted(os.sched_getaffinity(0))
    with scratch(options.dir) as folder:
        if commands := [it for it in options.parts if it != "lookups"]:
            print(subprocess.check_output(["redis-server", "--version"], text=True))
            with (
                stores.corelog(binary, folder, cpu, load_cpu, SPEED_FLAGS) as ours,
                stores.redis(folder, cpu, load_cpu) as theirs,
            ):
                report = speed.compare([ours, theirs], commands, options.rounds, options.duration)
            print(report, end="", flush=True)
        rows = []
        for size in options.sizes if "lookups" in options.parts else []:
            with stores.corelog(binary, folder, cpu, load_cpu, lookups.FLAGS) as store:
                rows.append(lookups.measure(store, folder, size))
        print(table("For each lookup", lookups.HEADINGS, rows), end="")


if __name__ == "__main__":
    with exit_on_error("compare-redis"):
        main()
