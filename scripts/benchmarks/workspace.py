"""What a benchmark needs before it starts: programs, ports and a folder that is cleaned up."""

import argparse
import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

SCRIPTS = Path(__file__).resolve().parent.parent
# Not under /tmp, which may lack direct I/O.
CACHE = SCRIPTS.parent / ".cache"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            known = ", ".join(choices)
            raise argparse.ArgumentTypeError(f"there is no {min(unknown)!r}; choose from {known}")
        return [it for it in choices if it in text.split(",")]

    return names


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise SystemExit(f"cannot run {program}; install it, or correct its path")


def release_binary(given: Path | None) -> Path:
    if given:
        require(str(given.resolve()))
        return given.resolve()
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output(command, cwd=SCRIPTS.parent).splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


def pinned(cpu: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu), *map(str, command)]


def free_port_pair() -> int:
    """A loopback port that is free, as is the next."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port: int = first.getsockname()[1]
            with suppress(OSError, OverflowError):
                second.bind(("127.0.0.1", port + 1))
                return port


def unwind_on_signals() -> None:
    """The first signal unwinds the stack, and no later one disturbs the clean-up."""

    def unwind(number: int, _: FrameType | None) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        say("interrupted; cleaning up")
        raise SystemExit(128 + number)

    for each in STOP_SIGNALS:
        signal.signal(each, unwind)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A new folder, which is removed even after a signal."""
    unwind_on_signals()
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="corelog-bench-", dir=parent) as folder:
        yield Path(folder).resolve()
