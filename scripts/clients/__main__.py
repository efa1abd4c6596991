"""Runs real Kafka clients, with their default settings, against corelog.

It installs the clients that it needs: into .cache, or with apt for kcat, Java and Maven.
"""

import argparse
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path

from . import broker
from .checks import CHECKS
from .client import Client
from .confluent import Confluent
from .driver import java
from .kafka_python import KafkaPython
from .kcat import Kcat

SUITES: dict[str, Callable[[str], Client]] = {
    "kcat": Kcat,
    "confluent-kafka": Confluent,
    "kafka-python": KafkaPython,
    "java": java,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compat", description=__doc__, epilog="Example: scripts/compat kcat java"
    )
    names = ", ".join(SUITES)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{names} (default: all)")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--bootstrap", metavar="HOST:PORT", help="use this running broker")
    target.add_argument("--binary", type=Path, help="start this corelog, not a debug build")
    arguments = parser.parse_args()
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite!r}; choose from {names}")
    return arguments


def run_suite(suite: str, bootstrap: str) -> int:
    """Prints a line for each check, and returns the number that failed."""
    failures = 0
    with closing(SUITES[suite](bootstrap)) as client:
        print(f"{suite} {client.version()}", flush=True)
        for name, check in CHECKS.items():
            started = time.monotonic()
            try:
                check(client, f"compat-{suite}-{uuid.uuid4().hex[:8]}")
            except Exception as error:
                failures += 1
                print(f"  FAILED  {name}: {type(error).__name__}: {error}", flush=True)
            else:
                print(f"  ok      {name} ({time.monotonic() - started:.1f}s)", flush=True)
    return failures


def main() -> int:
    arguments = parse_arguments()
    suites = arguments.suites or list(SUITES)
    with (
        nullcontext(arguments.bootstrap)
        if arguments.bootstrap
        else broker.serve((arguments.binary or broker.build()).resolve())
    ) as bootstrap:
        failures = sum(run_suite(suite, bootstrap) for suite in suites)
    print(f"{len(suites) * len(CHECKS) - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
