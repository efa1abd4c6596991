"""A guest that boots Debian's systemd from an NVMe drive."""

import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

from . import debian
from .file_systems import LEDGER_BYTES
from .guest import SHELL, Drive, Guest, file_node
from .small_system import KERNEL_FLAGS

UNIT = """[Unit]
After=basic.target
[Service]
Environment=PATH=/usr/sbin:/usr/bin:/busybox
ExecStart=/bin/sh /shell
"""
START = f"""mkdir -p /busybox; /bin/busybox --install -s /busybox
for module in /modules/*; do insmod $module; done
{SHELL}
"""


def boot(kernel: debian.Kernel, files: Path, folder: Path) -> closing[Guest]:
    """The guest has `files` as /files."""
    root, image = folder / "root", folder / "root.img"
    shutil.copytree(debian.system(), root, symlinks=True)
    shutil.copytree(files, root / "files", symlinks=True)
    shutil.copytree(kernel.modules, root / "modules")
    (root / "shell").write_text(START)
    (root / "etc/machine-id").write_text("1" * 32 + "\n")
    (wanted := root / "etc/systemd/system/multi-user.target.wants").mkdir(parents=True)
    (wanted.parent / "shell.service").write_text(UNIT)
    (wanted / "shell.service").symlink_to("../shell.service")
    # In the image, this user's files must be root's.
    as_root = ["unshare", "--map-root-user"] if os.geteuid() else []
    image.touch()
    subprocess.run([*as_root, "mkfs.ext4", "-q", "-d", root, image, "6G"], check=True)
    shutil.rmtree(root)
    system = "root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd"
    options = f"{KERNEL_FLAGS} {system} systemd.unit=multi-user.target systemd.mask=getty.target"
    flags = ["-kernel", kernel.image, "-append", options]
    return closing(Guest(flags, [Drive(file_node(image))], folder))


def new_client(guest: Guest, bootstrap: str) -> str:
    """The start of the client's command line, with an empty ledger."""
    guest.run(f"head -c {LEDGER_BYTES} /dev/zero >/ledger")
    return f"/files/client {bootstrap} /ledger"
