"""Keeps the page cache as cheap in a virtual machine as it is on real hardware.

A guest may hand each free 2 MiB of its memory back to its host, and then pays for a fault there
when it uses them again. That can take three quarters of the core of a broker that writes through
the page cache, and nothing from one that uses direct I/O.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BALLOON_DRIVER = Path("/sys/bus/virtio/drivers/virtio_balloon")
HUGE_PAGE = 2 << 20
# More than Kafka writes in one run.
MOST_BYTES = 12 << 30
# Python has no name for it.
MADV_POPULATE_WRITE = 23


@contextmanager
def kept_resident() -> Iterator[None]:
    """Touches up to half of a guest's memory, and frees all of that but one page in every 2 MiB.

    The kernel uses what lies between those pages first, and cannot hand it back meanwhile.
    """
    if not any(BALLOON_DRIVER.glob("virtio*")):
        yield
        return
    half = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2
    size = min(half - half % HUGE_PAGE, MOST_BYTES)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory.madvise(MADV_POPULATE_WRITE)
        for start in range(0, size, HUGE_PAGE):
            memory.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, HUGE_PAGE - mmap.PAGESIZE)
        yield
