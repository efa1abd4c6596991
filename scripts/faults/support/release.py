"""Builds release 0.1.0 from the repository's history, once."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.workspace import CACHE, REPOSITORY, SCRIPTS, cargo_build, say

COMMIT = "ef53b44"
# Under another name, the package shares target/ and its dependencies, and replaces no file there.
NAME = f"corelog-{COMMIT}"


def old_binary() -> Path:
    binary = CACHE / NAME
    if not binary.exists():
        say(f"building {COMMIT}")
        CACHE.mkdir(exist_ok=True)
        ask = ["cargo", "metadata", "--no-deps", "--format-version=1"]
        target = json.loads(subprocess.check_output(ask, cwd=SCRIPTS))["target_directory"]
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            source = Path(folder)
            unpack(source)
            built = cargo_build("--locked", "--bin", NAME, "--target-dir", target, source=source)
            Path(shutil.copy(built, source)).rename(binary)
    return binary


def unpack(source: Path) -> None:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"git cannot give {COMMIT}; fetch the whole history, or pass --old")
    subprocess.run(["tar", "--extract", "--directory", source], input=archive.stdout, check=True)
    for name, addition in ("Cargo.toml", '\n[lib]\nname = "corelog"\n'), ("Cargo.lock", ""):
        path = source / name
        path.write_text(re.sub('(?m)^name = "corelog"$', f'name = "{NAME}"', path.read_text()))
        path.write_text(path.read_text() + addition)
