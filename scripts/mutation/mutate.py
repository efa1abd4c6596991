"""Removes each safety step in turn, and checks that the simulation or a unit test then fails.

A copy of the source is built once, with every step behind a switch. The product has none of them.
"""

import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

from harness.command_line import Parser
from harness.workspace import REPOSITORY

from .cluster_steps import CLUSTER_STEPS
from .steps import STEPS, Step

COPY = REPOSITORY / "target" / "mutation"
SWITCH = """
fn removed(step: &str) -> bool {
    static REMOVED: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    REMOVED.get_or_init(|| std::env::var("REMOVED").unwrap_or_default()) == step
}
"""


def switch(step: Step, source: str) -> str:
    """The source with `step` behind a switch. Spacing does not count when it is looked for."""
    after, code = (r"\s*".join(map(re.escape, text.split())) for text in (step.after, step.code))
    found = list(re.finditer(rf"{after}\s*({code})", source))
    if len(found) != 1:
        sys.exit(f"{step.name}: src/{step.file} has it {len(found)} times; update the step")
    either = f'(if crate::removed("{step.name}") {{ {step.instead} }} else {{ {found[0][1]} }})'
    return source[: found[0].start(1)] + either + source[found[0].end(1) :]


def switched_sources() -> dict[str, str]:
    sources = {"lib.rs": (REPOSITORY / "src/lib.rs").read_text() + SWITCH}
    for step in STEPS + CLUSTER_STEPS:
        if not (REPOSITORY / "src" / step.file).exists():
            sys.exit(f"{step.name}: there is no src/{step.file}; update the step")
        source = sources.get(step.file) or (REPOSITORY / "src" / step.file).read_text()
        sources[step.file] = switch(step, source)
    return sources


def build() -> str:
    listed = subprocess.check_output(["git", "ls-files"], cwd=REPOSITORY, text=True).splitlines()
    shutil.rmtree(COPY, ignore_errors=True)
    for name in listed:
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(REPOSITORY / name, COPY / name)
    for name, source in switched_sources().items():
        (COPY / "src" / name).write_text(source)
    with (COPY / "Cargo.toml").open("a") as manifest:
        manifest.write("\n[workspace]\n")
    (COPY / "src/lib.rs").write_text("#![allow(warnings)]\n" + (COPY / "src/lib.rs").read_text())
    environment = os.environ | {"CARGO_TARGET_DIR": str(REPOSITORY / "target")}
    built = subprocess.check_output(
        [COPY / "scripts/simulate", "--cluster", "--build"], env=environment
    )
    # The next build of the real source takes its place in the target directory.
    return str(shutil.move(built.decode().strip(), COPY / "simulation"))


class Suite(NamedTuple):
    quick: list[str]
    """The tests that run first, each on its usual seeds."""
    seeded: str
    seeds: int
    """The most that are tried, unless --seeds says otherwise."""


ENGINE = Suite(
    ["simulation::scenarios", "simulation::sweeps", "engine::metadata_file"],
    "nothing_acknowledged_is_lost",
    seeds=3000,
)
CLUSTER = Suite(
    [
        *(f"simulation::cluster::{it}" for it in ("markers", "only_voter", "stale", "scenarios")),
        *("controller::", "node::membership", "transaction::", "log::state::transactions"),
    ],
    "a_cluster_loses_nothing",
    seeds=1000,
)


def check_filters(program: str, suite: Suite) -> None:
    """A filter that matches no test would pass without running anything."""
    for test in [*suite.quick, suite.seeded]:
        if ": test" not in subprocess.check_output([program, "--list", test], text=True):
            sys.exit(f"no test matches {test}; update {__file__}")


def failure(program: str, suite: Suite, removed: str, seeds: range) -> str | None:
    """The first test or seed that fails, and how."""
    settings = {"REMOVED": removed, "RUST_BACKTRACE": "0"}
    settings |= {"MALLOC_TRIM_THRESHOLD_": "1000000000", "MALLOC_MMAP_THRESHOLD_": "33554432"}
    for test in [*(suite.quick if seeds.start == 0 else []), suite.seeded]:
        if test == suite.seeded:
            settings |= {"FIRST_SEED": str(seeds.start), "SEEDS": str(len(seeds))}
        command = [program, "--nocapture", test]
        run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        if run.returncode == 0:
            continue
        seed = re.search(r"SEED=(\d+)", run.stderr) if test == suite.seeded else None
        cause = re.search(r"panicked.*\n(.*)", run.stderr)
        if not cause:
            sys.exit(f"the simulation ended with status {run.returncode}:\n{run.stderr}")
        return f"{f'seed {seed[1]}' if seed else test}: {cause[1][:100]}"
    return None


def main() -> None:
    parser = Parser("mutate", __doc__, "--check")
    parser.add_argument("names", nargs="*", metavar="STEP", help="all of them by default")
    parser.add_argument("--seeds", type=int, help="the most to try for a step")
    parser.add_argument("--check", action="store_true", help="only find each step in the source")
    arguments = parser.parse_args()
    known = {step.name: ENGINE for step in STEPS} | {step.name: CLUSTER for step in CLUSTER_STEPS}
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no step is named {min(unknown)}; choose from {', '.join(known)}")
    if arguments.check:
        switched_sources()
        return
    program, names, missed = build(), arguments.names or list(known), 0
    for suite in (it for it in (ENGINE, CLUSTER) if it in map(known.get, names)):
        check_filters(program, suite)
        if cause := failure(program, suite, "", range(20)):
            sys.exit(f"a test fails with every step in place, at {cause}")
    for name in names:
        suite = known[name]
        cause = failure(program, suite, name, range(arguments.seeds or suite.seeds))
        seed = re.match(r"seed (\d+)", cause or "")
        if seed and failure(program, suite, "", range(int(seed[1]), int(seed[1]) + 1)):
            sys.exit(f"seed {seed[1]} fails with every step in place")
        missed += cause is None
        print(f"{name:28} {cause or 'NOT CAUGHT'}", flush=True)
    print(f"{len(names) - missed} of {len(names)} removed steps were caught")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
