"""Tests the broker on Debian's kernels, in QEMU guests that have emulated NVMe drives.

Everything is mounted inside the guests, which have no network. It needs Go, and Debian 12 on
x86-64. A check that fails keeps its images and the guest's console.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, product
from pathlib import Path
from random import Random

from harness import variants
from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import apt_install, release_binary, say

from . import containers, debian, drive_faults, power_cuts, service, small_system
from .file_systems import FILE_SYSTEMS, FileSystem
from .guest import Failed

CHECKS = ["power-cuts", "no-syncs", "drive-faults", "service", "containers"]
PROGRAMS = """qemu-system-x86_64=qemu-system-x86 mkfs.xfs=xfsprogs mkfs.ext4=e2fsprogs cpio
    busybox=busybox-static dpkg-shlibdeps=dpkg-dev""".split()  # noqa: SIM905
# Names and metadata are still synced, so the loss is of records alone.
WITHOUT_SYNCS = {
    "src/runtime/io/file.rs": [
        ("let slices = rest[", "let durable = durable & false; let slices = rest["),
        ("if needs_sync { self.sync().await }", "if needs_sync { Ok(()) }"),
    ]
}
NO_SYNC_IMAGES = 24

# It gets an empty folder, and returns what it has shown.
Job = Callable[[Path], str | None]


def parse_arguments() -> argparse.Namespace:
    parser = Parser("guest-tests", __doc__, "--checks power-cuts --kernels 6.1 --images 500")
    for flag, choices in ("--checks", CHECKS), ("--kernels", list(debian.KERNELS)):
        help = f"some of {','.join(choices)} (default: all)"
        parser.add_argument(flag, type=some_of(choices), default=choices, help=help)
    parser.add_number("--images", int, 30, "power cuts, over all kernels and file systems")
    parser.add_number("--seed", int, 1, "chooses the cuts, though each recording differs")
    parser.add_number("--jobs", int, max(len(os.sched_getaffinity(0)) // 2, 1), "guests at a time")
    parser.add_binary()
    parser.add_dir()
    return parser.parse_args()


class Plan:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.kernels = options, [debian.kernel(it) for it in options.kernels]
        self.binary, self.client = release_binary(options.binary), small_system.build_client()

    def jobs(self) -> Iterator[tuple[str, Job]]:
        checks, kernels = self.options.checks, self.kernels
        job: Job
        if "power-cuts" in checks:
            cases = list(product(kernels, FILE_SYSTEMS))
            count = -(-self.options.images // len(cases))
            for kernel, file_system in cases:
                job = partial(self.cut_power, kernel, file_system, count)
                yield f"power cuts, Linux {kernel.series}, {file_system}", job
        if "no-syncs" in checks:
            unsafe = variants.edited("corelog-without-syncs", WITHOUT_SYNCS)
            for kernel, file_system in zip(cycle(kernels), FILE_SYSTEMS[1:3], strict=False):
                job = partial(self.catch, unsafe, kernel, file_system)
                yield f"a build without syncs, Linux {kernel.series}, {file_system}", job
        if "drive-faults" in checks:
            for index, kernel in enumerate(kernels):
                for turn, file_system in enumerate(FILE_SYSTEMS, index):
                    backend = ["io_uring", "epoll"][turn % 2]
                    job = partial(self.break_drive, kernel, file_system, backend)
                    yield f"drive faults, Linux {kernel.series}, {file_system}, {backend}", job
        if {"service", "containers"} & set(checks):
            debian.system()
        if "service" in checks:
            job = partial(service.run, kernels[0], variants.released(), self.binary, self.client)
            yield f"the package under systemd, Linux {kernels[0].series}", job
        if "containers" in checks:
            job = partial(containers.run, kernels[-1], self.binary, self.client)
            yield f"the image under runc, Linux {kernels[-1].series}", job

    def cut(
        self, binary: Path, kernel: debian.Kernel, file_system: FileSystem, count: int, folder: Path
    ) -> power_cuts.Outcome:
        flags = small_system.boot_flags(kernel, binary, self.client, folder)
        random = Random(f"{self.options.seed} {kernel.series} {file_system}")
        return power_cuts.run(flags, file_system, count, folder, random)

    def cut_power(
        self, kernel: debian.Kernel, file_system: FileSystem, count: int, folder: Path
    ) -> str:
        records, failures = self.cut(self.binary, kernel, file_system, count, folder)
        if failures:
            raise Failed(f"{len(failures)} of {count} images\n" + "\n".join(failures[:5]))
        return f"{count} images, which hold all of their {records} acknowledged records"

    def catch(
        self, unsafe: Path, kernel: debian.Kernel, file_system: FileSystem, folder: Path
    ) -> str:
        failures = self.cut(unsafe, kernel, file_system, NO_SYNC_IMAGES, folder).failures
        if not (caught := [it for it in failures if "lost: " in it]):
            raise Failed("no image shows a loss\n" + "\n".join(failures))
        return f"caught in {len(caught)} of {NO_SYNC_IMAGES} images"

    def break_drive(
        self, kernel: debian.Kernel, file_system: FileSystem, backend: str, folder: Path
    ) -> None:
        flags = small_system.boot_flags(kernel, self.binary, self.client, folder)
        drive_faults.run(flags, file_system, backend, folder)


def perform(parent: Path, titled: tuple[str, Job]) -> bool:
    title, job = titled
    folder = Path(tempfile.mkdtemp(prefix="guest-", dir=parent)).resolve()
    is_kept = False
    try:
        shown = job(folder)
        print(f"ok: {title}{f': {shown}' if shown else ''}", flush=True)
    except Failed as failure:
        is_kept = True
        print(f"FAILED: {title}: {failure}", flush=True)
        say(f"its files are in {folder}")
    finally:
        if not is_kept:
            shutil.rmtree(folder)
    return not is_kept


def main() -> int:
    options = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    apt_install(*PROGRAMS)
    options.dir.mkdir(parents=True, exist_ok=True)
    jobs = list(Plan(options).jobs())
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(partial(perform, options.dir), jobs))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    with exit_on_error("guest-tests"):
        sys.exit(main())
