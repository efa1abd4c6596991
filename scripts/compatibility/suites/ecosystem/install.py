"""Installs software into .cache, once for each content of the file that lists it."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.kafka_peer import install_java
from harness.workspace import CACHE

HERE = Path(__file__).parent
PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"


def jars(profile: str) -> Path:
    """The folder with the jars of a profile in pom.xml."""
    return from_maven(f"{profile}-jars", profile, "copy-dependencies")


def unpacked(profile: str) -> Path:
    """The folder with the contents of the archives of a profile in pom.xml."""
    return from_maven(f"{profile}-unpacked", profile, "unpack-dependencies")


def from_maven(name: str, profile: str, goal: str) -> Path:
    install_java()
    pom = HERE / "pom.xml"
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(pom), f"-P{profile}"]

    def command(into: Path) -> list[str]:
        # By default, Maven notes beside pom.xml what it has unpacked, and never unpacks it again.
        folders = [f"-DoutputDirectory={into}", f"-DmarkersDirectory={into.parent}"]
        return [*maven, f"{PLUGIN}:{goal}", *folders]

    return installed(name, pom, command)


def python_packages(name: str) -> Path:
    """The folder, for PYTHONPATH, with the packages of NAME-requirements.txt."""
    listing = HERE / f"{name}-requirements.txt"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--requirement", str(listing)]
    return installed(f"{name}-python", listing, lambda into: [*pip, f"--target={into}"])


def installed(name: str, listing: Path, command: Callable[[Path], list[str]]) -> Path:
    folder = CACHE / f"{name}-{hashlib.sha256(listing.read_bytes()).hexdigest()[:8]}"
    if not folder.exists():
        print(f"compat: installing {listing.name} into {folder}", file=sys.stderr)
        CACHE.mkdir(exist_ok=True)
        # An interrupted installation must not pass for a whole one.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch, name)
            subprocess.run(
                command(partial), stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True
            )
            partial.rename(folder)
    return folder
