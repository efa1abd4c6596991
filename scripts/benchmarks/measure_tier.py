"""Measures the object tier against its targets.

The store is a small S3 server on loopback, which the script starts. The broker has one core. The
load has another, and shares it with the store and the tier's threads unless there is a third CPU.
It needs 8 GB of disk. Leave the machine otherwise idle.
"""

import argparse
import time

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import release_binary, require, say, scratch

from .measurement.verdicts import target_table
from .tier_targets import backlog, history, objects, requests, seek, upload
from .tier_targets.rig import Rig

PARTS = {
    "backlog": backlog.measure,
    "seek": seek.measure,
    "upload": upload.measure,
    "requests": requests.measure,
    "history": history.measure,
    "objects": objects.measure,
}


def parse_arguments() -> argparse.Namespace:
    parser = Parser("measure-tier", __doc__, "--parts backlog,seek --rounds 5")
    parts = f"some of {','.join(PARTS)} (default all)"
    parser.add_argument("--parts", type=some_of(PARTS), default=list(PARTS), help=parts)
    parser.add_number("--rounds", int, 3, "runs of each side, after one to warm up")
    parser.add_number("--delay", int, 50, "ms added to each request in backlog, seek and history")
    parser.add_number("--backlog", int, 2048, "MiB in the part backlog")
    parser.add_number("--rate", int, 100_000, "records a second at which upload measures p99")
    parser.add_number("--history", int, 200, "MiB of the shorter history")
    parser.add_number("--objects", int, 1_000_000, "objects in the part objects")
    return parser.parse_benchmark()


def main() -> None:
    options = parse_arguments()
    require("taskset", "setpriv")
    binary = release_binary(options.binary)
    targets = []
    try:
        for part in options.parts:
            began = time.monotonic()
            with scratch(options.dir) as folder, Rig(options, binary, folder) as rig:
                targets += PARTS[part](rig)
            say(f"{part} took {time.monotonic() - began:.0f} s")
    finally:
        print(target_table(targets), end="")


if __name__ == "__main__":
    with exit_on_error("measure-tier"):
        main()
