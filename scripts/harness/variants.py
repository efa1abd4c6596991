"""Debug builds of other source: release 0.1.0, or this checkout with edits."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .workspace import CACHE, REPOSITORY, cargo_build, say

RELEASE = "ef53b44"


def unpack_release(source: Path) -> None:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"git cannot give {RELEASE}; fetch the whole history")
    subprocess.run(["tar", "--extract", "--directory", source], input=archive.stdout, check=True)


def released() -> Path:
    """It is built from the repository's history, once."""
    binary = CACHE / f"corelog-{RELEASE}"
    return binary if binary.exists() else build(binary.name, unpack_release)


def edited(name: str, edits: Mapping[str, Sequence[tuple[str, str]]]) -> Path:
    """`edits` has, for each file, pairs of a text that is there once and its replacement."""

    def copy(source: Path) -> None:
        parts = ["Cargo.toml", "Cargo.lock", "README.md", "src", "examples"]
        subprocess.run(["cp", "-r", *parts, source], cwd=REPOSITORY, check=True)
        for folder in "benches", "tests":
            (source / folder).symlink_to(REPOSITORY / folder)
        for file, pairs in edits.items():
            for old, new in pairs:
                if (text := (source / file).read_text()).count(old) != 1:
                    raise SystemExit(f"{file} does not have `{old}` once; update the script")
                (source / file).write_text(text.replace(old, new))

    return build(name, copy)


def build(name: str, fill: Callable[[Path], None]) -> Path:
    """Under another name, the package shares target/, and replaces no file there."""
    say(f"building {name}")
    CACHE.mkdir(exist_ok=True)
    ask = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    target = json.loads(subprocess.check_output(ask, cwd=REPOSITORY))["target_directory"]
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        fill(source := Path(folder))
        for file, addition in ("Cargo.toml", '\n[lib]\nname = "corelog"\n'), ("Cargo.lock", ""):
            text = (source / file).read_text()
            renamed = re.sub('(?m)^name = "corelog"$', f'name = "{name}"', text)
            (source / file).write_text(renamed + addition)
        built = cargo_build("--locked", "--bin", name, "--target-dir", target, source=source)
        return Path(shutil.copy(built, source)).rename(CACHE / name)
