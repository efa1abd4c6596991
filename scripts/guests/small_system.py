"""A guest that runs from memory, with BusyBox, the broker and the client."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from harness.workspace import go_build

from .debian import Kernel
from .guest import SHELL, Drive, Failed, Guest

KERNEL_FLAGS = "console=ttyS0 loglevel=5 panic=-1 mitigations=off"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /mnt /proc /sys /tmp
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
for module in /modules/*; do insmod $module; done
ip link set lo up
{SHELL}
"""
DATA = "/mnt/data"
# Small and quick enough that journal files are reused, and segments removed, within seconds.
SETTINGS = """corelog.memory=64MiB corelog.shards=2 corelog.journal.max.bytes=16MiB
    corelog.journal.bypass.bytes=128KiB log.retention.check.interval.ms=500
    log.cleaner.backoff.ms=500 offsets.topic.num.partitions=2 transaction.state.log.num.partitions=2
    corelog.metrics.listen=127.0.0.1:9644""".split()  # noqa: SIM905


def build_client() -> Path:
    return go_build(Path(__file__).parent / "client", "guest-client")


def boot_flags(kernel: Kernel, binary: Path, client: Path, folder: Path) -> list[object]:
    """Makes an initramfs in `folder`, and returns QEMU's flags to boot it."""
    (root := folder / "initramfs").mkdir(parents=True)
    shutil.copytree(kernel.modules, root / "modules")
    programs = {"busybox": Path("/bin/busybox"), "corelog": binary, "client": client}
    for name, program in programs.items():
        subprocess.run(["install", "-D", program, root / "bin" / name], check=True)
        needed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"/\S+", needed):
            subprocess.run(["install", "-D", library, f"{root}{library}"], check=True)
    subprocess.run(["strip", root / "bin/corelog"], check=True)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    archive = folder / "initramfs.cpio"
    pack = "find . | cpio --quiet --create --format newc --owner 0:0"
    archive.write_bytes(subprocess.check_output(pack, shell=True, cwd=root))
    shutil.rmtree(root)
    return ["-kernel", kernel.image, "-initrd", archive, "-append", KERNEL_FLAGS]


class Broker:
    """The broker in a small guest, with its data on the file system at /mnt."""

    def __init__(self, guest: Guest, ledger: str) -> None:
        """The client notes acknowledgements at the end of the drive `ledger`."""
        self.guest, self.client = guest, f"client 127.0.0.1:9092 {ledger}"

    def start(self, backend: str) -> None:
        flags = " ".join(f"--set {it}" for it in [*SETTINGS, f"corelog.io={backend}"])
        self.guest.run(f": >/tmp/log; corelog serve --data-dir {DATA} {flags} 2>>/tmp/log & pid=$!")
        self.guest.run("until grep -qE 'ready:|^error' /tmp/log; do sleep 0.1; done")
        if "ready:" not in (log := self.log()):
            raise Failed(f"the broker does not start:\n{log}")

    def log(self) -> str:
        return self.guest.run("cat /tmp/log")

    def kill(self) -> None:
        self.guest.attempt("kill -KILL $pid; wait $pid")

    def stop(self) -> None:
        self.guest.run("kill $pid; wait $pid || ! cat /tmp/log")

    def metric(self, name: str) -> float:
        """The sum of its samples."""
        page = self.guest.run(f"wget -qO- 127.0.0.1:9644/metrics | grep '^corelog_{name}[{{ ]'")
        return sum(float(line.split()[-1]) for line in page.splitlines())

    def acknowledged(self) -> list[int]:
        """The ledger's counters."""
        return [int(it) for it in re.findall(r"\d+", self.guest.run(f"{self.client} show"))]

    def begin_writing(self, seconds: float) -> None:
        self.guest.run(f"{self.client} write {seconds}s >/tmp/written 2>&1 & writer=$!")

    def end_writing(self) -> int:
        """Returns the number of records that have been acknowledged so far."""
        return int(self.guest.run("wait $writer; status=$?; cat /tmp/written; [ $status = 0 ]"))

    def write(self, seconds: float) -> int:
        self.begin_writing(seconds)
        return self.end_writing()

    def check(self) -> int:
        """Finds all that was acknowledged, stops the broker, and verifies its files."""
        records = int(self.guest.run(f"{self.client} check || ! cat /tmp/log"))
        self.stop()
        self.guest.run(f"corelog verify {DATA}")
        return records


def boot(
    flags: Sequence[object], drives: Sequence[Drive], folder: Path, cpus: int = 2
) -> closing[Guest]:
    return closing(Guest(flags, drives, folder, cpus))
