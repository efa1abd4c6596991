"""The pages that need only Kafka's own requests. Each check goes on from the one before."""

import json
from collections.abc import Callable

from playwright.sync_api import expect

from compatibility.support.report import eventually

from .browser import Console

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;"
COUNT = 3000


def create_topic(it: Console) -> None:
    it.open("topics")
    it.click("Create a topic")
    it.fill(name="bad name")
    it.click("Create the topic")
    it.shows("That did not work", "letters")
    it.click("Go back")
    it.fill(name="letters", partitions="3", settings="retention.ms=3d\n")
    it.photograph("create")
    it.click("Create the topic")
    it.shows("The topic was created", "Partition 2", "259200000")


def configure_topic(it: Console) -> None:
    it.fill(key="retention.ms", value="1d", partitions="4")
    it.click("Preview the change")
    it.shows("259200000", "86400000", "Records of letters", "removed for good")
    it.photograph("configure")
    it.click("Make the change")
    it.shows("The change was made", "Partition 3")
    settings = json.loads(it.commands.run("topic", "describe", "letters", "--json"))["settings"]
    assert settings["retention.ms"] == "86400000", settings


def produce_and_read(it: Console) -> None:
    it.open("messages", topic="letters")
    it.shows("No messages")
    it.click("Produce…")
    value = '{"z":12345678901234567890,"a":"</pre><script>alert(2)</script>"}'
    it.fill(key=HOSTILE, value=value, headers=f"trace={HOSTILE.replace('=', ':')}", partition="3")
    it.click("Produce")
    it.shows("The message was produced", HOSTILE)
    it.click("0")
    it.shows('"z": 12345678901234567890,', "<script>alert(2)</script>", "trace", "JSON")
    it.photograph("message")
    it.open("messages/produce", topic="letters")
    it.fill(value="00 ff 41", partition="3")
    it.page.get_by_label("Send as").select_option("hex")
    it.click("Produce")
    it.click("1")
    it.shows("binary", "00 ff 41")
    with it.page.expect_download() as download:
        it.click("Download the value")
    assert download.value.path().read_bytes() == b"\x00\xffA"
    expect(it.main.locator("img, script")).to_have_count(0)


def browse(it: Console) -> None:
    start = 1_700_000_000_000
    records = (
        {"partition": n % 3, "timestamp": start + n, "key": f"k{n}", "value": f"<{n}>"}
        | {"headers": {"lot": f"{n // 1000}"}}
        for n in range(COUNT)
    )
    it.commands.run("topic", "alter", "letters", "--set", "retention.ms=-1")
    it.commands.run(
        "produce", "letters", "--format", "jsonl", given="\n".join(map(json.dumps, records))
    )
    values = it.page.locator("#rows td:nth-child(5)")

    def check(numbers: range, **query: object) -> None:
        if query:
            it.open("messages", topic="letters", **query)
        expect(values).to_have_text([f"<{n}>" for n in numbers])

    check(range(50), **{"from": "start"})
    it.click("More")
    check(range(50, 100))
    check(range(1000, 1050), **{"from": "2023-11-14T22:13:21Z"})
    check(range(2971, COUNT, 3), partition=1, **{"from": 990})
    check(range(2997, 2847, -3), partition=0)
    check(range(2990, COUNT), key="k299", header="lot=2")
    check(range(1234, 1235), value="<1234>")
    it.shows("Read 3,002 of 3,002 offsets")


def browse_many_partitions(it: Console) -> None:
    """One partition has a burst, and the last ones have the oldest messages."""
    start, partitions, count = 1_700_000_000_000, 150, 400
    records = (
        {"partition": max(partitions - 1 - n // 2, 0), "timestamp": start + n, "value": f"<{n}>"}
        for n in range(count)
    )
    it.commands.run("topic", "create", "wide", "-p", str(partitions), "--set", "retention.ms=-1")
    it.commands.run(
        "produce", "wide", "--format", "jsonl", given="\n".join(map(json.dumps, records))
    )
    values = it.page.locator("#rows td:nth-child(5)")
    it.open("messages", topic="wide")
    expect(values).to_have_text([f"<{n}>" for n in range(count - 1, count - 51, -1)])
    it.open("messages", topic="wide", **{"from": "start"})
    expect(values).to_have_text([f"<{n}>" for n in range(50)])
    shown = it.page.locator("#rows td.time").last.inner_text()
    it.open("messages", topic="wide", **{"from": shown})
    expect(values).to_have_text([f"<{n}>" for n in range(49, 99)])
    it.commands.run("topic", "delete", "wide")


def follow(it: Console) -> None:
    it.open("messages", topic="letters")
    it.fill(value="live")
    it.click("Follow")
    it.shows("Following")
    it.commands.run("produce", "letters", given="live 1\nother\n")
    it.shows("live 1")
    it.click("Stop")
    it.commands.run("produce", "letters", given="live 2\n")
    expect(it.page.locator("#rows tr")).to_have_count(1)
    it.click("Go on")
    it.shows("live 2")
    expect(it.page.locator("#rows tr")).to_have_count(2)
    it.commands.run("topic", "alter", "letters", "--partitions", "9")
    it.commands.run("produce", "letters", "--partition", "8", given="live 3\n")
    it.shows("live 3")


def list_topics(it: Console) -> None:
    it.open("topics", search="LETT")
    expect(it.rows("#topics")).to_have_count(1)
    expect(it.rows("#topics")).to_contain_text("KiB")
    it.fill(search="nothing like it")
    it.click("Search")
    it.shows("No topic has that in its name")


def reset_group(it: Console) -> None:
    it.commands.run("group", "reset", HOSTILE, "--to", "10", "--topic", "letters:0")
    it.open("groups", search="onerror")
    it.click(HOSTILE)
    it.shows("No members", "Lag over time")
    it.fill(to="25", topic="letters", partition="0")
    it.click("Preview the reset")
    it.shows("skip 15 offsets, and read 0 again")
    it.photograph("reset")

    def committed() -> object:
        group = json.loads(it.commands.run("group", "describe", HOSTILE, "--json"))
        return group["partitions"][0]["committed_offset"]

    assert committed() == 10
    it.click("Reset the offsets")
    it.shows("The offsets were reset")
    eventually("the offset", committed, 25)


def stale_reset(it: Console) -> None:
    group = "two\nlines"
    it.commands.run("produce", "brief", given="a\nb\n")
    it.commands.run("group", "reset", group, "--to", "start", "--topic", "brief")
    it.open("group", id=group)
    it.fill(to="end", partition="all")
    it.click("Preview the reset")
    it.shows("skip 2 offsets")
    it.commands.run("topic", "delete", "brief")
    it.commands.run("topic", "create", "brief")
    it.click("Reset the offsets")
    it.shows("created anew since the preview")
    it.commands.run("topic", "delete", "brief")


def keyboard(it: Console) -> None:
    it.open("topics", search="letters")
    it.page.keyboard.press("Tab")
    it.page.keyboard.press("Enter")
    link = it.page.get_by_role("link", name="letters")
    for _ in range(20):
        if link.evaluate("it => it === document.activeElement"):
            break
        it.page.keyboard.press("Tab")
    # The list changes under the focus.
    it.commands.run("topic", "create", "letters-2")
    it.shows("letters-2")
    it.page.keyboard.press("Enter")
    expect(it.page.locator("h1")).to_have_text("letters")


def delete_topic(it: Console) -> None:
    it.click("Delete…")
    it.shows("deletes the topic letters with its 9 partitions", "3,006")
    it.photograph("delete")
    it.fill(typed="letter")
    it.click("Delete the topic")
    it.shows("Nothing was deleted")
    it.click("Go back")
    it.fill(typed="letters")
    it.click("Delete the topic")
    it.shows("Deleted letters.")
    it.open("topic", name="letters")
    it.shows("Not found")


CHECKS: list[Callable[[Console], None]] = [
    *(create_topic, configure_topic, produce_and_read, browse, browse_many_partitions),
    *(follow, list_topics, reset_group, stale_reset, keyboard, delete_topic),
]
