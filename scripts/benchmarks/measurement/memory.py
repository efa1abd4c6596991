"""Keeps the page cache as cheap in a virtual machine as it is on real hardware.

A guest may hand each free 2 MiB of its memory back to its host, and then pays for a fault there
when it uses them again. That can take three quarters of the core of a broker that writes through
the page cache, and nothing from one that uses direct I/O.
"""

import ctypes
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

BALLOON_DRIVER = Path("/sys/bus/virtio/drivers/virtio_balloon")
HUGE_PAGE = 2 << 20
# More than Kafka writes in one run.
MOST_BYTES = 12 << 30
PAGES_IN_PIPE = 256
# Python has no name for it.
MADV_POPULATE_WRITE = 23


@contextmanager
def kept_resident() -> Iterator[None]:
    """Touches up to half of a guest's memory, and frees all of that but one page in every 2 MiB.

    The kernel uses what lies between those pages first, and cannot hand it back meanwhile.
    """
    with ExitStack() as stack:
        if any(BALLOON_DRIVER.glob("virtio*")):
            size = min(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2, MOST_BYTES)
            with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
                memory.madvise(mmap.MADV_NOHUGEPAGE)
                memory.madvise(MADV_POPULATE_WRITE)
                start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
                pages = range(start, start + size, HUGE_PAGE)
                for first in range(0, len(pages), PAGES_IN_PIPE):
                    pin(pages[first : first + PAGES_IN_PIPE], stack)
        yield


def pin(pages: range, stack: ExitStack) -> None:
    """Puts the pages at these addresses in a pipe. The kernel would move mapped ones together."""
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PAGES_IN_PIPE * mmap.PAGESIZE)
    vectors = (ctypes.c_size_t * (2 * len(pages)))(*(it for page in pages for it in (page, 1)))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.vmsplice(writer, vectors, ctypes.c_size_t(len(pages)), 0) != len(pages):
        raise OSError(ctypes.get_errno(), "vmsplice could not pin memory")
