"""Records a drive under load, and checks the images that power cuts could have left."""

import operator
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from . import write_log
from .file_systems import SIZE, WITHOUT_DIRECT_IO, FileSystem
from .guest import Drive, Failed, Guest, Hung, file_node
from .small_system import Broker, boot
from .write_log import Entry, Write

# The least seconds between the broker's start, a kill, a clean stop and the end.
PHASE = 4
MOST_PHASES = 10
IMAGES_PER_BOOT = 32
TRACE = "/sys/kernel/tracing"
START_TRACE = f"""mount -t tracefs trace {TRACE} && echo 16384 >{TRACE}/buffer_size_kb &&
    echo global >{TRACE}/trace_clock && echo 1 >{TRACE}/events/block/block_rq_issue/enable &&
    echo 4096 >{TRACE}/saved_cmdlines_size &&
    for call in ftruncate fallocate fdatasync getdents64 statfs unlink rename pwritev2; do
        echo 1 >{TRACE}/events/syscalls/sys_enter_$call/enable
    done"""
# The threads of the broker's shards and workers that have made such a call, which may block.
READ_CALLERS = rf"sed -nE 's/^ *(corelog-[0-9io]+)-[0-9]+ .* sys_.*/\1/p' {TRACE}/trace | sort -u"
# A line has the flags, the bytes and the first 512-byte sector, such as `WFS 4096 () 2048 + 8`.
READ_TRACE = rf"grep -oE ' F?W[A-Z]* [0-9]+ \(\) [0-9]+' {TRACE}/trace"


class Outcome(NamedTuple):
    # Summed over the images.
    records: int
    failures: list[str]


def record(flags: Sequence[object], file_system: FileSystem, folder: Path) -> list[Entry]:
    """Leaves the empty file system in `base.img`."""
    base, live, log = (folder / name for name in ("base.img", "live.img", "writes.log"))
    file_system.make(base)
    copy(base, live)
    log.touch()
    node = {"driver": "blklogwrites", "file": file_node(live), "log": file_node(log)}
    drive = Drive(node | {"log-sector-size": file_system.sector}, file_system.sector)
    with boot(flags, [drive], folder) as guest:
        device = guest.device(1)
        guest.run(START_TRACE)
        guest.run(file_system.mount(device))
        work(Broker(guest, device), has_direct_io=file_system != WITHOUT_DIRECT_IO)
        issued = issued_writes(guest)
        if (callers := guest.run(READ_CALLERS).split()) != ["corelog-io"]:
            raise Failed(f"only workers may make blocking calls, but these did: {callers}")
    entries = write_log.mark_durable(write_log.parse(log.read_bytes()), issued)
    # The ledger stands for the clients, who remember every acknowledgement.
    return [it and it._replace(is_durable=it.is_durable or it.position >= SIZE) for it in entries]


def work(broker: Broker, *, has_direct_io: bool) -> None:
    broker.start("io_uring")
    if ("no direct I/O" in broker.log()) == has_direct_io:
        raise Failed(f"the broker is wrong about direct I/O:\n{broker.log()}")
    broker.begin_writing(3600)
    for end, backend in (broker.kill, "epoll"), (broker.stop, "io_uring"):
        await_progress(broker)
        end()
        broker.start(backend)
    await_progress(broker)
    broker.guest.run("kill $writer || ! cat /tmp/written")
    broker.stop()
    broker.guest.run("umount /mnt")


def await_progress(broker: Broker) -> None:
    """Waits until every kind of request has been acknowledged anew."""
    before = broker.acknowledged()
    for _ in range(MOST_PHASES):
        time.sleep(PHASE)
        if all(map(operator.lt, before, broker.acknowledged())):
            return
    raise Failed(f"some of the load stands still: {before} and then {broker.acknowledged()}")


def issued_writes(guest: Guest) -> list[tuple[int, int, bool]]:
    lines = re.findall(r"W(F?)\w* (\d+) \(\) (\d+)", guest.run(READ_TRACE))
    return [(int(sector) * 512, int(length), bool(fua)) for fua, length, sector in lines]


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--sparse=auto", "--reflink=auto", source, target], check=True)


def apply(writes: Iterable[Entry], image: Path) -> None:
    with image.open("r+b") as file:
        for write in filter(None, writes):
            os.pwrite(file.fileno(), write.data, write.position)


def choose_cuts(entries: Sequence[Entry], count: int, random: Random) -> list[int]:
    """A third come as a flush begins, when most is unflushed, and a third after a promise."""

    def is_promise(entry: Entry) -> bool:
        return isinstance(entry, Write) and entry.position >= SIZE

    anywhere = [index for index, it in enumerate(entries) if not is_promise(it)]
    flushes = [index for index in anywhere if entries[index] is None]
    promises = [index for index in anywhere if is_promise(entries[index - 1])]
    return sorted(random.choice([promises, flushes, anywhere][it % 3]) for it in range(count))


def build_images(
    entries: Sequence[Entry], cuts: Sequence[int], sector: int, folder: Path, random: Random
) -> Iterator[Path]:
    """`base.img` moves forward from flush to flush."""
    base, applied = folder / "base.img", 0
    for number, cut in enumerate(cuts):
        flushed = write_log.last_flush(entries, cut)
        apply(entries[applied:flushed], base)
        image, applied = folder / f"cut-{number}.img", flushed
        copy(base, image)
        apply(write_log.survivors(entries, cut, sector, random), image)
        yield image


def check_image(guest: Guest, number: int, file_system: FileSystem) -> int:
    broker = Broker(guest, device := guest.device(number))
    try:
        guest.run(file_system.mount(device))
        broker.start(["io_uring", "epoll"][number % 2])
        if " ERROR " in (log := broker.log()):
            raise Failed(f"the broker reports an error:\n{log}")
        return broker.check()
    except Failed:
        broker.kill()
        raise
    finally:
        guest.attempt("for _ in 1 2 3 4 5; do umount /mnt && break; sleep 1; done")


def run(
    flags: Sequence[object], file_system: FileSystem, count: int, folder: Path, random: Random
) -> Outcome:
    entries = record(flags, file_system, folder)
    cuts = choose_cuts(entries, count, random)
    images = build_images(entries, cuts, file_system.sector, folder, random)
    records, failures = 0, []
    while batch := [image for _, image in zip(range(IMAGES_PER_BOOT), images, strict=False)]:
        drives = [Drive(file_node(image), file_system.sector) for image in batch]
        with boot(flags, drives, folder, cpus=1) as guest:
            for number, image in enumerate(batch, 1):
                try:
                    records += check_image(guest, number, file_system)
                    image.unlink()
                except Hung:
                    raise
                except Failed as failure:
                    failures.append(f"{image.name}: {failure}")
    return Outcome(records, failures)
