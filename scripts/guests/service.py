"""Installs the Debian package under systemd, and starts, restarts, upgrades and removes it."""

import shutil
import subprocess
from pathlib import Path

from harness import variants
from harness.workspace import REPOSITORY

from . import full_system
from .debian import Kernel
from .guest import Failed, Guest

READY = "wget -qO- 127.0.0.1:9644/ready"
PID = "systemctl show --property MainPID --value corelog"


def expect(guest: Guest, script: str, output: str) -> None:
    if (found := guest.attempt(script)[1]) != output:
        raise Failed(f"`{script}` gives {found!r}, and not {output!r}")


def run(kernel: Kernel, old: Path, new: Path, client: Path, folder: Path) -> None:
    """`old` is the binary of release 0.1.0, which that release's own script packs."""
    (release := folder / "release").mkdir()
    variants.unpack_release(release)
    (files := folder / "files").mkdir()
    shutil.copy(client, files / "client")
    for name, source, binary in ("old", release, old), ("new", REPOSITORY, new):
        command: list[str | Path] = [
            source / "scripts/package",
            "--binary",
            binary,
            "--output",
            folder / name,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        next((folder / name).glob("*.deb")).rename(files / f"{name}.deb")
    with full_system.boot(kernel, files, folder) as guest:
        try:
            exercise(guest, full_system.new_client(guest, "127.0.0.1:9092"))
        except Failed as failure:
            raise Failed(f"{failure}\n{guest.attempt('journalctl -n 30')[1]}") from None


def exercise(guest: Guest, client: str) -> None:
    def serves() -> None:
        guest.wait(READY)
        guest.run(f"{client} check && {client} write 3s && {client} check")

    guest.run("dpkg --install /files/old.deb")
    expect(guest, "systemctl is-active corelog", "inactive")
    guest.run("echo 'num.partitions = 7' >>/etc/corelog/corelog.toml")
    guest.run("systemctl enable --now corelog")
    serves()
    expect(guest, f"stat -c %U /proc/$({PID})", "corelog")

    before = guest.run(PID)
    guest.run("dpkg --install --force-confold /files/new.deb")
    expect(guest, PID, before)
    expect(guest, "tail -1 /etc/corelog/corelog.toml", "num.partitions = 7")
    guest.run("systemctl restart corelog")
    serves()
    guest.run("""wget -qO- 127.0.0.1:9644/metrics | grep 'backend="io_uring"'""")

    guest.run(f"kill -KILL $({PID})")
    serves()
    guest.run("echo CORELOG_IO=epoll >/etc/default/corelog && systemctl restart corelog")
    serves()

    guest.run("dpkg --purge corelog")
    expect(guest, "pidof corelog; ls /etc/systemd/system/*.wants", "shell.service")
    guest.run("dpkg --install /files/new.deb && systemctl start corelog")
    serves()
