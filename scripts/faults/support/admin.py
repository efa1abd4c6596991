"""An operator's requests, each repeated until a cluster under faults has taken it.

A task is a generator that yields what it is waiting for, so the main thread can inject further
faults between its steps.
"""

import json
import logging
import random
import struct
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from faults.checkers.views import Unstable
from harness import wire
from harness.nodes import Cluster, Node
from harness.wire import compact

ELECT_LEADERS, ALTER_REASSIGNMENTS = 43, 45
REPLICAS = 3
# In seconds, for one attempt.
ATTEMPT_TIMEOUT = 3

T = TypeVar("T")
Task = Iterator[str]
# A task that has a result.
Query = Generator[str, None, T]
# The replicas of some partitions, by topic and index. The preferred leader is first.
Assignment = Mapping[tuple[str, int], Sequence[int]]


class Failed(Exception):
    """An attempt that is worth repeating."""


RETRIABLE = (Failed, Unstable, OSError, wire.Refused, subprocess.TimeoutExpired)


def until(problem: Callable[[], str | None]) -> Task:
    while last := problem():
        yield last


def sleep(seconds: float) -> Task:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield "the operator waits"


def reassign(assignment: Assignment, node: Node) -> None:
    """Only the metadata says whether each partition's change was taken."""
    partitions = defaultdict(list)
    for (topic, index), replicas in assignment.items():
        ids = compact([struct.pack(">i", it) for it in replicas])
        partitions[topic].append(struct.pack(">i", index) + ids + b"\0")
    topics = [
        bytes([len(topic) + 1]) + topic.encode() + compact(each) + b"\0"
        for topic, each in partitions.items()
    ]
    request = b"\0" + struct.pack(">i", ATTEMPT_TIMEOUT * 1000) + compact(topics) + b"\0"
    with node.connect(ATTEMPT_TIMEOUT) as connection:
        wire.check("reassign", connection.call(ALTER_REASSIGNMENTS, 0, request), 5)


def elect_preferred(assignment: Assignment, node: Node) -> None:
    indexes = defaultdict(list)
    for topic, index in assignment:
        indexes[topic].append(index)
    topics = [wire.string(topic) + wire.numbers(each) for topic, each in indexes.items()]
    request = b"\0" + wire.array(topics) + struct.pack(">i", ATTEMPT_TIMEOUT * 1000)
    with node.connect(ATTEMPT_TIMEOUT) as connection:
        wire.check("elect leaders", connection.call(ELECT_LEADERS, 1, request), 4)


def partitions_on(node: Node) -> dict[tuple[str, int], wire.Partition]:
    with node.connect(ATTEMPT_TIMEOUT) as connection:
        return {(it.topic, it.index): it for it in connection.partitions()}


class Admin:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def finish(self, task: Task) -> None:
        self.cluster.wait(lambda: next(task, None), interval=0.05)

    def retry(self, attempt: Callable[[Node], T]) -> Query[T]:
        """Each attempt goes to some node that is ready."""
        while True:
            nodes = random.sample(self.cluster.nodes, len(self.cluster.nodes))
            try:
                if node := next((it for it in nodes if it.is_ready()), None):
                    return attempt(node)
                yield "no node is ready"
            except RETRIABLE as error:
                logging.info("the operator tries again: %s", error)
                yield str(error)

    def run(self, node: Node, *words: object, timeout: float = 3 * ATTEMPT_TIMEOUT) -> str:
        command = [str(self.cluster.binary), *map(str, words), "--json"]
        command += ["--bootstrap", node.address, "--timeout", f"{ATTEMPT_TIMEOUT}s"]
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if done.returncode:
            raise Failed(f"`{' '.join(command[1:])}` fails: {done.stderr.strip()}")
        return done.stdout

    def command(self, *words: object) -> Task:
        yield from self.retry(lambda node: self.run(node, *words))

    def command_on(self, node: Node, *words: object) -> Task:
        """Runs it in the background, so that faults can interrupt it, until it succeeds."""
        command = [str(self.cluster.binary), *map(str, words), "--bootstrap", node.address]
        command += ["--timeout", f"{ATTEMPT_TIMEOUT}s"]
        while True:
            yield from until(node.unready)
            process = subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
            while process.poll() is None:
                yield f"`{' '.join(command[1:])}` does not end"
            problem = process.communicate()[1]
            if not process.returncode:
                return
            logging.info("the operator tries again: %s", problem)
            yield problem

    def status(self, node: Node) -> Any:
        return json.loads(self.run(node, "cluster", "status"))

    def create(
        self, topic: str, partitions: int, settings: Mapping[str, str], *flags: object
    ) -> Task:
        words = ["topic", "create", topic, "--partitions", partitions, "--if-not-exists", *flags]
        return self.command(*words, *(f"--set={key}={it}" for key, it in settings.items()))

    def delete(self, *topics: str) -> Task:
        return self.command("topic", "delete", "--if-exists", *topics)

    def assign(self, assignment: Assignment) -> Task:
        """Ends when the moves have."""

        def check(node: Node) -> None:
            found = partitions_on(node)
            due = {key: it for key, it in assignment.items() if not has_arrived(found.get(key), it)}
            if due:
                # Asking again for a move that is under way changes nothing.
                reassign(due, node)
                raise Failed(f"node {node.id} does not show the assignment {due}")

        yield from self.retry(check)

    def hand_leadership(self, node: Node, assignment: Assignment) -> Task:
        """Makes `node` the leader of partitions that it has a replica of."""
        led = {
            key: [node.id, *(it for it in replicas if it != node.id)]
            for key, replicas in assignment.items()
        }
        yield from self.assign(led)

        def attempt(contact: Node) -> None:
            leading = {key for key, it in partitions_on(node).items() if it.leader == node.id}
            if due := {key: it for key, it in led.items() if key not in leading}:
                elect_preferred(due, contact)
                raise Failed(f"node {node.id} does not lead {sorted(due)}")

        yield from self.retry(attempt)

    def settle(self) -> Task:
        """Until all nodes are ready and in sync."""
        for node in self.cluster.nodes:
            yield from until(partial(node.problem, preferred=False, timeout=ATTEMPT_TIMEOUT))


def has_arrived(partition: wire.Partition | None, replicas: Sequence[int]) -> bool:
    if partition is None:
        return False
    return partition.replicas == list(replicas) and set(partition.in_sync) == set(replicas)
