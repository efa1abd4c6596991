"""How long pages take, and how much memory, on a large broker. Use a release build."""

import re
import statistics
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer
from playwright.sync_api import expect

from compatibility.support.broker import Corelog
from compatibility.support.report import Report
from harness import wire

from .browser import Commands, Console, console

TOPICS, GROUPS, MESSAGE_BYTES, SEARCHED = 20_000, 5_000, 50_000_000, 20_000_000
LOADS = 5
PAGES: list[tuple[str, dict[str, object], str]] = [
    ("", {}, "Healthy"),
    ("cores", {}, "busiest first"),
    ("topics", {"sort": "size"}, "large"),
    ("topics", {"search": "t-1999"}, "t-19999"),
    ("topic", {"name": "t-7"}, "Partition 0"),
    ("groups", {"sort": "lag"}, "of 5,000"),
    ("group", {"id": "g-7"}, "No members"),
    ("messages", {"topic": "large"}, "47.7MiB"),
    ("message", {"topic": "large", "partition": 0, "offset": 0}, "Only the first"),
    ("tables", {}, "No tables yet"),
]


def fill(corelog: Corelog, commands: Commands) -> None:
    host, port = corelog.address.split(":")
    with closing(wire.Connection(int(port), host, 60)) as connection:
        for first in range(0, TOPICS, 1000):
            connection.create_topics([f"t-{it}" for it in range(first, first + 1000)])
        # It has the broker start its coordinator.
        commands.run("group", "reset", "g-0", "--to", "0", "--topic", "t-0")
        for group in range(GROUPS):
            offset = wire.numbers([0]) + bytes(8) + wire.string("")
            topics = wire.array([wire.string(f"t-{group}") + offset])
            outside = (
                (-1).to_bytes(4, signed=True) + wire.string("") + (-1).to_bytes(8, signed=True)
            )
            connection.call(8, 2, wire.string(f"g-{group}") + outside + topics)
        connection.create_topic("long", 1, {})
        batch = wire.batch(20_000, 10)
        for _ in range(SEARCHED // 20_000):
            connection.produce("long", 1, batch)
    commands.run("topic", "create", "large", "--set", "max.message.bytes=64MiB")
    producer = Producer({"bootstrap.servers": corelog.address, "message.max.bytes": 1 << 26})
    producer.produce("large", b"x" * MESSAGE_BYTES)
    producer.flush()


def seconds_for(it: Console, path: str, query: dict[str, object], text: str) -> float:
    began = time.monotonic()
    it.open(path, **query)
    it.shows(text)
    return time.monotonic() - began


def run(corelog: Corelog, report: Report) -> None:
    commands = Commands(corelog.binary, corelog.address)
    fill(corelog, commands)
    with console(commands) as it:
        for path, query, text in PAGES:
            first, *times = (seconds_for(it, path, query, text) for _ in range(1 + LOADS))
            spread = f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
            report.note("timed", f"/{path} {query}: {spread}, and {first:.2f} s at first")
        with report.check("a long search shows its progress, and stops"):
            it.open("messages", topic="long", value="no message has this")
            it.click("Stop")
            expect(it.page.locator("#stop")).to_have_text("Go on")
            stopped = it.page.locator("#progress").inner_text()
            it.page.wait_for_timeout(2000)
            assert it.page.locator("#progress").inner_text() == stopped
            assert "Read 20,000,000" not in stopped
            it.click("Go on")
            it.shows("Read 20,000,000 of 20,000,000", "No messages")
        status = Path(f"/proc/{it.process.pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10
        report.note("memory", f"the console's peak is {peak} MiB")
