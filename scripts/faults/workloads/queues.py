"""A producer of jobs, two share groups that work on them, and a reader of their dead letters."""

import logging
import time
import uuid
from collections import defaultdict
from contextlib import closing
from enum import Enum
from functools import partial
from itertools import count
from random import Random
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaException, Producer, TopicPartition

from faults.checkers import deliveries, views
from faults.checkers.deliveries import DeadLetter, Delivery, Group, Job
from faults.checkers.history import Anomaly
from faults.checkers.model import View
from faults.support.admin import ATTEMPT_TIMEOUT, Admin
from harness import shares, wire
from harness.nodes import TIMEOUT, ClusterError, Node
from harness.shares import Verdict

from .share_member import Member
from .threads import RETRY_FOREVER, ClientThreads

JOBS_TOPIC, DEAD_LETTERS_TOPIC = "jobs", "dlq.jobs"
PARTITIONS, KEYS, MEMBERS = 3, 30, 4
JOBS_PER_SECOND = 20
FETCH_WAIT_MS, FETCH_RECORDS = 100, 20
# In a row from one node, so that the others get their turn.
MOST_FETCHES = 3
# Whether each has key order.
GROUPS = {"workers": False, "ordered-workers": True}
GROUP_SETTINGS = {
    "share.auto.offset.reset": "earliest",
    "share.record.lock.duration.ms": 1000,
    "share.delivery.count.limit": deliveries.MAX_DELIVERIES,
    "corelog.share.retry.backoff.ms": int(deliveries.BACKOFF * 1000),
    "corelog.share.retry.backoff.max.ms": int(deliveries.MAX_BACKOFF * 1000),
    "errors.deadletterqueue.topic.name": DEAD_LETTERS_TOPIC,
    "errors.deadletterqueue.copy.record.enable": "true",
}
# In seconds. The long delays span several faults.
DELAYED_SHARE, DELAY, LONG_SHARE, LONG_DELAY = 0.12, (0.2, 3), 0.1, (8, 15)
# Of each kind that `deliveries.tally` counts, a group must see one for so many jobs.
JOBS_FOR_EACH = {
    "accepted": 2,
    "delayed": 30,
    "backed off": 30,
    "accepted after a time-out": 150,
    "dead by rejection": 150,
    "dead by attempts": 150,
    "held behind their key": 150,
}


class Fate(Enum):
    """What the members do at each delivery of a job. The last step repeats, and None is nothing."""

    EASY = (Verdict.ACCEPT,)
    RELEASED = (Verdict.RELEASE, Verdict.ACCEPT)
    RELEASED_TWICE = (Verdict.RELEASE, Verdict.RELEASE, Verdict.ACCEPT)
    TIMED_OUT = (None, Verdict.ACCEPT)
    REJECTED = (Verdict.REJECT,)
    POISON = (Verdict.RELEASE,)
    ABANDONED = (None,)

    def verdict(self, count: int) -> Verdict | None:
        steps: tuple[Verdict | None, ...] = self.value
        return steps[min(count, len(steps)) - 1]


FATE_WEIGHTS = [76, 8, 4, 5, 3, 3, 1]


class Queues(ClientThreads):
    def __init__(self, admin: Admin, seed: int, topic_settings: dict[str, str]) -> None:
        """Creates the topics and the groups' settings, and starts the clients."""
        super().__init__(admin.cluster.bootstrap, JOBS_TOPIC)
        self.admin, self.random = admin, Random(f"{seed} queues")
        self.jobs: list[Job] = []
        self.groups = {name: Group(name, it, self.jobs) for name, it in GROUPS.items()}
        admin.finish(admin.create(JOBS_TOPIC, PARTITIONS, topic_settings))
        takes_letters = {"errors.deadletterqueue.group.enable": "true"}
        admin.finish(admin.create(DEAD_LETTERS_TOPIC, 1, topic_settings | takes_letters))
        for group in self.groups.values():
            admin.finish(admin.retry(partial(configure, group)))
        # The offset after the last dead letter that was read.
        self.letters_read = 0
        self.writers = [self.spawn(self.write)]
        self.readers = [self.spawn(self.read_dead_letters)]
        self.readers += [self.spawn(self.work, it, at) for it in GROUPS for at in range(MEMBERS)]

    def write(self) -> None:
        def note(job: Job, error: object, message: Any) -> None:
            if error:
                self.errors.append(f"the producer gave up on {job}: {error}")
            else:
                offset = message.offset()
                job.is_stored, job.offset = True, None if offset is None or offset < 0 else offset

        # It lingers, so that jobs with different fates share a batch.
        settings = self.settings("job-producer") | RETRY_FOREVER | {"linger.ms": 200}
        producer, random = Producer(settings), self.random
        for number in count():
            key, (fate,) = random.randrange(KEYS), random.choices(list(Fate), FATE_WEIGHTS)
            job = Job(number, f"key-{key}", key % PARTITIONS, time.time())
            headers: dict[str, str | bytes | None] = {}
            if random.random() < DELAYED_SHARE:
                delay = random.uniform(*(LONG_DELAY if random.random() < LONG_SHARE else DELAY))
                due_ms = int((job.sent + delay) * 1000)
                job.due, headers["corelog.deliver.at"] = due_ms / 1000, str(due_ms)
            self.jobs.append(job)
            producer.produce(
                JOBS_TOPIC,
                f"{number} {fate.name}",
                job.key,
                partition=job.partition,
                headers=headers,
                on_delivery=partial(note, job),
            )
            producer.poll(0)
            if self.stop_writing.wait(1 / JOBS_PER_SECOND):
                break
        if left := producer.flush(TIMEOUT):
            raise ClusterError(f"{left} jobs are still unanswered")

    def work(self, group: str, index: int) -> None:
        name, nodes = f"{group}-{index}", self.admin.cluster.nodes
        with closing(Member(nodes, group, str(uuid.uuid4()), JOBS_TOPIC)) as member:
            while not self.stop_reading.is_set():
                for node in member.leaders():
                    try:
                        # Half of the members acknowledge in their next fetch.
                        self.visit(member.session(node), self.groups[group], name, index % 2 == 0)
                    except (OSError, wire.Refused) as error:
                        logging.info("%s loses its session on node %d: %s", name, node.id, error)
                        member.drop(node)

    def visit(self, session: shares.Session, group: Group, name: str, piggybacks: bool) -> None:
        """Fetches from one node, and gives the verdicts before it turns to another."""
        held: list[Delivery] = []
        for turn in count():
            verdicts: dict[int, dict[int, Verdict]] = defaultdict(dict)
            began = time.time()
            for it in held:
                assert it.verdict
                verdicts[it.partition][it.offset], it.sent = it.verdict, began
            if held and not (piggybacks and turn < MOST_FETCHES):
                answers = session.acknowledge(verdicts)
            else:
                answers = session.fetch(verdicts, FETCH_WAIT_MS, FETCH_RECORDS)
            arrived = time.time()
            errors = {it.partition: it.acknowledge_error for it in answers}
            for it in held:
                it.confirmed = arrived if errors.get(it.partition) == 0 else None
            new = [it for answer in answers for it in delivered(answer, name, began, arrived)]
            group.deliveries += new
            if not (held := [it for it in new if it.verdict]):
                return

    def read_dead_letters(self) -> None:
        with self.consumer("dead-letter-reader") as consumer:
            consumer.assign([TopicPartition(DEAD_LETTERS_TOPIC, 0, OFFSET_BEGINNING)])
            while not self.stop_reading.is_set():
                message: Any = consumer.poll(0.1)
                if message is None:
                    continue
                if error := message.error():
                    if error.fatal():
                        raise KafkaException(error)
                    logging.warning("the reader of dead letters was told: %s", error)
                    continue
                self.take_dead_letter(message)
                self.letters_read = message.offset() + 1

    def take_dead_letter(self, message: Any) -> None:
        headers = {key.removeprefix("__dlq.errors."): it.decode() for key, it in message.headers()}
        job = self.jobs[int(message.value().split()[0])]
        if (headers["topic"], message.key().decode()) != (JOBS_TOPIC, job.key):
            raise ClusterError(f"the dead letter of {job} has {message.key()} and {headers}")
        numbers = (int(headers[it]) for it in ("partition", "offset", "delivery.count"))
        self.groups[headers["group"]].dead_letters.append(DeadLetter(job.number, *numbers))

    def stalled(self, since: float) -> str | None:
        """Names the partitions in which a group has accepted nothing since that time."""
        self.check_clients()
        for group in self.groups.values():
            recent = [it for it in group.deliveries if it.began > since]
            busy = {it.partition for it in recent if it.is_confirmed(Verdict.ACCEPT)}
            if idle := set(range(PARTITIONS)) - busy:
                return f"{group.name} accepts nothing in partitions {sorted(idle)} of {JOBS_TOPIC}"
        return None

    def behind(self) -> str | None:
        """Reports a problem until the members and the broker agree that every job has ended."""
        self.check_clients()
        nodes = self.admin.cluster.nodes
        try:
            for group in self.groups.values():
                if unfinished := list(deliveries.dropped(group)):
                    return f"{group.name} has {len(unfinished)} jobs left: {unfinished[0]}"
                with nodes[0].connect(ATTEMPT_TIMEOUT) as connection:
                    coordinator = nodes[shares.find_coordinator(connection, group.name) - 1]
                with coordinator.connect(ATTEMPT_TIMEOUT) as connection:
                    lags = shares.lags(connection, group.name, JOBS_TOPIC, PARTITIONS)
                if lags != dict.fromkeys(range(PARTITIONS), 0):
                    return f"{group.name} has ended every job, and still has the lags {lags}"
            (letters,) = nodes[0].partitions(DEAD_LETTERS_TOPIC, ATTEMPT_TIMEOUT)
            with nodes[max(letters.leader, 1) - 1].connect(ATTEMPT_TIMEOUT) as connection:
                end = views.find_offset(connection, DEAD_LETTERS_TOPIC, 0, views.LATEST)
        except (OSError, wire.Refused) as error:
            return f"the share groups cannot be described: {error}"
        unread = end - self.letters_read
        return f"{unread} dead letters are unread" if unread else None

    def summary(self) -> str:
        lines = [f"{len(self.jobs)} jobs sent"]
        for group in self.groups.values():
            counts = ", ".join(f"{it} {kind}" for kind, it in deliveries.tally(group).items())
            lines.append(f"{group.name}: {len(group.deliveries)} deliveries; {counts}")
        return "\n  ".join(lines)

    def check(self, *, has_ended: bool) -> list[Anomaly]:
        found = [it for group in self.groups.values() for it in deliveries.check(group)]
        if not has_ended:
            # Jobs are still under way, and dead letters unread.
            return [it for it in found if it.kind not in ("dropped", "overtaking")]
        for group in self.groups.values():
            for kind, total in deliveries.tally(group).items():
                least = len(self.jobs) // JOBS_FOR_EACH[kind] if kind in JOBS_FOR_EACH else 0
                if total < least:
                    detail = f"{group.name} has {total} jobs {kind}, and must have {least}"
                    found.append(Anomaly("untested", detail))
        return found


def configure(group: Group, node: Node) -> None:
    order = {"corelog.share.key.order": str(group.has_key_order).lower()}
    with node.connect(ATTEMPT_TIMEOUT) as connection:
        connection.set_on_group(group.name, GROUP_SETTINGS | order)


def delivered(answer: shares.Answer, member: str, began: float, arrived: float) -> list[Delivery]:
    view, found = View(0), []
    views.take_batches(view, answer.batches, [], 0)
    for offset, attempt in answer.acquired.items():
        if offset not in view.records:
            raise ClusterError(f"offset {offset} of {answer.partition} came without its record")
        number, fate = str(view.records[offset].value).split()
        place, verdict = (answer.partition, offset), Fate[fate].verdict(attempt)
        found.append(Delivery(int(number), member, *place, attempt, began, arrived, verdict))
    return found
