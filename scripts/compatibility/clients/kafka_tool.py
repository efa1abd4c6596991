"""Runs one of Kafka's command-line tools, and looks at what it prints."""

import os
import re
import subprocess

from harness.kafka_peer import PEER

from .client import TIMEOUT


def tool(name: str, *arguments: str, stdin: str = "") -> str:
    done = subprocess.run(
        [str(PEER), "tool", name, *arguments],
        env={**os.environ, "KAFKA_OPTS": "-XX:TieredStopAtLevel=1"},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT,
    )
    if done.returncode != 0:
        log_tail = (done.stdout + done.stderr)[-2000:]
        raise RuntimeError(f"kafka-{name} {' '.join(arguments)}: {log_tail}")
    return done.stdout


def shows(output: str, pattern: str) -> None:
    if not re.search(pattern, output):
        raise AssertionError(f"expected {pattern!r} in {output!r:.1000}")
