"""Fails unless every crate in Cargo.lock can be used under a permissive licence."""

import json
import subprocess
import sys

from license_expression import ExpressionError, Licensing

ALLOWED = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-1-Clause",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "CDLA-Permissive-2.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
}


def is_allowed(expression: str | None) -> bool:
    licensing = Licensing()
    try:
        # Older crates write a slash for OR.
        parsed = licensing.parse((expression or "").replace("/", " OR "))
    except ExpressionError:
        return False
    if parsed is None:
        return False
    verdicts = {
        symbol: licensing.TRUE if str(symbol) in ALLOWED else licensing.FALSE
        for symbol in parsed.get_symbols()
    }
    return bool(parsed.subs(verdicts, simplify=True) == licensing.TRUE)


def main() -> None:
    command = ["cargo", "metadata", "--format-version", "1", "--all-features", "--locked"]
    crates = json.loads(subprocess.check_output(command))["packages"]
    refused = [crate for crate in crates if not is_allowed(crate["license"])]
    for crate in refused:
        licence = crate["license"] or "no SPDX licence"
        print(f"{crate['name']} {crate['version']}: {licence}", file=sys.stderr)
    if refused:
        sys.exit(f"licences: replace these crates, or allow their licences in {__file__}")
    print(f"licences: all {len(crates)} crates are permissive")


if __name__ == "__main__":
    main()
