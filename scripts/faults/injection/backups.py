"""Backs the cluster up, or restores its store, under load. Either must show whole transactions."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from faults.checkers import views
from faults.checkers.outcomes import Ledger, Outcome
from faults.support.admin import ATTEMPT_TIMEOUT, Admin, Task, sleep
from faults.support.store import UPLOAD_INTERVAL, Store
from faults.workloads.threads import PARTITIONS, encoded
from faults.workloads.transactions import TRANSACTIONS_TOPIC
from harness.nodes import TIMEOUT, Cluster, ClusterError, Node, on_loopback

# The flags of a broker that runs beside the cluster.
SMALL = ["--memory", "128MiB", "--set=corelog.shards=1"]


def back_up(admin: Admin, ledger: Ledger, folder: Path, _victim: Node) -> Task:
    (node,) = on_loopback(1, folder / "backup")
    node.data.parent.mkdir()
    due = committed(ledger)

    def attempt(contact: Node) -> None:
        shutil.rmtree(node.data, ignore_errors=True)
        # It needs a fetch for each object in the store. Each request still has the usual time-out.
        admin.run(contact, "backup", node.data, timeout=TIMEOUT)

    yield from admin.retry(attempt)
    with serving(admin.cluster.binary, node):
        check_transactions("a backup", node, ledger, due)
    shutil.rmtree(node.data.parent)


def drill(admin: Admin, ledger: Ledger, store: Store, folder: Path, _victim: Node) -> Task:
    """Restores the store beside the cluster, until it gives a moment after the drill began."""
    due, began = committed(ledger), time.time()
    while True:
        yield from sleep(2 * UPLOAD_INTERVAL)
        if store.away.exists():
            continue
        with restored(admin.cluster.binary, store, folder) as (node, moment):
            # An earlier moment need not have all of `due`, and must still have whole transactions.
            check_transactions("a restore", node, ledger, due if moment > began else set())
        if moment > began:
            return
        yield f"the store's last moment is {time.time() - moment:.0f} s old"


@contextmanager
def restored(binary: Path, store: Store, folder: Path) -> Iterator[tuple[Node, float]]:
    """A broker that runs on the store's last moment, and that moment. A failure keeps its files."""
    (node,) = on_loopback(1, folder / "drill")
    node.data.parent.mkdir()
    command = [str(binary), "restore", store.url, "--data-dir", str(node.data), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    if done.returncode:
        raise ClusterError(f"`{' '.join(command[1:])}` fails: {done.stderr.strip()}")
    with serving(binary, node):
        yield node, json.loads(done.stdout)["as_of_ms"] / 1000
    (own,) = (store.path / "restored").iterdir()
    shutil.rmtree(own)
    shutil.rmtree(node.data.parent)


@contextmanager
def serving(binary: Path, node: Node) -> Iterator[None]:
    with closing(Cluster(binary, [node], SMALL)) as lone:
        lone.launch_alone(node)
        lone.wait(node.unready)
        yield


def committed(ledger: Ledger) -> set[int]:
    return {id(it) for it in ledger.transactions if it.outcome == Outcome.COMMITTED}


def check_transactions(source: str, node: Node, ledger: Ledger, due: set[int]) -> None:
    """`due` is from `committed`, before the copy was taken."""
    with node.connect(ATTEMPT_TIMEOUT) as connection:
        logs = [views.read(connection, TRANSACTIONS_TOPIC, it) for it in range(PARTITIONS)]
    found = {write.value for log in logs for write in log.records.values()}
    for it in list(ledger.transactions):
        kept = sum(encoded(value).decode() in found for value in it.values)
        allowed = {0} if it.outcome == Outcome.ABORTED else {0, len(it.values)}
        if kept not in ({len(it.values)} if id(it) in due else allowed):
            raise ClusterError(f"{source} has {kept} of the {len(it.values)} records of {it}")
