"""Repeated fetches of records that were written seconds ago, while no consumer was attached."""

import argparse
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count

from benchmarks.measurement.accounting import Reading, compiler_cpu
from benchmarks.measurement.order import rotated
from benchmarks.measurement.verdicts import Figure, Target, medians_of, ratios
from benchmarks.systems.kafka import WORKLOAD_WARM_UP
from benchmarks.systems.system import System, when_ready
from harness import wire
from harness.workspace import say

from .brokers import Brokers

TOPIC, PARTITIONS = "refetch", 16
LIMITS = {"1 MiB": 1 << 20, "16 KiB": 16 << 10}
# A batch of these is slightly under 16 KiB.
RECORDS, RECORD_SIZE = 16, 1000
AGE_SECONDS = 2
# The broker sets a batch's offset and leader epoch, which are in the bytes before this.
UNCHANGED_FROM = 16
# In a response: the correlation id, the throttle time, and the one topic up to its partitions.
FIRST_PARTITION = 16 + len(wire.string(TOPIC))
# Its index and error code, and after two offsets and no aborted transactions, its records' size.
PARTITION = struct.Struct(">ih20xi")
COMPARED_EVERY = 100


class Fetchers:
    """Connections that each keep one fetch in flight. All responses go to one buffer."""

    def __init__(self, sockets: Sequence[socket.socket], batch: bytes, limit: int) -> None:
        self.sockets, self.batch = sockets, batch
        self.batches = limit // len(batch)
        # The share of what the last run asked for that it got. A broker may bound its responses.
        self.fill = 0.0
        self.request = wire.frame(wire.FETCH, 4, wire.fetch_request(TOPIC, PARTITIONS, 0, limit))
        self.buffer = memoryview(bytearray(PARTITIONS * (limit + 1024)))

    def run(self, seconds: float) -> int:
        """Returns the bytes of the whole batches that were fetched."""
        deadline, batches = time.monotonic() + seconds, 0
        for it in self.sockets:
            it.sendall(self.request)
        for turn in count():
            is_last = time.monotonic() > deadline
            for it in self.sockets:
                self.receive(it, int.from_bytes(self.receive(it, 4)))
                if not is_last:
                    it.sendall(self.request)
                batches += self.check(compare=is_last or turn % COMPARED_EVERY == 0)
            if is_last:
                break
        self.fill = batches / ((turn + 1) * len(self.sockets) * PARTITIONS * self.batches)
        return batches * len(self.batch)

    def receive(self, source: socket.socket, size: int) -> memoryview:
        filled = 0
        while filled < size:
            if not (received := source.recv_into(self.buffer[filled:size])):
                raise ConnectionError("the broker closed the connection; see its log")
            filled += received
        return self.buffer[:size]

    def check(self, *, compare: bool) -> int:
        """Counts the response's whole batches, because Kafka may add a part of the next one."""
        at, batches, length = FIRST_PARTITION, 0, len(self.batch)
        for _ in range(PARTITIONS):
            partition, code, size = PARTITION.unpack_from(self.buffer, at)
            if code:
                raise wire.Refused(f"read {TOPIC}", code)
            at += PARTITION.size
            for index in range(size // length if compare else 0):
                found = bytes(self.buffer[at + index * length :][:length])
                is_same = found[UNCHANGED_FROM:] == self.batch[UNCHANGED_FROM:]
                if not is_same or int.from_bytes(found[:8]) != index * RECORDS:
                    raise SystemExit(f"batch {index} of partition {partition} came back changed")
            at, batches = at + size, batches + size // length
        if not batches:
            raise SystemExit(f"a fetch of {TOPIC} returned no records")
        return batches


def megabytes_per_cpu_second(
    brokers: Brokers, system: System, options: argparse.Namespace, limit: int, seconds: float
) -> float:
    system.ensure_running()
    system.ensure_topic(TOPIC, PARTITIONS)
    batch, idle = wire.batch(RECORDS, RECORD_SIZE), brokers.idle(system)
    with ExitStack() as stack:
        links = [stack.enter_context(system.connect()) for _ in range(options.connections)]
        for _ in range((options.partition_mib << 20) // len(batch)):
            when_ready(lambda: links[0].produce(TOPIC, PARTITIONS, batch))
        system.sync()
        time.sleep(AGE_SECONDS)
        fetchers = Fetchers([it.socket for it in links], batch, limit)
        compiled, start = system.total(compiler_cpu), Reading.take(idle)
        fetched = fetchers.run(seconds) / 1e6
        spent = Reading.take(idle) - start
        cpu = max(spent.cpu - max(0, system.total(compiler_cpu) - compiled), 0.01)
    system.discard_data()
    rates = f"{fetched / spent.clock:.0f} MB/s, {fetched / cpu:.0f} MB per CPU-second"
    fill = f"responses {fetchers.fill:.0%} full"
    say(f"refetch, {limit >> 10} KiB a partition, {system.name}: {rates}, {fill}")
    return fetched / cpu


def measure(brokers: Brokers, options: argparse.Namespace) -> list[Target]:
    brokers.require_space(PARTITIONS * options.partition_mib << 20, "--partition-mib")
    kafka, targets = brokers.warm_kafka(), []
    for name, limit in LIMITS.items():
        say("refetch: warming kafka")
        warm_up = options.jvm_warm_up * WORKLOAD_WARM_UP
        megabytes_per_cpu_second(brokers, kafka, options, limit, warm_up)
        rounds: dict[str, list[float]] = {"corelog": [], "kafka": []}
        for index in range(options.rounds):
            for it in rotated([brokers.corelog, kafka], index):
                figure = megabytes_per_cpu_second(brokers, it, options, limit, options.duration)
                rounds[it.name].append(figure)
        subject = f"bytes per CPU-second at {name} a partition, against Kafka"
        figures = [Figure(ratios(*rounds.values()), at_least=3)]
        targets.append(Target("refetch", subject, figures, medians_of(rounds, "MB")))
    return targets
