"""CPU time, memory, reads and writes, from /proc.

A broker's cost is the run time of every task on the machine, less what is known to be someone
else's. That counts kernel workers and write-back, which a process's own figures leave out. It also
counts a process that ends between two readings, because its time passes to its parent.

It leaves out the interrupts that an idle core takes, which belong to no task: about 3%, by perf.
/proc/stat cannot supply them. Its busy columns are only sampled at each tick, and on a virtual
machine the time that a core takes to wake up is in none of its columns.
"""

import os
import resource
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# PF_KTHREAD, among the flags in a stat file.
KERNEL_THREAD = 0x200000


def stat_fields(path: Path, *numbers: int) -> list[int]:
    """These fields of a stat file, numbered as in proc(5)."""
    fields = path.read_bytes().rpartition(b")")[2].split()
    return [int(fields[number - 3]) for number in numbers]


def stat_seconds(path: Path, *numbers: int) -> float:
    return sum(stat_fields(path, *numbers)) / TICKS_PER_SECOND


def process_cpu(pid: int) -> float:
    """The exact run time of all its threads, including those that have ended."""
    # The id that clock_getcpuclockid(3) returns, which Python does not offer.
    return time.clock_gettime(~pid << 3 | 2)


def children_cpu() -> float:
    """The time of this process's children that have ended and been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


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


def peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def io_counter(pid: int, name: str) -> int:
    counters = dict(it.split(": ") for it in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(counters[name])


def device_read_bytes(pid: int) -> int:
    """What the process has read from storage, and not from the page cache."""
    return io_counter(pid, "read_bytes")


def device_written_bytes(pid: int) -> int:
    """What the process has written to storage, or left in the page cache to be written."""
    return io_counter(pid, "write_bytes")


@dataclass(frozen=True)
class Elapsed:
    clock: float
    cpu: float


@dataclass(frozen=True)
class Reading:
    """Only the difference between two readings means anything."""

    clock: float
    # Of all processes, each with the children that it has waited for.
    processes: float
    # By id and start time. They are kept apart because one that ends passes its time to nobody.
    kernel_threads: dict[tuple[int, int], float]

    @staticmethod
    def take(others: Collection[int]) -> "Reading":
        """Leaves out this process, and `others`, which must last until the next reading."""
        while True:
            processes, kernel_threads = children_cpu(), {}
            pids = {int(it) for it in os.listdir("/proc") if it.isdigit()}
            for pid in sorted(pids - {os.getpid(), *others}):
                try:
                    flags, born, *waited = stat_fields(Path(f"/proc/{pid}/stat"), 9, 22, 16, 17)
                    own = process_cpu(pid)
                except OSError:
                    if Path(f"/proc/{pid}").exists():
                        raise
                    # It ended during the scan, and its parent may have been read before that.
                    break
                if flags & KERNEL_THREAD:
                    kernel_threads[pid, born] = own
                else:
                    processes += own + sum(waited) / TICKS_PER_SECOND
            else:
                return Reading(time.monotonic(), processes, kernel_threads)

    def __sub__(self, earlier: "Reading") -> Elapsed:
        before = earlier.kernel_threads
        kernel = sum(it - before.get(key, 0) for key, it in self.kernel_threads.items())
        return Elapsed(self.clock - earlier.clock, self.processes - earlier.processes + kernel)
