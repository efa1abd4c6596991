"""Prints the licence texts of the crates that the binary is built from."""

import json
import subprocess
from pathlib import Path

PREFIXES = ("licen", "copying", "copyright", "notice")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def main() -> None:
    tree = cargo("tree", "--edges", "normal", "--prefix", "none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    for crate in json.loads(cargo("metadata", "--format-version", "1"))["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in used:
            print(f"==== {crate['name']} {crate['version']}: {crate['license']}\n")
            # Those further down belong to bundled C libraries.
            for path in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
                if path.name.lower().startswith(PREFIXES) and path.is_file():
                    print(path.read_text(errors="replace"))


if __name__ == "__main__":
    main()
