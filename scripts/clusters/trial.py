"""A run in a folder of its own, which is kept if the run fails or is interrupted."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import wire
from benchmarks.workspace import say, unwind_on_signals

from .nodes import Trouble


def note(text: str) -> None:
    """With the time as the nodes' logs have it."""
    say(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {text}")
    logging.info(text)


def conduct(name: str, parent: Path, run: Callable[[Path], list[str]]) -> int:
    """`run` returns what went wrong. Returns the script's exit status."""
    unwind_on_signals()
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent)).resolve()
    logging.Formatter.converter = time.gmtime
    layout = "%(asctime)s %(name)s %(message)s"
    logging.basicConfig(filename=folder / "clients.log", level=logging.INFO, format=layout)
    print(f"{name} runs in {folder}", flush=True)
    began = time.monotonic()
    try:
        troubles = run(folder)
    except (Trouble, OSError, wire.Refused) as trouble:
        troubles = [str(trouble)]
    except SystemExit:
        say(f"the logs and the data are in {folder}")
        raise
    for problem in troubles:
        print(f"FAILED: {problem}")
    if troubles:
        print(f"{name} failed; the logs, the data and the history are in {folder}")
        return 1
    shutil.rmtree(folder)
    print(f"{name} passed in {time.monotonic() - began:.0f} s")
    return 0
