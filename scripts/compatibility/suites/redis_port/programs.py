"""redis-cli, redis-benchmark, and the programs that check ioredis and go-redis."""

import csv
import subprocess
from itertools import product

from compatibility.clients.client import TIMEOUT
from compatibility.clients.driver import NODE, go_driver, install_node_modules
from compatibility.support.report import Report, expect, unused_name
from harness import resp

from .served import HOST

REQUESTS = 800
TESTS = ["PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "HSET", "MSET (10 keys)"]
WRONG_TYPE = "Operation against a key holding the wrong kind of value"


def call(program: str, port: int, *arguments: str, stdin: bytes = b"") -> str:
    """A warning fails too."""
    command = [program, "-h", HOST, "-p", str(port), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=TIMEOUT)
    expect(f"the status and stderr of {command}", (done.returncode, done.stderr), (0, b""))
    return done.stdout.decode()


def run(port: int, report: Report) -> None:
    for protocol in (2, 3):
        with report.check(f"port {port}: redis-cli -{protocol}"):
            converse(port, f"-{protocol}")
    with report.check(f"port {port}: redis-cli --pipe and --scan"):
        load_and_list(port)
    for depth in (1, 16):
        with report.check(f"port {port}: redis-benchmark -P {depth}"):
            benchmark(port, depth)
    install_node_modules()
    libraries = {"ioredis": ["node", str(NODE / "ioredis.js")], "go-redis": [go_driver("goredis")]}
    for (name, program), protocol in product(libraries.items(), (2, 3)):
        with report.check(f"port {port}: {name}, RESP{protocol}"):
            command = [*program, f"{HOST}:{port}", str(protocol), unused_name()]
            done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
            if done.returncode or done.stderr:
                raise AssertionError(f"it ended with {done.returncode}:\n{done.stderr}")


def converse(port: int, protocol: str) -> None:
    key = unused_name()
    dialogue = {
        f'set {key} "two words"': "OK",
        f"append {key} !": "(integer) 10",
        f"mget {key} {key}-not": '1) "two words!"\n2) (nil)',
        f"incr {key}": "(error) ERR value is not an integer or out of range",
        f"hget {key} field": f"(error) WRONGTYPE {WRONG_TYPE}",
        f"del {key}": "(integer) 1",
    }
    typed = "".join(f"{it}\n" for it in dialogue).encode()
    shown = call("redis-cli", port, protocol, "--no-raw", stdin=typed).splitlines()
    # It adds the time that a slow command took.
    replies = [it for it in shown if not it.endswith("s)")]
    expect("replies", replies, "\n".join(dialogue.values()).splitlines())
    expect(
        "INFO has a version", "redis_version:" in call("redis-cli", port, protocol, "info"), True
    )


def load_and_list(port: int) -> None:
    prefix = unused_name()
    keys = [f"{prefix}:{it:03}" for it in range(300)]
    commands = b"".join(resp.command(b"SET", it.encode(), b"loaded") for it in keys)
    summary = call("redis-cli", port, "--pipe", stdin=commands).splitlines()[-1]
    expect("summary", summary, f"errors: 0, replies: {len(keys)}")
    listed = call("redis-cli", port, "--scan", "--pattern", f"{prefix}:*")
    expect("keys", sorted(listed.split()), keys)


def benchmark(port: int, depth: int) -> None:
    counter = "counter:__rand_int__"
    call("redis-cli", port, "del", counter)
    flags = f"--csv -t set,get,incr,hset,mset,ping -c 10 -n {REQUESTS} -P {depth}"
    rows = csv.DictReader(call("redis-benchmark", port, *flags.split()).splitlines())
    expect("tests", [it["test"] for it in rows], TESTS)
    expect("the count of ten clients", int(call("redis-cli", port, "get", counter)), REQUESTS)
