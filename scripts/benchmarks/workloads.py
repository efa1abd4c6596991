"""The loads that are compared, as flags of `corelog bench broker`."""

from dataclasses import dataclass

COMMON_FLAGS = "--acks all --in-flight 5"


@dataclass(frozen=True)
class Workload:
    name: str
    partitions: int
    flags: str
    # Kafka takes seconds to create or delete a large topic, so one serves all rounds.
    keeps_topic: bool = False

    @property
    def saturates(self) -> bool:
        return "--rate" not in self.flags.split()

    @property
    def has_backlog(self) -> bool:
        return "--replayers" in self.flags.split()

    def arguments(self) -> list[str]:
        return f"--partitions {self.partitions} {self.flags} {COMMON_FLAGS}".split()


def shape(record: str, batch: str, producers: int, per_request: int) -> str:
    return (
        f"--record-size {record} --batch-size {batch} --producers {producers} "
        f"--partitions-per-request {per_request}"
    )


TAILING = shape("1KiB", "16KiB", 4, 1) + " --rate 20000 --consumers 2"
BACKLOG_BYTES = 512 << 20

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("large", 16, shape("1KiB", "512KiB", 4, 4)),
        Workload("small", 16, shape("100", "16KiB", 4, 16)),
        Workload("many", 1000, shape("100", "1KiB", 100, 10) + " --keyed", keeps_topic=True),
        Workload("tail", 16, TAILING),
        Workload(
            "replay", 16, f"{TAILING} --replayers 5 --replay-rate 64MiB --backlog {BACKLOG_BYTES}"
        ),
    ]
}

# Many small requests of both kinds, which is what makes a JVM compile their paths.
JVM_WARM_UP = Workload("warm-up", 16, shape("100", "1KiB", 8, 4) + " --consumers 1")
