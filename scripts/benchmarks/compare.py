"""Runs the same load against corelog, Kafka with its defaults, and Kafka with flush.messages=1.

Each broker gets one core, and the load another. Leave the machine otherwise idle: all of its CPU
time is charged to the broker whose turn it is.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

from harness.command_line import Parser, exit_on_error, some_of
from harness.workspace import CACHE, require, say, scratch

from .kafka_comparison import markdown, plots
from .kafka_comparison.results import Results
from .kafka_comparison.rounds import Comparison
from .load.workloads import WORKLOADS
from .systems.kafka import WARM_UP_SECONDS

SYSTEMS = ["corelog", "kafka", "kafka-flush"]
EXAMPLES = """examples:
  scripts/compare
  scripts/compare --tls --workloads large --systems corelog,kafka
  scripts/compare --workloads many --systems corelog --rounds 1 --duration 2 --skip fio,cross-check
  scripts/compare --redraw .cache/compare/results.json --output plots
"""


def parse_arguments() -> argparse.Namespace:
    parser = Parser("compare", __doc__)
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    for flag, choices in ("--workloads", list(WORKLOADS)), ("--systems", SYSTEMS):
        add(flag, type=some_of(choices), default=choices, help=f"some of {','.join(choices)}")
    add("--skip", type=some_of(["fio", "cross-check"]), default=[], help="some of fio,cross-check")
    parser.add_number("--rounds", int, 3, "runs of each workload on each system")
    parser.add_number("--duration", float, 5, "seconds in each measured window")
    parser.add_number("--warm-up", float, 1.5, "seconds of load before each window")
    parser.add_number(
        "--jvm-warm-up",
        float,
        WARM_UP_SECONDS,
        "seconds of load for a new JVM; a tenth more per workload",
    )
    verified = "partitions to read back after a saturating run (default 2)"
    add("--verify-partitions", type=int, default=2, metavar="N", help=verified)
    add("--nodes", type=int, choices=[1, 3], default=1, help="nodes on that core, and replicas")
    add("--tls", action="store_true", help="encrypt the clients' connections")
    parser.add_binary()
    add("--generator", type=Path, help="the corelog that makes the load (default: the same)")
    parser.add_settings()
    parser.add_cpus()
    parser.add_dir()
    add(
        "--output",
        type=Path,
        default=CACHE / "compare",
        help="the folder for results.md, results.json and the plots (default .cache/compare)",
    )
    add("--redraw", type=Path, metavar="JSON", help="measure nothing, and use these saved results")
    options = parser.parse_args()
    if options.redraw:
        return options
    parser.check_cpus(options)
    if options.tls and options.nodes > 1:
        parser.error("--tls is for one node; leave out --nodes")
    return options


def measure(options: argparse.Namespace) -> Results:
    require("taskset", *([] if "fio" in options.skip else ["fio"]))
    with ExitStack() as stack:
        results = Comparison(options, stack.enter_context(scratch(options.dir)), stack).run()
    results.save(options.output / "results.json")
    return results


def main() -> None:
    options = parse_arguments()
    options.output.mkdir(parents=True, exist_ok=True)
    results = Results.load(options.redraw) if options.redraw else measure(options)
    tables = markdown.render(results)
    (options.output / "results.md").write_text(tables)
    print(tables, end="")
    plots.write(results, options.output)
    say(f"the results are in {options.output}")


if __name__ == "__main__":
    with exit_on_error("compare"):
        main()
