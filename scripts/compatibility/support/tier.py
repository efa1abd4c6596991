"""Brokers whose object store is a SeaweedFS on this machine."""

import http.client
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from compatibility.clients.client import TIMEOUT
from harness.seaweedfs import HOST, READER, WRITER, Keys, SeaweedFS

from .broker import Corelog
from .report import eventually

# Records reach the store, and leave the drive, within a second.
EAGER = ["corelog.tier.upload.interval.ms=200", "log.retention.check.interval.ms=100"]


def store_variables(store: SeaweedFS, keys: Keys = WRITER) -> dict[str, str]:
    return store.variables(keys) | {"NO_PROXY": HOST}


def new_folder(beside: Corelog) -> Path:
    """It is removed with that broker's."""
    return Path(tempfile.mkdtemp(dir=beside.folder))


@contextmanager
def serving(
    binary: Path, folder: Path, settings: Sequence[str], variables: Mapping[str, str]
) -> Iterator[Corelog]:
    """Afterwards the broker must still be able to stop cleanly."""
    broker = Corelog(binary, folder, settings, variables)
    try:
        yield broker
        broker.stop()
    finally:
        broker.kill()


@contextmanager
def read_replica(beside: Corelog, store: SeaweedFS, prefix: str) -> Iterator[Corelog]:
    """Its keys may only list and read."""
    settings = [f"corelog.tier={store.url(prefix)}", "corelog.tier.read.only=true"]
    variables = store_variables(store, READER) | {"CORELOG_LOG": "debug"}
    with serving(beside.binary, new_folder(beside), settings, variables) as replica:
        yield replica


def tier_metric(port: int, name: str) -> float:
    with closing(http.client.HTTPConnection(HOST, port, TIMEOUT)) as server:
        server.request("GET", "/metrics")
        page = server.getresponse().read().decode()
    [value] = re.findall(rf"(?m)^corelog_tier_{name}\S* (\S+)$", page)
    return float(value)


def await_manifest(metrics_port: int) -> None:
    """Waits until the store has all that the broker has now."""
    began = time.monotonic()

    def has_all() -> bool:
        passed = time.monotonic() - began
        return tier_metric(metrics_port, "lag_seconds") < passed

    eventually("a new manifest", has_all, True)
