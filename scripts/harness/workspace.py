"""What a command needs before it starts: programs, ports and a folder that is cleaned up."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

SCRIPTS = Path(__file__).resolve().parent.parent
REPOSITORY = SCRIPTS.parent
# Not under /tmp, which may lack direct I/O.
CACHE = REPOSITORY / ".cache"
MAX_DISK_BYTES = 20 * 10**9
# apt refuses to run twice at once.
INSTALLING = threading.Lock()
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise SystemExit(f"cannot run {program}; install it, or correct its path")


def apt_install(*commands: str) -> None:
    """Installs missing commands, each given as COMMAND or COMMAND=PACKAGE."""
    with INSTALLING:
        subprocess.run([SCRIPTS / "apt-install", *commands], check=True)


def conda_install(package: str, version: str) -> Path:
    """Installs a package of conda-forge into the cache, and returns the folder of its programs."""
    prefix = CACHE / f"{package}-{version}"
    with INSTALLING:
        if not any(prefix.glob(f"conda-meta/{package}-{version}*.json")):
            if not shutil.which("micromamba"):
                raise SystemExit(f"cannot install {package}; install micromamba")
            say(f"installing {package}")
            command = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
            command += ["--override-channels", "--channel", "conda-forge", f"{package}={version}"]
            subprocess.run(command, check=True)
    return prefix / "bin"


def cargo_build(*flags: object, source: Path = REPOSITORY) -> Path:
    """Returns the executable that it built."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *map(str, flags)]
    messages = subprocess.check_output(command, cwd=source).splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


def go_build(module: Path, name: str, package: str = ".") -> Path:
    """Builds a package of a Go module, or one that it requires, into the cache."""
    require("go")
    built = CACHE / "go-bin" / name
    if subprocess.run(
        ["go", "build", "-buildvcs=false", "-o", built, package], cwd=module
    ).returncode:
        raise SystemExit(f"cannot build {name}; see the messages above")
    return built


def disk_allowance(folder: Path) -> int:
    """The bytes that a benchmark may keep in `folder` at one time."""
    return min(MAX_DISK_BYTES, shutil.disk_usage(folder).free // 2)


def release_binary(given: Path | None) -> Path:
    if given:
        require(str(given.resolve()))
        return given.resolve()
    return cargo_build("--release")


def environment_without(prefix: str) -> dict[str, str]:
    """Keeps the user's own settings from reaching a program under test."""
    return {key: it for key, it in os.environ.items() if not key.startswith(prefix)}


def pinned(cpu: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(cpu), *map(str, command)]


def free_port_pair() -> int:
    """A loopback port that is free, as is the next."""
    while True:
        with socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", 0))
            port: int = first.getsockname()[1]
            with suppress(OSError, OverflowError):
                second.bind(("127.0.0.1", port + 1))
                return port


def unwind_on_signals() -> None:
    """The first signal unwinds the stack, and no later one disturbs the clean-up."""

    def unwind(number: int, _: FrameType | None) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        say("interrupted; cleaning up")
        raise SystemExit(128 + number)

    for each in STOP_SIGNALS:
        signal.signal(each, unwind)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A new folder, which is removed even after a signal."""
    unwind_on_signals()
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="corelog-bench-", dir=parent) as folder:
        yield Path(folder).resolve()
