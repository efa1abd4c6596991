"""One QEMU guest, under software emulation and without a network, and a shell inside it."""

import json
import os
import re
import select
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

TIMEOUT = 180
END = re.compile(rb"\n@@ (\d+)\n")
# What a guest runs to take commands. Through a pipe, the shell shows no prompt. BusyBox's cat would
# hold the pipe's lock while it waits.
SHELL = """stty -F /dev/ttyS1 raw -echo
(echo 'echo; echo @@ 0'; dd bs=4k) </dev/ttyS1 | sh 2>&1 | dd bs=4k >/dev/ttyS1"""


class Failed(Exception):
    """A check inside a guest has failed."""


class Hung(Failed):
    """The guest no longer takes commands."""


class Drive(NamedTuple):
    """An NVMe namespace. `node` is its QEMU block node, which the guest's flushes reach."""

    node: dict[str, Any]
    sector: int = 512


def file_node(path: Path) -> dict[str, Any]:
    """The host need not sync a guest's drive."""
    cache = {"no-flush": True}
    return {"driver": "file", "filename": str(path), "cache": cache, "locking": "off"}


class Guest:
    def __init__(
        self, boot: Sequence[object], drives: Sequence[Drive], folder: Path, cpus: int = 2
    ) -> None:
        """`boot` names the kernel. The console's and QEMU's output go to files in `folder`."""
        self.console, self.messages = folder / "console.log", folder / "qemu.log"
        self.monitor, theirs = socket.socketpair()
        command = ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", *map(str, boot)]
        # QEMU's carry-less multiplication is slower than the checksum's tables.
        command += ["-accel", "tcg", "-cpu", "max,-pclmulqdq", "-m", "1500"]
        # If there can be only one CPU, QEMU omits memory barriers, and its drive misses requests.
        command += ["-smp", f"{cpus},maxcpus=2"]
        command += ["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]
        command += ["-serial", f"file:{self.console}", "-serial", "chardev:shell"]
        command += ["-chardev", "stdio,id=shell,signal=off", "-mon", "qmp,mode=control"]
        command += ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}"]
        command += ["-device", "nvme,serial=corelog"]
        for number, drive in enumerate(drives, 1):
            command += ["-blockdev", json.dumps({**drive.node, "node-name": f"drive{number}"})]
            sizes = f"logical_block_size={drive.sector},physical_block_size={drive.sector}"
            command += ["-device", f"nvme-ns,drive=drive{number},nsid={number},{sizes}"]
        pipe = subprocess.PIPE
        with theirs, self.messages.open("w") as log:
            self.qemu = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0, pass_fds=[theirs.fileno()]
            )
        self.is_hung = False
        self.replies = self.monitor.makefile()
        try:
            self.read_reply("the boot")
            self.ask_qemu("qmp_capabilities")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(OSError):
            self.ask_qemu("quit")
        self.qemu.communicate()
        self.replies.close()
        self.monitor.close()

    def attempt(self, script: str) -> tuple[int, str]:
        """Runs shell commands, and returns the last one's status and all output."""
        assert self.qemu.stdin
        if self.is_hung:
            return 1, "the guest hangs"
        self.qemu.stdin.write(f'{{ {script}\n}} </dev/null; printf "\\n@@ $?\\n"\n'.encode())
        return self.read_reply(script)

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        if status:
            raise Failed(f"`{script}` ended with status {status}:\n{output}")
        return output

    def wait(self, condition: str, seconds: float = 120) -> str:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            status, output = self.attempt(condition)
            if status == 0:
                return output
            time.sleep(0.3)
        return self.run(condition)

    def device(self, number: int) -> str:
        """The path of a drive. They are numbered from 1, and the kernel names them in any order."""
        name = self.wait(f"grep -lx {number} /sys/block/nvme*/nsid").split("/")[3]
        return f"/dev/{name}"

    def ask_qemu(self, command: str, **arguments: object) -> None:
        self.monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        for reply in map(json.loads, self.replies):
            if "error" in reply:
                raise Failed(f"QEMU refuses {command}: {reply['error']['desc']}")
            if "return" in reply:
                return

    def read_reply(self, to: str) -> tuple[int, str]:
        assert self.qemu.stdout
        output, deadline = b"", time.monotonic() + TIMEOUT
        while not (end := END.search(output)):
            left = max(deadline - time.monotonic(), 0)
            is_readable = select.select([self.qemu.stdout], [], [], left)[0]
            if not (is_readable and (more := os.read(self.qemu.stdout.fileno(), 1 << 16))):
                logs = [it for it in (self.console, self.messages) if it.exists()]
                console = "".join(it.read_text(errors="replace")[-2000:] for it in logs)
                self.is_hung = True
                raise Hung(f"the guest has not finished {to}:\n{output.decode()}\n{console}")
            output += more
        return int(end[1]), output[: end.start()].decode(errors="replace").strip()
