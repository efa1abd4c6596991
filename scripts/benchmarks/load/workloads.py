"""The loads that are compared, as flags of `corelog bench broker`."""

from dataclasses import dataclass

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@dataclass(frozen=True)
class Workload:
    name: str
    partitions: int
    flags: str
    # Kafka takes seconds to create or delete a large topic, so one serves all rounds.
    keeps_topic: bool = False
    backlog_bytes: int = 0
    # Where reads are the subject, a Kafka that syncs adds nothing to the one that does not.
    is_about_reads: bool = False
    is_idempotent: bool = False
    in_flight: int = 5

    @property
    def is_paced(self) -> bool:
        return self.number("--rate") > 0

    @property
    def drains(self) -> bool:
        """Whether it only reads its backlog, once."""
        return self.number("--drainers") > 0

    @property
    def commits(self) -> bool:
        """Whether it only commits offsets."""
        return self.number("--committers") > 0

    @property
    def saturates(self) -> bool:
        """Whether it writes records as fast as it can."""
        return not (self.is_paced or self.drains or self.commits)

    def number(self, flag: str) -> int:
        """The value of a flag, or 0 without it."""
        words = self.flags.split()
        return int(words[words.index(flag) + 1]) if flag in words else 0

    def arguments(self) -> list[str]:
        backlog = f"--backlog {self.backlog_bytes}" if self.backlog_bytes else ""
        if self.drains:
            return f"{self.flags} {backlog}".split()
        sending = f"--acks all --in-flight {self.in_flight}"
        sending += "" if self.is_idempotent else " --no-idempotence"
        own = f"{self.flags} {backlog} --partitions {self.partitions}"
        return (own if self.commits else f"{own} {sending}").split()


def shape(record: str, batch: str, producers: int, per_request: int) -> str:
    return (
        f"--record-size {record} --batch-size {batch} --producers {producers} "
        f"--partitions-per-request {per_request}"
    )


def events(records: int, producers: int, per_request: int) -> str:
    return (
        f"--payload json --record-size 300 --batch-records {records} --producers {producers} "
        f"--partitions-per-request {per_request}"
    )


PACED = shape("1KiB", "16KiB", 4, 1)
TAILING = f"{PACED} --rate 20000 --consumers 2"
# A round rate would keep step with the kernel's tick, which then always or never finds it at work.
FANOUT = f"{PACED} --rate 20100 --consumers 10"
BACKLOG_BYTES = 512 << 20
BACKLOG_PARTITIONS = 16

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("large", 16, shape("1KiB", "512KiB", 4, 4)),
        Workload("small", 16, shape("100", "16KiB", 4, 16)),
        Workload("many", 1000, shape("100", "1KiB", 100, 10) + " --keyed", keeps_topic=True),
        Workload("tail", 16, TAILING),
        Workload(
            "replay",
            16,
            f"{TAILING} --replayers 5 --replay-rate 64MiB",
            backlog_bytes=BACKLOG_BYTES,
        ),
        Workload("fanout", 16, FANOUT, is_about_reads=True),
        Workload(
            "cold", BACKLOG_PARTITIONS, "--drainers 8", backlog_bytes=2 << 30, is_about_reads=True
        ),
        *(
            Workload(
                f"json-{it}", 16, f"{events(250, 4, 4)} --compression {it}", is_idempotent=True
            )
            for it in CODECS
        ),
        *(
            Workload(f"single-{it}", 16, events(1, it, 1), is_idempotent=True, in_flight=1)
            for it in (8, 200)
        ),
        Workload("commits", 16, "--committers 100"),
    ]
}
# These are compared with each other, so they share their rounds.
PAIRED = ["tail", "replay"]

# Many small requests of both kinds, which is what makes a JVM compile their paths.
JVM_WARM_UP = Workload("warm-up", 16, shape("100", "1KiB", 8, 4) + " --consumers 1")
