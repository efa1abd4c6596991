"""Measures corelog's Redis port against Redis and Valkey, and what lookups in a table cost.

Each server gets one core, and its load another. It needs 6 GB of disk. Leave the machine otherwise
idle.
"""

import argparse
import time

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import release_binary, require, say, scratch

from .measurement.verdicts import target_table
from .redis_comparison import lookups, memory, scaling, speed
from .redis_comparison.stores import Rig

# The parts of `speed` share their servers, and each of these starts its own.
OTHER_PARTS = {
    "memory": memory.measure,
    "lookups": lookups.measure,
    "open-transaction": scaling.open_transaction,
    "scan": scaling.scan,
    "dbsize": scaling.dbsize,
}
PARTS = [*speed.PARTS, *OTHER_PARTS]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare-redis", __doc__, "--parts get,set --rounds 5")
    add = parser.add_argument
    parts = f"some of {','.join(PARTS)} (default all)"
    add("--parts", type=some_of(PARTS), default=PARTS, help=parts)
    parser.add_number("--rounds", int, 3, "turns of each side, after one to warm up")
    parser.add_number("--duration", float, 1.5, "seconds in a turn")
    parser.add_number("--recyclings", int, 2, "journal files that corelog's turn of writes spans")
    parser.add_number("--longest", float, 10, "seconds after which that turn ends anyway")
    parser.add_number("--keys", int, 10_000_000, "keys in the part memory")
    parser.add_number("--table", int, 1280, "MiB of keys and values in the part lookups")
    sizes = "bytes in a value in the part lookups (default 100)"
    add("--sizes", type=int, nargs="+", default=[100], metavar="N", help=sizes)
    parser.add_number("--versions", int, 500_000, "writes of the key in the part open-transaction")
    parser.add_binary()
    parser.add_settings()
    parser.add_cpus()
    parser.add_dir()
    options = parser.parse_args()
    if min(options.sizes) <= 0:
        parser.error("a size is not positive; give more than 0")
    parser.check_cpus(options)
    return options


def main() -> None:
    options = parse_arguments()
    require("taskset", "setpriv", "setsid")
    binary = release_binary(options.binary)
    measures = [speed.measure] if set(options.parts) & set(speed.PARTS) else []
    measures += [it for name, it in OTHER_PARTS.items() if name in options.parts]
    targets, began = [], time.monotonic()
    try:
        for measure in measures:
            with scratch(options.dir) as folder:
                # One at a time, so that a failure keeps the figures that came before it.
                for target in measure(Rig(options, binary, folder)):
                    targets.append(target)
            say(f"{time.monotonic() - began:.0f} s so far")
    finally:
        print(target_table(targets), end="")


if __name__ == "__main__":
    with exit_on_error("compare-redis"):
        main()
