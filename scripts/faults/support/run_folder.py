"""A run in a folder of its own, which is kept if the run fails or is interrupted."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from harness import wire
from harness.nodes import ClusterError
from harness.workspace import say, unwind_on_signals


def note(text: str) -> None:
    """With the time as the nodes' logs have it."""
    say(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3] + f" {text}")
    logging.info(text)


def run_in_folder(name: str, parent: Path, run: Callable[[Path], list[str]]) -> int:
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
        failures = run(folder)
    except (ClusterError, OSError, wire.Refused) as failure:
        failures = [str(failure)]
    except SystemExit:
        say(f"the logs and the data are in {folder}")
        raise
    for problem in failures:
        print(f"FAILED: {problem}")
    if failures:
        print(f"{name} failed; the logs, the data and the history are in {folder}")
        return 1
    shutil.rmtree(folder)
    print(f"{name} passed in {time.monotonic() - began:.0f} s")
    return 0
