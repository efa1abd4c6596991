"""The flags and the error handling that the commands share."""

import argparse
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import resp, wire
from .nodes import ClusterError
from .workspace import CACHE


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, example: str = "") -> None:
        name = f"scripts/{command}"
        super().__init__(prog=name, description=description, epilog=f"Example: {name} {example}")

    def add_number(self, flag: str, kind: type, default: float, meaning: str) -> None:
        """A count or a time, which must be positive."""

        def positive(text: str) -> object:
            if (number := kind(text)) <= 0:
                raise argparse.ArgumentTypeError(f"{text} is not positive; give more than 0")
            return number

        # argparse names the function when the text is no number.
        positive.__name__ = kind.__name__
        help = f"{meaning} (default {default})"
        self.add_argument(flag, type=positive, default=default, metavar="N", help=help)

    def add_binary(self) -> None:
        help = "the corelog to run (default: build a release)"
        self.add_argument("--binary", type=Path, help=help)

    def add_dir(self) -> None:
        help = "where the run keeps its data and logs (default .cache)"
        self.add_argument("--dir", type=Path, default=CACHE, help=help)

    def add_cpus(self) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        for flag, default in ("--broker-cpu", cpus[-1]), ("--load-cpu", cpus[0]):
            self.add_argument(
                flag, type=int, choices=cpus, default=default, metavar="CPU", help="its core"
            )

    def check_cpus(self, options: argparse.Namespace) -> None:
        if options.broker_cpu == options.load_cpu:
            self.error("the broker and the load need a core each; see --broker-cpu and --load-cpu")

    def add_settings(self) -> None:
        help = "a setting for every corelog node"
        self.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=help)

    def parse_benchmark(self) -> argparse.Namespace:
        """Adds the flags of a benchmark that pins one broker and its load, and parses."""
        self.add_binary()
        self.add_settings()
        self.add_cpus()
        self.add_dir()
        options = self.parse_args()
        self.check_cpus(options)
        return options


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            known = ", ".join(choices)
            raise argparse.ArgumentTypeError(f"there is no {min(unknown)!r}; choose from {known}")
        return [it for it in choices if it in text.split(",")]

    return names


@contextmanager
def exit_on_error(command: str) -> Iterator[None]:
    """Reports a failure of the machine or of a server in one message, without a traceback."""
    try:
        yield
    except (OSError, ClusterError, wire.Refused, resp.Refused) as error:
        raise SystemExit(f"scripts/{command}: {error}") from None
