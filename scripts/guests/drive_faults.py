"""Fills a real file system, and makes its drive fail reads and writes."""

import errno
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .file_systems import LEDGER_BYTES, FileSystem
from .guest import Drive, Failed, file_node
from .small_system import Broker, boot

# In seconds: how long the client writes at each step.
STEP = 3


def expect(holds: bool, claim: str, broker: Broker) -> None:
    if not holds:
        raise Failed(f"it is not true that {claim}:\n{broker.log()}")


def fill(broker: Broker, backend: str) -> None:
    """Another program takes every free block, again and again, while the broker writes."""
    broker.start(backend)
    before = broker.write(STEP)
    broker.begin_writing(2 * STEP)
    take = "fallocate -l $size /mnt/filler-$((count += 1))"
    for _ in range(10):
        broker.guest.attempt(f"for size in 64M 8M 1M 64K 4K; do while {take}; do :; done; done")
        time.sleep(0.2)
    broker.end_writing()
    _, output = broker.guest.attempt("dd if=/dev/zero of=/mnt/filler-last bs=4K conv=fsync")
    expect("No space left" in output, "the file system is full", broker)
    expect(broker.metric("drive_full") == 1, "the broker reports a full drive", broker)
    broker.guest.run("rm /mnt/filler-*")
    broker.guest.wait("grep -q 'has free space again' /tmp/log")
    # The appends that were waiting for space end first.
    time.sleep(1)
    expect(broker.write(STEP) > before, "writes resume without a restart", broker)
    expect(broker.metric("drive_failed") == 0, "a full drive has not failed", broker)
    broker.check()


@contextmanager
def failing(broker: Broker, node: str) -> Iterator[None]:
    def switch(to: str) -> None:
        options = {"driver": "raw", "node-name": "drive1", "file": to}
        broker.guest.ask_qemu("blockdev-reopen", options=[options])

    switch(node)
    yield
    switch("healthy")


def fail_writes(broker: Broker, backend: str, remount: str) -> None:
    broker.start(backend)
    broker.begin_writing(2 * STEP)
    time.sleep(STEP)
    with failing(broker, "write"):
        broker.end_writing()
        expect(broker.metric("drive_failed") == 1, "the broker reports a failed drive", broker)
        expect(broker.guest.attempt("corelog health")[0] == 1, "it is not ready", broker)
        broker.kill()
        # What the kernel could not write is gone with its cache.
        broker.guest.wait("umount /mnt")
    broker.guest.run(remount)
    broker.start(backend)
    broker.check()


def fail_reads(broker: Broker, backend: str) -> None:
    broker.start(backend)
    with failing(broker, "read"):
        status, output = broker.guest.attempt("timeout 10 corelog consume plain >/tmp/records")
        expect(status != 0, f"a consumer fails on an unreadable drive: {output}", broker)
        expect("cannot read" in broker.log(), "the broker logs the failed read", broker)
    broker.kill()
    broker.start(backend)
    broker.check()


def run(flags: Sequence[object], file_system: FileSystem, backend: str, folder: Path) -> None:
    image, ledger = folder / "drive.img", folder / "ledger.img"
    file_system.make(image)
    ledger.write_bytes(bytes(LEDGER_BYTES))
    nodes = {"healthy": file_node(image)}
    for kind in "read", "write":
        error = {"event": f"{kind}_aio", "iotype": kind, "errno": errno.EIO}
        nodes[kind] = {"driver": "blkdebug", "image": file_node(image), "inject-error": [error]}
    drives = [
        Drive({"driver": "raw", "file": "healthy"}, file_system.sector),
        Drive(file_node(ledger)),
    ]
    with boot([*flags, *block_nodes(nodes)], drives, folder) as guest:
        mount, broker = file_system.mount(guest.device(1)), Broker(guest, guest.device(2))
        guest.run(mount)
        fill(broker, backend)
        fail_writes(broker, backend, mount)
        fail_reads(broker, backend)


def block_nodes(nodes: dict[str, dict[str, object]]) -> Iterator[str]:
    for name, node in nodes.items():
        yield from ("-blockdev", json.dumps({**node, "node-name": name}))
