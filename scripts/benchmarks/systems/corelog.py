"""corelog as a system under test. Each run gets a new process and a new data directory."""

import http.client
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from harness.workspace import environment_without

from .security import Certificate
from .system import TIMEOUT, System

RECYCLES = "corelog_journal_recycles_total"
UNFLUSHED = "corelog_unflushed_bytes"


def summed(page: str, names: Sequence[str] = (RECYCLES, UNFLUSHED)) -> dict[str, float]:
    """Each metric on a page of metrics, summed over its labels."""
    sums = {}
    for name in names:
        if not (values := re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)):
            raise SystemExit(f"corelog does not serve the metric {name}")
        sums[name] = sum(map(float, values))
    return sums


class Corelog(System):
    def __init__(
        self,
        folder: Path,
        cpu: int,
        command: Sequence[str],
        flags: Sequence[str],
        *,
        serves_metrics: bool = False,
    ) -> None:
        """`command` is the binary, after whatever it should run under."""
        super().__init__("corelog", folder, cpu)
        self.command, self.flags = command, ["--cores", str(cpu), *flags]
        self.log = folder / "corelog.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.serves_metrics = serves_metrics

    def use_tls(self, certificate: Certificate) -> None:
        super().use_tls(certificate)
        self.flags += ["--tls-cert", str(certificate.file), "--tls-key", str(certificate.key)]

    def ensure_running(self) -> None:
        if self.process:
            return
        is_new = not self.data.exists()
        command = [*self.command, "serve", "--data-dir", str(self.data), "--listen", self.address]
        if self.serves_metrics:
            command += ["--metrics-listen", f"127.0.0.1:{self.port + 1}"]
        environment = environment_without("CORELOG_")
        launched = time.monotonic()
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*command, *self.flags], env=environment, stderr=log)
        self.pid = self.process.pid
        while not re.search(r"\bready\b", self.log.read_text()):
            if self.process.poll() is not None or time.monotonic() > launched + TIMEOUT:
                raise SystemExit(f"corelog did not start:\n{self.log.read_text()}")
            time.sleep(0.001)
        if is_new:
            self.time_first_produce(launched)

    def flush(self) -> None:
        """A clean shutdown moves all that is only in the journal to the segments."""
        self.stop()
        self.sync()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            if status := self.process.wait(TIMEOUT):
                raise SystemExit(f"corelog ended with {status}:\n{self.log.read_text()}")
            self.process = None

    def counters(self, names: Sequence[str] = (RECYCLES, UNFLUSHED)) -> dict[str, float]:
        assert self.serves_metrics
        with closing(http.client.HTTPConnection("127.0.0.1", self.port + 1, TIMEOUT)) as server:
            server.request("GET", "/metrics")
            page = server.getresponse().read().decode()
        return summed(page, names)

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def describe(self) -> str:
        return " ".join(["corelog serve", *self.flags])
