"""Debian's kernels and packages, unpacked into the cache. Nothing is installed on this machine."""

import lzma
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.workspace import CACHE, say

FOLDER = CACHE / "guests"
# The package that depends on the latest kernel of each series, in Debian 12.
KERNELS = {"6.1": "linux-image-cloud-amd64", "6.12": "linux-image-6.12-cloud-amd64"}
# XFS asks for its checksum by name, so it does not list that module.
MODULES = ["crc32c_generic", "xfs", "bridge", "veth"]
SYSTEM = """base-files base-passwd busybox-static coreutils dash diffutils dpkg iproute2 libc-bin
    libgcc-s1 mount runc systemd tar""".split()  # noqa: SIM905


class Kernel(NamedTuple):
    series: str
    image: Path
    # Their names sort in the order in which they must be loaded.
    modules: Path


@contextmanager
def building(target: Path) -> Iterator[Path]:
    """A folder that becomes `target` only once it is complete."""
    say(f"fetching {target.name}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as parent:
        (folder := Path(parent, "new")).mkdir()
        yield folder
        folder.rename(target)


def kernel(series: str) -> Kernel:
    target = FOLDER / f"linux-{series}"
    if not target.exists():
        depends = subprocess.check_output(["apt-cache", "depends", KERNELS[series]], text=True)
        found = re.search(rf"Depends: (linux-image-{re.escape(series)}\.\S+)", depends)
        if not found:
            raise SystemExit(f"apt has no Linux {series}; run this on Debian 12")
        with building(target) as folder:
            unpacked = folder.parent / "package"
            subprocess.run(["apt-get", "download", "-qq", found[1]], cwd=folder.parent, check=True)
            unpack(next(folder.parent.glob("*.deb")), unpacked)
            shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), folder / "vmlinuz")
            copy_modules(unpacked, folder / "modules")
    return Kernel(series, target / "vmlinuz", target / "modules")


def copy_modules(package: Path, folder: Path) -> None:
    files = {it.name.split(".")[0].replace("-", "_"): it for it in package.rglob("*.ko*")}
    copied: list[str] = []
    folder.mkdir()

    def copy(name: str) -> None:
        """A module without a file is built in."""
        if name in files and name not in copied:
            code = files[name].read_bytes()
            code = lzma.decompress(code) if files[name].suffix == ".xz" else code
            for dependency in re.findall(rb"\0depends=([^\0]*)", code)[0].decode().split(","):
                copy(dependency.replace("-", "_"))
            (folder / f"{len(copied):02}-{name}.ko").write_bytes(code)
            copied.append(name)

    for name in MODULES:
        copy(name)


def unpack(package: Path, root: Path) -> None:
    root.mkdir(exist_ok=True)
    archive = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
    subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", root], input=archive, check=True)


def system() -> Path:
    """A root directory with systemd, dpkg and runc, in which dpkg takes them to be installed."""
    target = FOLDER / "system"
    if target.exists():
        return target
    with building(target) as root:
        archives, status = root.parent / "archives", root.parent / "status"
        (archives / "partial").mkdir(parents=True)
        status.touch()
        options = [f"Dir::State::status={status}", f"Dir::Cache::archives={archives}"]
        options += ["Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=", "Debug::NoLocking=1"]
        command = ["apt-get", "install", "-qq", "--download-only", "--no-install-recommends"]
        subprocess.run([*command, *(f"-o{it}" for it in options), *SYSTEM], check=True)
        for name in "bin", "sbin", "lib", "lib64":
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        (lists := root / "var/lib/dpkg/info").mkdir(parents=True)
        (lists.parent / "updates").mkdir()
        with (lists.parent / "status").open("w") as installed:
            for package in sorted(archives.glob("*.deb")):
                unpack(package, root)
                fields = subprocess.check_output(["dpkg-deb", "--field", package], text=True)
                print(f"{fields}Status: install ok installed\n", file=installed)
                (lists / f"{package.name.split('_')[0]}.list").write_text("/.\n")
        for name in "passwd", "group":
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    return target
