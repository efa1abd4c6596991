"""What an operator does to the cluster, while faults come and go.

Each action leaves the cluster with all its nodes and three replicas of every partition, and ends
only when it has seen its effect.
"""

import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random

from faults.checkers import views
from faults.support.admin import (
    ATTEMPT_TIMEOUT,
    REPLICAS,
    Admin,
    Failed,
    Query,
    T,
    Task,
    partitions_on,
    reassign,
    sleep,
    until,
)
from faults.support.run_folder import note
from faults.support.store import STAYS_LOCAL
from faults.workloads.tables import PARTITIONS, TABLE, Tables
from harness import wire
from harness.nodes import Node

from .images import Image, Images

RECREATED, FILLER = "recreated", "filler"
KAFKA_STORAGE_ERROR, TOPIC_ALREADY_EXISTS = 56, 36
# The chance that a restore takes a new image, which is then of the node's last run.
RECENT_SHARE = 0.35
# In seconds. All gaps together stay below the time after which the controller elects the only
# replica that has answered.
START_GAPS = 5


@contextmanager
def held(node: Node) -> Iterator[None]:
    node.is_held = True
    yield
    node.is_held = False


def stop(node: Node) -> Task:
    node.send(signal.SIGTERM)
    yield from until(lambda: f"node {node.id} runs after SIGTERM" if node.is_running else None)
    node.await_exit()


@cache
def filler_batch(size: int) -> bytes:
    return wire.batch(1, size)


class Operator:
    def __init__(self, admin: Admin, images: Images, tables: Tables, random: Random) -> None:
        self.admin, self.cluster, self.images = admin, admin.cluster, images
        self.tables, self.random = tables, random
        self.generations = count()
        self.tally: Counter[str] = Counter()
        # Each takes its victim, which runs.
        self.actions: dict[str, Callable[[Node], Task]] = {
            "copy-stopped": self.copy_stopped,
            "copy-running": self.copy_running,
            "restore": self.restore,
            "restore-in-outage": self.restore_in_outage,
            "reassign": self.reassign,
            "reassign-while-down": self.reassign_while_down,
            "drain": self.drain,
            "remove": self.remove,
            "voters": self.change_voters,
            "recreate": self.recreate,
            "fill": self.fill,
            "move-drives": self.move_drives,
        }

    def copy_stopped(self, node: Node) -> Task:
        with held(node):
            yield from stop(node)
            yield from self.copy_running(node)
        self.cluster.launch_node(node)

    def copy_running(self, node: Node) -> Task:
        note(f"  took the image {self.images.take(node).path.name}")
        yield from ()

    def choose_image(self, node: Node) -> Image:
        """Call it before any fault of the episode. Afterwards, the other nodes have everything."""
        if self.random.random() < RECENT_SHARE:
            image = self.images.take(node)
            self.admin.finish(sleep(self.random.uniform(0.3, 2.5)))
        else:
            image = self.random.choice(self.images.kept[node])
        self.cluster.settle()
        note(f"  restores the image {image.path.name}")
        return image

    def restore(self, node: Node) -> Task:
        image = self.choose_image(node)
        self.images.restore(node, image)
        node.may_exit = image.is_foreign
        # It returns before the others have noticed, or when the episode's faults are healed.
        if self.random.random() < 0.3:
            self.cluster.launch_node(node)
        yield from self.await_restored(node)

    def restore_in_outage(self, node: Node) -> Task:
        image = self.choose_image(node)
        others = [it for it in self.cluster.nodes if it is not node]
        node.kill()
        # What it had sent to one of the others reaches the rest too.
        self.admin.finish(sleep(0.2))
        for it in others:
            it.kill()
        self.images.restore(node, image)
        node.may_exit = image.is_foreign
        order = self.random.sample(others, len(others))
        order.insert(self.random.choice([0, 0, 1, len(others)]), node)
        note(f"  killed all nodes, and starts them in the order {[it.id for it in order]}")
        times = sorted(self.random.uniform(0, START_GAPS) for _ in others)
        # Half the time, a majority has long enough to go on without the last node.
        if self.random.random() < 0.5:
            times = [*(0.0 for _ in others[1:]), START_GAPS]
        for it, before, at in zip(order, [0, 0, *times], [0, *times], strict=False):
            self.admin.finish(sleep(at - before))
            self.cluster.launch_node(it)
        yield from self.await_restored(node)

    def await_restored(self, node: Node) -> Task:
        while not node.is_ready():
            if node.may_exit and node.process and not node.is_running and not node.is_stopping:
                note(f"  node {node.id} refused the image with {node.process.returncode}; emptied")
                self.tally["refused images"] += 1
                self.start_empty(node)
            yield f"node {node.id} is not ready after the restore"
        node.may_exit = False

    def start_empty(self, node: Node) -> None:
        node.wipe()
        node.may_exit = False
        self.cluster.launch_node(node)

    def reassign(self, node: Node) -> Task:
        home = yield from self.move_away(node)
        if self.random.random() < 0.5:
            yield from self.await_compaction()
        yield from self.admin.assign(home)

    def reassign_while_down(self, node: Node) -> Task:
        with held(node):
            node.kill()
            home = yield from self.move_away(node)
            yield from self.await_compaction()
            yield from self.admin.retry(partial(reassign, home))
        self.cluster.launch_node(node)
        yield from self.admin.assign(home)

    def move_away(self, node: Node) -> Query[dict[tuple[str, int], list[int]]]:
        """Returns an assignment that brings the replicas back, as preferred leaders."""
        found = yield from self.admin.retry(partitions_on)
        away, home = {}, {}
        for key, it in sorted(found.items()):
            if node.id in it.replicas and (it.topic == TABLE or self.random.random() < 0.3):
                rest = [id for id in it.replicas if id != node.id][: REPLICAS - 1]
                spare = [each.id for each in self.cluster.nodes if each.id not in it.replicas]
                away[key] = rest + spare[: self.random.choice([0, 1, 1])]
                home[key] = [node.id, *rest]
        yield from self.admin.assign(away)
        self.tally["replicas moved away and back"] += len(away)
        return home

    def await_compaction(self) -> Task:
        """Until the tombstones that the table has now are removed."""

        def on_leader(ask: Callable[[wire.Connection], T], index: int, contact: Node) -> T:
            leader = partitions_on(contact)[TABLE, index].leader
            if leader < 0:
                raise Failed(f"{TABLE}-{index} has no leader")
            with self.cluster.nodes[leader - 1].connect(ATTEMPT_TIMEOUT) as connection:
                return ask(connection)

        def check(index: int, end: int, connection: wire.Connection) -> None:
            records = views.read(connection, TABLE, index, end).records
            if any(at < end and it.value is None for at, it in records.items()):
                raise Failed(f"{TABLE}-{index} keeps its tombstones before offset {end}")

        checks = []
        for index in range(PARTITIONS):
            latest = partial(views.find_offset, topic=TABLE, partition=index, which=views.LATEST)
            end = yield from self.admin.retry(partial(on_leader, latest, index))
            checks.append(partial(on_leader, partial(check, index, end), index))
        for it in checks:
            yield from self.admin.retry(it)

    def drain(self, node: Node) -> Task:
        yield from self.evacuate(node)
        yield from self.admin.command("cluster", "drain", node.id, "--undo")
        yield from self.rebalance()

    def evacuate(self, node: Node) -> Task:
        def check(contact: Node) -> None:
            if left := [
                key for key, it in partitions_on(contact).items() if node.id in it.replicas
            ]:
                raise Failed(f"node {node.id} is drained, and still has {left}")

        yield from self.admin.command("cluster", "drain", node.id, "--no-wait")
        yield from self.admin.retry(check)

    def rebalance(self, *flags: object) -> Task:
        # It gives nothing to a node that is down.
        yield from self.admin.settle()
        yield from self.admin.command("cluster", "rebalance", *flags)

    def remove(self, node: Node) -> Task:
        def attempt(contact: Node) -> None:
            if any(it["node"] == node.id for it in self.admin.status(contact)["nodes"]):
                self.admin.run(contact, "cluster", "remove", node.id)

        yield from self.evacuate(node)
        node.may_exit = True
        yield from self.admin.retry(attempt)
        while not node.process or node.is_running:
            yield f"node {node.id} was removed, and has not exited"
        if node.process.returncode not in (0, -signal.SIGTERM):
            raise node.error(f"was removed, and ended with {node.process.returncode}")
        self.images.mark_foreign(node)
        self.start_empty(node)
        yield from self.rebalance()

    def change_voters(self, _: Node) -> Task:
        status = yield from self.admin.retry(self.admin.status)
        ids = [it.id for it in self.cluster.nodes]
        voters = present = {it["node"] for it in status["nodes"] if it["voter"]}
        while voters == present:
            voters = set(self.random.sample(ids, self.random.choice([3, 3, min(len(ids), 5)])))
        note(f"  changes the voters from {sorted(present)} to {sorted(voters)}")
        yield from self.admin.command("cluster", "voters", ",".join(map(str, sorted(voters))))

    def recreate(self, _: Node) -> Task:
        """One topic gets its name back. Another's name is never used again."""
        generation = next(self.generations)
        old, new = ([RECREATED, f"generation-{it}"] for it in (generation - 1, generation))
        yield from self.admin.delete(*old)
        for topic in old:
            self.tables.models.pop(topic, None)
        for topic in new:
            yield from self.admin.create(topic, PARTITIONS, {}, "--replicas", REPLICAS)

        def check(_: Node) -> None:
            """Otherwise the old topic could take the writes."""
            if any((new[-1], 0) not in partitions_on(it) for it in self.cluster.nodes):
                raise Failed(f"not every node knows of {new[-1]}")

        yield from self.admin.retry(check)
        producer = self.tables.populate(new)
        yield from until(lambda: f"{new} take no writes" if producer.flush(0.05) else None)

    def fill(self, node: Node) -> Task:
        """Caps the node's directory, and fills it with a topic that no other node has."""

        def create(contact: Node) -> None:
            with contact.connect(ATTEMPT_TIMEOUT) as connection, tolerating(TOPIC_ALREADY_EXISTS):
                connection.place_topic(FILLER, [[node.id]], STAYS_LOCAL)

        def write_until_full(_: Node) -> None:
            with node.connect(ATTEMPT_TIMEOUT) as connection:
                for size in 1 << 18, 1 << 12:
                    with tolerating(KAFKA_STORAGE_ERROR):
                        for _batch in range(1000):
                            connection.produce(FILLER, 1, filler_batch(size))
            if not node.metrics()['corelog_drive_full{drive="0"}']:
                raise Failed(f"node {node.id} does not report a full drive")

        with held(node):
            yield from stop(node)
        used = sum(it.stat().st_size for it in node.data.rglob("*.log"))
        node.flags.append(f"--set=corelog.data.max.bytes={(16 << 20) + used * 5 // 4}")
        self.cluster.launch_node(node)
        yield from until(node.unready)
        yield from self.admin.retry(create)
        yield from self.admin.retry(write_until_full)
        note(f"  node {node.id} is full")
        yield from sleep(self.random.uniform(0.5, 3))
        yield from self.admin.delete(FILLER)
        yield from self.admin.settle()
        with held(node):
            yield from stop(node)
        node.flags.pop()
        self.cluster.launch_node(node)

    def move_drives(self, node: Node) -> Task:
        """Moves the node's partitions to a new drive and back, and then removes that drive."""
        added = Path(tempfile.mkdtemp(prefix=f"{node.data.name}-drive-", dir=node.data.parent))
        with held(node):
            yield from stop(node)
        node.flags.append(f"--data-dir={added}")
        self.cluster.launch_node(node)
        for verb, drive in ("drain", node.data), ("undrain", node.data), ("drain", added):
            yield from self.admin.command_on(node, "placement", verb, drive)
        with held(node):
            yield from stop(node)
        node.flags.pop()
        shutil.rmtree(added)
        self.cluster.launch_node(node)


@contextmanager
def tolerating(code: int) -> Iterator[None]:
    try:
        yield
    except wire.Refused as refusal:
        if refusal.code != code:
            raise
