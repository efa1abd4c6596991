"""Backs the cluster up under load, and checks that the backup shows whole transactions."""

import shutil
from contextlib import closing
from pathlib import Path

from faults.checkers import views
from faults.checkers.outcomes import Ledger, Outcome
from faults.support.admin import ATTEMPT_TIMEOUT, Admin, Task
from faults.workloads.threads import PARTITIONS, encoded
from faults.workloads.transactions import TRANSACTIONS_TOPIC
from harness.nodes import Cluster, ClusterError, Node, on_loopback


def back_up(admin: Admin, ledger: Ledger, folder: Path, _victim: Node) -> Task:
    (restored,) = on_loopback(1, folder / "backup")
    restored.data.parent.mkdir()
    due = {id(it) for it in ledger.transactions if it.outcome == Outcome.COMMITTED}

    def attempt(contact: Node) -> None:
        shutil.rmtree(restored.data, ignore_errors=True)
        admin.run(contact, "backup", restored.data)

    yield from admin.retry(attempt)
    found = committed_values(admin.cluster.binary, restored)
    for it in list(ledger.transactions):
        kept = sum(encoded(value).decode() in found for value in it.values)
        allowed = {0} if it.outcome == Outcome.ABORTED else {0, len(it.values)}
        if kept not in ({len(it.values)} if id(it) in due else allowed):
            raise ClusterError(f"a backup has {kept} of the {len(it.values)} records of {it}")
    shutil.rmtree(restored.data.parent)


def committed_values(binary: Path, node: Node) -> set[str | None]:
    with closing(Cluster(binary, [node], ["--memory", "128MiB", "--set=corelog.shards=1"])) as lone:
        lone.launch_alone(node)
        lone.wait(node.unready)
        with node.connect(ATTEMPT_TIMEOUT) as connection:
            logs = [views.read(connection, TRANSACTIONS_TOPIC, it) for it in range(PARTITIONS)]
    return {write.value for log in logs for write in log.records.values()}
