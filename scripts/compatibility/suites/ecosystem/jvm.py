"""A Java program that a suite starts, stops and kills."""

import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from confluent_kafka import KafkaException

from compatibility.support.report import expect
from harness.kafka_peer import LOGGING

# Seconds. Several JVMs and brokers may share two cores.
TIMEOUT = 120
# Small, and quick to start.
OPTIONS = ["-Xmx512M", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


class Jvm:
    """Keeps its output and its log from one start to the next."""

    def __init__(self, name: str, folder: Path, class_path: str, main: Sequence[str]) -> None:
        self.name = name
        self.output, self.log = folder / f"{name}.out", folder / f"{name}.err"
        self.command = ["setpriv", "--pdeathsig", "KILL", "java", *OPTIONS, "-cp", class_path]
        self.command += [LOGGING]
        # A killed JVM leaves behind the native libraries that it has unpacked.
        self.command += [f"-Djava.io.tmpdir={folder}", *main]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.output.open("a") as output, self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=log)

    def stop(self) -> None:
        if self.process:
            self.check_alive()
            self.process.terminate()
            self.process.wait(TIMEOUT)
        self.process = None

    def kill(self) -> None:
        self.check_alive()
        self.close()

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def check_alive(self) -> None:
        """A program may finish, but not fail."""
        if self.process and (status := self.process.poll()):
            raise RuntimeError(f"{self.name} ended with {status}{self.log_tail()}")

    def log_tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        messages = [it for it in lines if not it.startswith("\t")]
        return "".join(f"\n{self.name}: {it:.400}" for it in messages[-8:])


def compile_java(source: Path, class_path: str, into: Path) -> None:
    javac = ["javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", class_path]
    subprocess.run([*javac, "-d", into, source], check=True)


def watch(programs: Iterable[Jvm], what: str, look: Callable[[], object], expected: object) -> None:
    """Waits for what the programs should bring about, and gives up if one of them fails."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            got = look()
        except (OSError, KafkaException) as error:
            got = error
        if got == expected:
            return
        for program in programs:
            program.check_alive()
        if time.monotonic() > deadline:
            logs = "".join(it.log_tail() for it in programs)
            expect(f"{logs}\n{what}" if logs else what, got, expected)
        time.sleep(0.1)
