"""CPU time, memory and reads, from /proc.

A broker's cost is all that the machine did, less what is known to be someone else's. That counts
kernel workers, interrupts and write-back, which a process's own figures leave out.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def stat_seconds(path: Path, *numbers: int) -> float:
    """The sum of these fields of a stat file, numbered as in proc(5)."""
    fields = path.read_text().rpartition(")")[2].split()
    return sum(int(fields[number - 3]) for number in numbers) / TICKS_PER_SECOND


def process_cpu(pid: int) -> float:
    return stat_seconds(Path(f"/proc/{pid}/stat"), 14, 15)


def process_age(pid: int) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat_seconds(Path(f"/proc/{pid}/stat"), 22)


def compiler_cpu(pid: int) -> float:
    """The time of a JVM's JIT compilers, and zero for any other process."""
    total = 0.0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if "CompilerThre" in (task / "comm").read_text():
                total += stat_seconds(task / "stat", 14, 15)
    return total


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def device_read_bytes(pid: int) -> int:
    """What the process has read from storage, and not from the page cache."""
    counters = dict(it.split(": ") for it in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counters["read_bytes"])


@dataclass(frozen=True)
class Reading:
    """Only the difference between two readings means anything."""

    clock: float
    cpu: float

    @staticmethod
    def take(others: Iterable[int]) -> "Reading":
        """Leaves out the processes `others`, and this one."""
        foreign = sum(map(process_cpu, others)) + time.process_time()
        lines = Path("/proc/stat").read_text().splitlines()
        clock = time.monotonic()
        cpus = sum(line.startswith("cpu") for line in lines) - 1
        # Most kernels time idleness exactly, but only sample the kinds of work at each tick.
        _, _, _, idle, iowait, _, _, stolen = map(int, lines[0].split()[1:9])
        return Reading(clock, clock * cpus - (idle + iowait + stolen) / TICKS_PER_SECOND - foreign)

    def __sub__(self, earlier: "Reading") -> "Reading":
        return Reading(self.clock - earlier.clock, self.cpu - earlier.cpu)
