"""NATS JetStream as a durable peer. Each run gets a new process and a new data directory."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.workspace import SCRIPTS, disk_allowance, free_port_pair, go_build, pinned

from .system import TIMEOUT

# Its go.mod fixes the version of the server, as well as that of the client.
MODULE = SCRIPTS / "benchmarks/load/jetstream"
SERVER = "github.com/nats-io/nats-server/v2"
# Values of GOMAXPROCS. On one core Go chooses 1, and all streams then wait for the start of each
# sync. With one for each stream they do not, but the threads compete for the core.
THREADS = [1, 16]


class Nats:
    pid: int

    def __init__(self, folder: Path, cpu: int) -> None:
        self.folder, self.cpu = folder, cpu
        self.binary = go_build(MODULE, "nats-server", SERVER)

    @contextmanager
    def running(self, threads: int) -> Iterator[int]:
        """Yields its port. The server opens no other, unless its configuration names one."""
        port = free_port_pair()
        data, file, log = (self.folder / it for it in ("nats", "nats.conf", "nats.log"))
        storage = {
            "store_dir": str(data),
            "sync_interval": "always",
            "max_file_store": disk_allowance(self.folder),
        }
        file.write_text(json.dumps({"listen": f"127.0.0.1:{port}", "jetstream": storage}, indent=1))
        command = pinned(self.cpu, self.binary, "-c", file)
        environment = os.environ | {"GOMAXPROCS": str(threads)}
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment, stderr=output)
        self.pid = process.pid
        try:
            deadline = time.monotonic() + TIMEOUT
            while "Server is ready" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"nats-server did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield port
        finally:
            process.kill()
            process.wait()
            shutil.rmtree(data, ignore_errors=True)

    def describe(self) -> str:
        version = subprocess.check_output([self.binary, "--version"], text=True).split()[-1]
        return f"nats-server {version}, file storage, one replica, sync_interval: always"
