"""A corelog, built from this checkout, that lives as long as the checks."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .client import PATIENCE, SCRIPTS


def build() -> Path:
    command = ["cargo", "build", "--bin", "corelog", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output(command, cwd=SCRIPTS.parent).splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


@contextmanager
def serve(binary: Path) -> Iterator[str]:
    """Gives the broker's address. Afterwards the broker must still be able to stop cleanly."""
    # Not under /tmp, which may lack direct I/O.
    cache = SCRIPTS.parent / ".cache"
    cache.mkdir(exist_ok=True)
    environment = {key: it for key, it in os.environ.items() if not key.startswith("CORELOG_")}
    with tempfile.TemporaryDirectory(prefix="compat-", dir=cache) as folder:
        log = Path(folder, "log")
        with log.open("w") as stderr:
            command = [str(binary), "serve", "--listen", "127.0.0.1:0", "--memory", "512MiB"]
            process = subprocess.Popen(command, cwd=folder, env=environment, stderr=stderr)
        try:
            yield wait_until_ready(process, log)
            process.terminate()
            if process.wait(PATIENCE) != 0:
                raise SystemExit(f"corelog ended with {process.returncode}:\n{log.read_text()}")
        finally:
            process.kill()
            process.wait()


def wait_until_ready(process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"listening on ([\d.]+:\d+).*\bready\b", log.read_text(), re.DOTALL):
            return found[1]
        time.sleep(0.02)
    raise SystemExit(f"corelog did not start:\n{log.read_text()}")
