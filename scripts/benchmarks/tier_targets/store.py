"""The S3 server of load/tier, which counts requests and can delay them."""

import http.client
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.systems.system import TIMEOUT
from harness.workspace import SCRIPTS, go_build

BUCKET = "bench"


@cache
def program() -> Path:
    return go_build(SCRIPTS / "benchmarks/load/tier", "tier")


class Totals(NamedTuple):
    requests: int
    # These leave out pages and manifests.
    objects: int
    uploaded: int
    downloaded: int

    def since(self, earlier: "Totals") -> "Totals":
        return Totals(*(now - then for now, then in zip(self, earlier, strict=True)))


@dataclass(frozen=True)
class Request:
    method: str
    key: str
    bytes: int
    began: float
    ended: float


def in_series(requests: Iterable[Request]) -> int:
    """The most requests of which each began after the one before it had ended."""
    count, end = 0, 0.0
    for it in sorted(requests, key=lambda it: it.ended):
        if it.began >= end:
            count, end = count + 1, it.ended
    return count


class Store:
    def __init__(self, launcher: list[str], folder: Path | None) -> None:
        """Without a folder, it discards large objects of records."""
        command = [*launcher, str(program()), f"-dir={folder or ''}", "store"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.port: int = self.answer()

    def export(self) -> None:
        """Leads every program that starts from now on to this store, and to no other."""
        for key in list(os.environ):
            if key.startswith(("AWS_", "CORELOG_")) or key.lower().endswith("_proxy"):
                del os.environ[key]
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{self.port}"
        os.environ["AWS_ACCESS_KEY_ID"] = os.environ["AWS_SECRET_ACCESS_KEY"] = "dummy"
        os.environ["AWS_REGION"] = "us-east-1"

    def answer(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit("the store has failed; see the messages above")
        return json.loads(line)

    def ask(self, verb: str, number: int = 0) -> Any:
        print(verb, number, file=self.process.stdin, flush=True)
        return self.answer()

    def set_delay(self, milliseconds: int) -> None:
        self.ask("delay", milliseconds)

    def totals(self) -> Totals:
        return Totals(**self.ask("totals"))

    def keys_of_records(self) -> list[str]:
        return list(self.ask("keys"))

    @contextmanager
    def logging(self) -> Iterator[list[Request]]:
        """Afterwards, the list has the requests that were answered meanwhile."""
        requests: list[Request] = []
        self.ask("log", 1)
        yield requests
        requests += [Request(**it) for it in self.ask("log", 0)]

    def status_of(self, method: str, key: str) -> int:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT)) as server:
            server.request(method, f"/{BUCKET}/{key}")
            return server.getresponse().status

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
