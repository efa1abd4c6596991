"""Consumers join, leave and are killed, and so is the broker, while a producer writes.

A group of five under each protocol reads the same topic. Every acknowledged record must be read by
both, and every acknowledged commit must outlive each kill of the broker. In the end each group
changes to the other protocol by a rolling restart.
"""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from confluent_kafka import Producer

from compatibility.clients.client import TIMEOUT
from compatibility.clients.confluent import Confluent
from compatibility.support.broker import Corelog
from compatibility.support.report import Report, eventually, expect

TOPIC = "churn"
PARTITIONS = 10
MEMBERS = 5
ROUNDS = 4
RECORDS_PER_SECOND = 200


class Group:
    def __init__(self, broker: Corelog, protocol: str) -> None:
        self.broker = broker
        self.name = self.protocol = protocol
        self.members: list[subprocess.Popen[bytes]] = []
        self.started: dict[Path, subprocess.Popen[bytes]] = {}

    def fill(self) -> None:
        program = str(Path(__file__).with_name("churn_member.py"))
        command = [sys.executable, program, self.broker.address, TOPIC, self.name, self.protocol]
        while len(self.members) < MEMBERS:
            path = self.broker.folder / f"{self.name}-{len(self.started)}"
            with path.open("w") as output:
                self.started[path] = subprocess.Popen(
                    command, stdout=output, stderr=subprocess.DEVNULL
                )
            self.members.append(self.started[path])

    def end_one(self, how: signal.Signals, place: int | None = None) -> None:
        member = self.members.pop(random.randrange(len(self.members)) if place is None else place)
        expect("a member's exit status before its turn", member.poll(), None)
        member.send_signal(how)

    def signal_all(self, how: signal.Signals) -> None:
        for member in self.started.values():
            member.send_signal(how)

    def events(self, kind: str) -> list[list[int]]:
        lines = (line for path in self.started for line in path.read_text().split("\n")[:-1])
        return [event for it, *event in map(json.loads, lines) if it == kind]

    def promised(self) -> list[int]:
        """The highest acknowledged commit of each partition."""
        highest = [-1] * PARTITIONS
        for partition, offset in self.events("committed"):
            highest[partition] = max(highest[partition], offset)
        return highest

    def stored(self) -> list[int]:
        with closing(Confluent(self.broker.address)) as admin:
            return [max(-1, admin.committed(self.name, TOPIC, it)) for it in range(PARTITIONS)]

    def kind(self) -> tuple[str, str, int]:
        with closing(Confluent(self.broker.address)) as client:
            found = client.admin.describe_consumer_groups([self.name])[self.name].result(TIMEOUT)
            return found.type.name.lower(), found.state.name, len(found.members)

    def close(self) -> None:
        for member in self.started.values():
            member.kill()
            member.wait()


class Load:
    def __init__(self, bootstrap: str) -> None:
        settings = {"enable.idempotence": True, "reconnect.backoff.max.ms": 500, "log_level": 0}
        self.producer = Producer({"bootstrap.servers": bootstrap, **settings})
        self.sent = 0
        self.acknowledged: set[tuple[int, ...]] = set()

    def write_for(self, seconds: float) -> None:
        for _ in range(int(seconds * RECORDS_PER_SECOND)):
            partition = self.sent % PARTITIONS
            self.producer.produce(
                TOPIC, b"%d" % self.sent, partition=partition, on_delivery=self.note
            )
            self.sent += 1
            self.producer.poll(0)
            time.sleep(1 / RECORDS_PER_SECOND)

    def note(self, error: object, message: Any) -> None:
        if error is None:
            self.acknowledged.add((message.partition(), message.offset(), int(message.value())))


def kill_broker(broker: Corelog, groups: list[Group]) -> None:
    broker.kill()
    # The members wait, or their next commit would hide the loss of an earlier one.
    for group in groups:
        group.signal_all(signal.SIGSTOP)
    broker.start()
    for group in groups:
        promised, stored = group.promised(), group.stored()
        lost = {at: (it, stored[at]) for at, it in enumerate(promised) if stored[at] < it}
        expect(f"{group.name}: lost commits, as (acknowledged, found)", lost, {})
    for group in groups:
        group.signal_all(signal.SIGCONT)


def await_commit(group: Group, load: Load) -> None:
    before, deadline = group.promised(), time.monotonic() + TIMEOUT
    while group.promised() == before:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{group.name}: the group has stopped committing")
        load.write_for(0.5)


def swap_protocols(broker: Corelog, groups: list[Group], load: Load) -> None:
    groups[0].protocol, groups[1].protocol = groups[1].protocol, groups[0].protocol
    for turn in range(MEMBERS):
        for group in groups:
            group.end_one(signal.SIGTERM, 0)
            group.fill()
        load.write_for(2)
        for group in groups:
            await_commit(group, load)
        if turn == 1:
            kill_broker(broker, groups)
    for group in groups:
        eventually(f"{group.name}: its state", group.kind, (group.protocol, "STABLE", MEMBERS))
        expect("exit statuses", [it.poll() for it in group.members], [None] * MEMBERS)


def run(broker: Corelog, report: Report) -> None:
    broker.stop()
    broker.settings.append("group.consumer.session.timeout.ms=6000")
    broker.start()
    with closing(Confluent(broker.address)) as admin:
        admin.create_topic(TOPIC, PARTITIONS)
    load = Load(broker.address)
    with ExitStack() as stack:
        groups = [stack.enter_context(closing(Group(broker, it))) for it in ("classic", "consumer")]
        for _ in range(ROUNDS):
            for how in (signal.SIGTERM, signal.SIGKILL):
                for group in groups:
                    group.fill()
                    await_commit(group, load)
                load.write_for(random.uniform(1, 2))
                for group in groups:
                    group.end_one(how)
                load.write_for(random.uniform(0, 1))
                kill_broker(broker, groups)
        report.note("ok", f"no commit was lost in {2 * ROUNDS} kills of the broker")
        with report.check("each group changes its protocol by a rolling restart"):
            swap_protocols(broker, groups, load)

        load.producer.flush(TIMEOUT)
        expect("acknowledged records", len(load.acknowledged), load.sent)
        for group in groups:
            verify(group, load, report)


def verify(group: Group, load: Load, report: Report) -> None:
    ends = [len(range(it, load.sent, PARTITIONS)) for it in range(PARTITIONS)]
    eventually(f"{group.name}: committed offsets", group.stored, ends)
    read = [tuple(it) for it in group.events("read")]
    expect(f"{group.name}: records missed or invented", set(read) ^ load.acknowledged, set())
    report.note(
        "ok",
        f"{group.name}: {len(group.started)} members read all {load.sent} records, "
        f"with {len(read) - load.sent} repeats",
    )
