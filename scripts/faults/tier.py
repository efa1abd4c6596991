"""Checks what the store alone gives: to read replicas, to a restore, and after all is deleted."""

import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from harness.nodes import Cluster, ClusterError, Node, on_loopback

from .checkers import model, objects, views
from .checkers.audit import GRACE, SHOWN, Models, await_correct
from .checkers.model import Model, View
from .injection import backups
from .support import store
from .support.admin import ATTEMPT_TIMEOUT, Admin, partitions_on
from .support.run_folder import note
from .support.store import DELETION_DELAY, UPLOAD_INTERVAL, Store
from .workloads.load import Load
from .workloads.registers import REGISTERS_TOPIC

# In seconds: what docs/guides/tier.md promises, and time for a busy machine.
SWEPT_WITHIN = 2 * DELETION_DELAY + 2 * UPLOAD_INTERVAL + GRACE


class TierChecks:
    def __init__(self, admin: Admin, load: Load, store: Store, folder: Path) -> None:
        self.admin, self.cluster, self.load = admin, admin.cluster, load
        self.store, self.folder = store, folder
        self.tally: Counter[str] = Counter()
        self.replicas: list[Node] = []
        self.running = ExitStack()
        # What the leaders served last, of the topics that have no model.
        self.served: dict[tuple[str, int], View] = {}

    def add_read_replica(self) -> None:
        (node,) = on_loopback(1, self.folder / f"read-replica-{len(self.replicas) + 1}")
        node.data.parent.mkdir()
        flags = ["--tier", self.store.url, "--read-only", *backups.SMALL]
        flags.append(f"--set=corelog.tier.upload.interval.ms={UPLOAD_INTERVAL * 1000:.0f}")
        lone = self.running.enter_context(closing(Cluster(self.cluster.binary, [node], flags)))
        lone.launch_alone(node)
        lone.wait(node.unready)
        self.replicas.append(node)

    def await_uploads(self) -> None:
        """The cluster must be healthy."""
        self.cluster.wait(partial(store.behind, self.cluster.nodes, time.time()))

    def check_read_replicas(self) -> None:
        """During the run, before a later upload replaces what is wrong."""
        tables = self.load.tables
        self.cluster.wait(tables.pause, interval=0.02)
        self.await_uploads()
        for node in self.replicas:
            self.compare("a read replica", node, tables.models, has_tables=False)
        tables.resume()

    def before_stop(self) -> None:
        """When all clients have ended."""
        self.admin.finish(self.admin.retry(self.read_unmodelled))
        self.await_uploads()

    def read_unmodelled(self, contact: Node) -> None:
        for key, it in partitions_on(contact).items():
            if it.topic in self.load.topics and it.topic not in self.load.final_models():
                with self.cluster.nodes[it.leader - 1].connect(ATTEMPT_TIMEOUT) as connection:
                    self.served[key] = views.read(connection, *key)

    def after_stop(self) -> None:
        """One read replica has followed the whole run, and the other is new."""
        models, ledger = self.load.final_models(), self.load.transactions.ledger
        self.add_read_replica()
        for node in self.replicas:
            self.compare("a read replica", node, models, has_tables=False)
        binary = self.cluster.binary
        with backups.restored(binary, self.store, self.folder) as (node, _):
            backups.check_transactions("a restore", node, ledger, backups.committed(ledger))
            self.compare("a restored broker", node, models, has_tables=True)
        note("the store alone gives all records")
        self.cluster.start()
        self.delete_everything()
        self.cluster.stop()

    def compare(self, name: str, node: Node, models: Models, *, has_tables: bool) -> None:
        def against_model(topic: str, index: int, due: Model) -> list[str]:
            is_scanned = has_tables and due.table is not None
            view = self.load.audit.view(node, topic, index, is_table=is_scanned)
            if not is_scanned:
                # A read replica has no scans, so only its log can be wrong.
                view.table = due.table
            return model.check(due, view)

        def against_leader(topic: str, index: int, due: View) -> list[str]:
            view = self.load.audit.view(node, topic, index, is_table=False)
            if topic == REGISTERS_TOPIC:
                found, latest = (dict(it.records.values()) for it in (view, due))
                return list(model.differences("the log", found, latest))
            differing = sorted({at for at, _ in view.records.items() ^ due.records.items()})
            return [f"offset {it} is not as on the leader" for it in differing]

        node.check_alive()
        self.load.audit.check_topics(node, {*self.load.topics, *models}, name)
        checks = {key: partial(against_leader, *key, it) for key, it in self.served.items()}
        for topic, each in models.items():
            checks |= {
                (topic, at): partial(against_model, topic, at, it) for at, it in enumerate(each)
            }
        for (topic, index), problems in checks.items():
            self.admin.finish(await_correct(f"{name} has a wrong {topic}-{index}", problems))
            self.tally["partitions compared from the store"] += 1

    def delete_everything(self) -> None:
        before = len(self.store.objects())
        if not any("deleted topic" in it for it in self.left_over()):
            raise ClusterError("no object is recognized as a topic's, even before the deletion")
        self.admin.finish(self.admin.delete(*self.load.topics, *self.load.tables.models))
        began, fewest = time.monotonic(), before
        deadline = began + SWEPT_WITHIN
        while found := self.left_over():
            self.cluster.check_alive()
            # A sweep that has begun in time takes the longer, the more objects it deletes.
            if len(found) < fewest:
                fewest, deadline = len(found), max(deadline, time.monotonic() + GRACE)
            if time.monotonic() > deadline:
                waited = time.monotonic() - began
                what = f"{waited:.0f} s after all topics were deleted, {len(found)} are left over"
                raise ClusterError("\n  ".join([what, *found[-SHOWN:]]))
            time.sleep(UPLOAD_INTERVAL)
        self.tally["objects swept at the end"] = before - len(self.store.objects())
        note(f"the deleted topics left the store in {time.monotonic() - began:.1f} s")
        for node in self.replicas:
            self.load.audit.check_topics(node, set(), "a read replica")

    def left_over(self) -> list[str]:
        named_bytes = self.cluster.nodes[0].metrics()["corelog_tier_stored_bytes"]
        files = {}
        for it in self.store.objects():
            with suppress(FileNotFoundError):
                files[it.name] = it.read_bytes()
        return list(objects.left_over(files, int(named_bytes)))

    def close(self) -> None:
        self.running.close()
