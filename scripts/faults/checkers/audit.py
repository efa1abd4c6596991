"""Makes each replica the leader in turn, and compares what it serves with what it should."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from faults.support.admin import ATTEMPT_TIMEOUT, RETRIABLE, Admin, Failed, Task, partitions_on
from harness.nodes import ClusterError, Node

from . import model, views
from .model import Model, View

Models = Mapping[str, Sequence[Model]]
# In seconds. A reader can see a key and then miss its tombstone, which is kept only briefly, and a
# new leader's retention can lag. A replica that is wrong stays wrong.
GRACE = 5
SHOWN = 5
# Each must be 0. Release 0.1.0 has neither, so scripts/upgrade checks them only at its end.
ALARMS = ["corelog_diverged", 'corelog_set_aside_records{committed="true"}']


def check_alarms(nodes: Sequence[Node]) -> None:
    for node in nodes:
        metrics = node.metrics()
        for name in ALARMS:
            if metrics.get(name) != 0:
                raise node.error(f"has {name} {metrics.get(name, 'missing')}")


class Audit:
    def __init__(self, admin: Admin) -> None:
        self.admin = admin
        self.tally: Counter[str] = Counter()
        self.removals: dict[tuple[str, int], Counter[str]] = {}

    def totals(self) -> Counter[str]:
        return sum(self.removals.values(), self.tally)

    def check_topics(self, node: Node, due: set[str], name: str = "") -> None:
        def problems() -> list[str]:
            found = {topic for topic, _ in partitions_on(node) if not topic.startswith("__")}
            return [] if found == due else [f"it lists {sorted(found)}, not {sorted(due)}"]

        name = name or f"node {node.id}"
        self.admin.finish(await_correct(f"{name} has the wrong topics", problems))

    def check_replicas(self, node: Node, models: Models) -> None:
        """No client may be writing to these topics."""
        held = {
            key: it.replicas
            for key, it in partitions_on(node).items()
            if it.topic in models and node.id in it.in_sync
        }
        self.admin.finish(self.admin.hand_leadership(node, held))
        for topic, index in held:
            problems = partial(self.compare, node, topic, index, models[topic][index])
            self.admin.finish(
                await_correct(f"node {node.id} has a wrong {topic}-{index}", problems)
            )
            self.tally["replicas compared"] += 1

    def compare(self, node: Node, topic: str, index: int, due: Model) -> list[str]:
        view = self.view(node, topic, index, is_table=due.table is not None)
        problems = model.check(due, view)
        if not problems:
            due.start = view.start if due.has_retention else 0
            self.removals[topic, index] = model.removals(due, view)
        return problems

    def view(self, node: Node, topic: str, index: int, *, is_table: bool) -> View:
        with node.connect(ATTEMPT_TIMEOUT) as connection:
            view = views.read(connection, topic, index)
        if is_table:
            rows = self.admin.run(node, "scan", topic, "--partition", index).splitlines()
            view.table = {it["key"]: it["value"] for it in map(json.loads, rows)}
            if partitions_on(node)[topic, index].leader != node.id:
                raise Failed(f"node {node.id} no longer leads {topic}-{index}")
        return view


def await_correct(what: str, problems: Callable[[], list[str]]) -> Task:
    """Fails if there are problems for longer than `GRACE`."""
    deadline = None
    while True:
        try:
            found = problems()
        except RETRIABLE as error:
            yield f"{what}, or cannot be read: {error}"
            continue
        if not found:
            return
        deadline = deadline or time.monotonic() + GRACE
        if time.monotonic() > deadline:
            raise ClusterError("\n  ".join([f"{what}, in {len(found)} ways", *found[:SHOWN]]))
        yield f"{what}: {found[0]}"
