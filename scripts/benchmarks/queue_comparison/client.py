"""The process of load/queues, and the topic and group that it needs."""

import json
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.systems.system import TIMEOUT, System
from harness.workspace import SCRIPTS, go_build, pinned

RECORD_BYTES = 100


@cache
def program() -> Path:
    return go_build(SCRIPTS / "benchmarks/load/queues", "queues")


def create_queue(system: System, name: str, partitions: int) -> None:
    """A topic, and a share group of the same name that starts at its beginning."""
    system.ensure_running()
    system.ensure_topic(name, partitions)
    with system.connect() as connection:
        connection.set_on_group(name, {"share.auto.offset.reset": "earliest"})


class Client:
    def __init__(self, what: str, cpu: int, mode: str, **flags: object) -> None:
        self.what = what
        words = [f"-{key.replace('_', '-')}={it}" for key, it in flags.items()]
        command = pinned(cpu, program(), f"-record-size={RECORD_BYTES}", *words, mode)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)

    def ask(self, verb: str, argument: int = TIMEOUT) -> dict[str, float]:
        assert self.process.stdin and self.process.stdout
        if self.process.poll() is None:
            self.process.stdin.write(f"{verb} {argument}\n".encode())
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"the load on {self.what} failed at `{verb}`; see the messages above")
        answer: dict[str, float] = json.loads(line)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
