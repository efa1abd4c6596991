"""The brokers under test: a corelog built from this checkout, and Kafka to compare it with."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from compatibility.clients.client import TIMEOUT
from harness.kafka_peer import PEER, install_java
from harness.nodes import free_ports
from harness.workspace import CACHE, environment_without

# Groups form, and notice a change, sooner than by default.
SETTINGS = [
    *("group.initial.rebalance.delay.ms=0", "group.streams.initial.rebalance.delay.ms=0"),
    *("group.consumer.heartbeat.interval.ms=500", "group.streams.heartbeat.interval.ms=500"),
]
# Kafka accepts those, and assigns at once as corelog does, only with these.
KAFKA_SETTINGS = [
    f"group.{kind}.{setting}"
    for kind in ("consumer", "share", "streams")
    for setting in ("min.heartbeat.interval.ms=500", "assignment.interval.ms=0")
]


def environment_with(variables: Mapping[str, str]) -> dict[str, str]:
    """Keeps the user's own settings and S3 credentials from corelog."""
    inherited = environment_without("CORELOG_")
    return {key: it for key, it in inherited.items() if not key.startswith("AWS_")} | {**variables}


class Corelog:
    """Keeps its address and its data from one start to the next."""

    def __init__(
        self,
        binary: Path,
        folder: Path,
        settings: Sequence[str] = (),
        variables: Mapping[str, str] = {},
    ) -> None:
        self.binary = binary
        self.folder = folder
        self.log = folder / "log"
        self.address = "127.0.0.1:0"
        self.settings = [*SETTINGS, *settings]
        self.variables = dict(variables)
        # The first listener's name, and further listeners as NAME://HOST:PORT.
        self.listener = "PLAINTEXT"
        self.more_listeners: list[str] = []
        self.start()

    def start(self) -> None:
        environment = environment_with(self.variables)
        first = f"{self.listener}://{self.address}"
        command = [str(self.binary), "serve", "--memory", "512MiB"]
        command += [f"--listen={it}" for it in [first, *self.more_listeners]]
        command += [f"--set={it}" for it in self.settings]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log)
        deadline = time.monotonic() + TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            ready = r"listening on ([\d.]+:\d+).*\bready\b"
            if found := re.search(ready, self.log.read_text(), re.DOTALL):
                self.address = found[1]
                return
            time.sleep(0.02)
        self.kill()
        raise RuntimeError(f"corelog did not start:\n{self.log.read_text()}")

    def stop(self) -> None:
        self.process.terminate()
        if code := self.process.wait(TIMEOUT):
            raise RuntimeError(f"corelog ended with {code}:\n{self.log.read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def corelog(binary: Path) -> Iterator[Corelog]:
    """Afterwards the broker must still be able to stop cleanly."""
    # Not under /tmp, which may lack direct I/O.
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compat-", dir=CACHE) as folder:
        broker = Corelog(binary, Path(folder))
        try:
            yield broker
            broker.stop()
        finally:
            broker.kill()


@contextmanager
def kafka(settings: Sequence[str] = (), first_port: int | None = None) -> Iterator[str]:
    """Gives the address of a new Kafka node."""
    install_java()
    # The controller takes the second.
    port = ["--port", str(first_port or free_ports(2))]
    peer = str(PEER)
    start = [peer, "start", *port, "--jvm", "-XX:TieredStopAtLevel=1", *SETTINGS, *KAFKA_SETTINGS]
    address = subprocess.check_output([*start, *settings], text=True).strip()
    try:
        yield address
    finally:
        subprocess.run([peer, "stop", *port], check=True)
