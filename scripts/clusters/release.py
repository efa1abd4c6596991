"""Builds release 0.1.0 from the repository's history, once."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.workspace import CACHE, SCRIPTS, say

COMMIT = "ef53b44"
# Under another name, the package shares target/ and its dependencies, and replaces no file there.
NAME = f"corelog-{COMMIT}"


def build(*flags: object, source: Path = SCRIPTS.parent) -> Path:
    """A debug build."""
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output([*command, *map(str, flags)], cwd=source).splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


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
            built = build("--bin", NAME, "--target-dir", target, source=source)
            Path(shutil.copy(built, source)).rename(binary)
    return binary


def unpack(source: Path) -> None:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=SCRIPTS.parent, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"git cannot give {COMMIT}; fetch the whole history, or pass --old")
    subprocess.run(["tar", "--extract", "--directory", source], input=archive.stdout, check=True)
    for name, addition in ("Cargo.toml", '\n[lib]\nname = "corelog"\n'), ("Cargo.lock", ""):
        path = source / name
        path.write_text(re.sub('(?m)^name = "corelog"$', f'name = "{NAME}"', path.read_text()))
        path.write_text(path.read_text() + addition)
