"""The pages, and the parts of pages, that only corelog has. They run on the shop."""

import json
import re
from collections.abc import Callable

from playwright.sync_api import expect

from harness.nodes import Cluster

from .browser import Commands, Console


def second_node(it: Console) -> Commands:
    return Commands(it.commands.binary, it.commands.bootstrap.split(",")[1])


def overview(it: Console) -> None:
    it.open("")
    it.shows("Healthy", "3 live nodes", "controller", "node-3", "file://")
    expect(it.page.locator(".card polyline")).to_have_count(6)
    expect(it.page.locator(".card", has_text="Produce latency")).to_contain_text(
        re.compile("[mµ]s")
    )
    it.photograph("overview")
    it.page.emulate_media(color_scheme="dark")
    it.photograph("overview-dark")
    it.page.emulate_media(color_scheme="light")


def topics(it: Console) -> None:
    for order in ("Size", "Records/s"):
        it.open("topics")
        it.click(order)
        expect(it.rows("#topics").first).to_contain_text("page-views")
    it.photograph("topics")
    it.click("archive")
    expect(it.rows("#partitions").locator("td").nth(5)).to_have_text("700")
    it.open("topic", name="orders")
    it.photograph("topic")
    it.click("Messages")
    expect(it.page.locator("#rows tr")).to_have_count(50)
    it.photograph("messages")


def cores(it: Console) -> None:
    def place() -> tuple[int, bool]:
        shown = second_node(it).run("placement", "--json")
        own = next(p for p in json.loads(shown)["partitions"] if p["topic"] == "stock")
        return own["shard"], own["pinned"]

    it.open("cores")
    it.click("Node 2")
    expect(it.page.locator("#cores .card")).to_have_count(2)
    it.shows("bytes cross")
    it.photograph("cores")
    it.fill(topic="stock")
    it.click("Filter")
    shard, _ = place()
    for verb, to, pinned in (
        ("Move", 1 - shard, False),
        ("Pin", shard, True),
        ("Unpin", shard, False),
    ):
        it.page.get_by_label("Shard").select_option(str(to))
        it.click(verb)
        it.shows(f"(shard {to}), and is {'pinned' if pinned else 'not pinned'}")
        assert place() == (to, pinned)


def rebalance(it: Console) -> None:
    node = second_node(it)
    for topic, partitions in ("page-views", 12), ("orders", 6):
        for partition in range(partitions):
            node.run("placement", "move", topic, str(partition), "--shard", "0")
    it.click("Rebalance…")
    it.shows("The busiest core would go from")
    it.photograph("rebalance")
    it.page.get_by_role("button", name=re.compile(r"Move \d+ partition")).click()
    it.shows("Moved ")
    placed = json.loads(node.run("placement", "--json"))["partitions"]
    assert {p["shard"] for p in placed if p["topic"] in ("page-views", "orders")} == {0, 1}


def groups(it: Console) -> None:
    it.open("groups", sort="lag")
    expect(it.rows("#groups").first).to_contain_text("analytics")
    it.photograph("groups")
    it.click("billing")
    it.shows("Stable", "corelog", "orders")
    expect(it.page.locator("#group polyline")).to_have_count(1)
    it.photograph("group")
    it.fill(to="start")
    it.click("Preview the reset")
    it.shows("is active; stop its members first")
    it.open("group", id="mailers")
    expect(it.page.locator(".total td")).to_have_text(["All", "7", "0", "0", "7", "0", "0"])
    it.photograph("queue")


def tables(it: Console) -> None:
    it.open("tables")
    it.click("stock")
    it.fill(prefix="shelf-")
    it.click("Scan")
    expect(it.rows("main")).to_have_count(50)
    it.click("Next")
    expect(it.rows("main")).to_have_count(20)
    it.photograph("scan")
    it.fill(key="lamp")
    it.click("Look up")
    for step, left in (None, 9), ("Older", 11), ("Older", 12), ("Newer", 11):
        if step:
            it.click(step)
        expect(it.page.locator("pre")).to_contain_text(f'"left": {left}')
    it.photograph("key")
    it.fill(key="sofa")
    it.click("Look up")
    it.shows("The key has no value")


def large_rows(it: Console) -> None:
    it.commands.run("topic", "create", "large", "--set", "corelog.table=true")
    rows = [f"{'k' * 17_000}{n:02}:<{n}>" for n in range(60)] + [f"z:{'v' * 400_000}"] * 50
    it.commands.run("produce", "large", "--key-separator", ":", given="\n".join(rows))
    it.open("tables", topic="large")
    it.click("Next")
    expect(it.rows("main")).to_have_count(11)
    expect(it.rows("main").first).to_contain_text("<50>")
    it.click("z")
    it.shows("Current", "Older versions do not fit")
    it.commands.run("topic", "delete", "large")


CHECKS: list[Callable[[Console], None]] = [
    *(topics, cores, rebalance, groups, tables, overview, large_rows)
]


def outages(it: Console, cluster: Cluster) -> None:
    it.open("")
    cluster.nodes[2].kill()
    it.shows("Needs attention", "Node 3 is down. Start it.", "out of sync")
    it.photograph("node-down")
    cluster.nodes[1].kill()
    it.shows("Outage", "The cluster has no controller", "Node 1 is not ready")
    cluster.nodes[0].kill()
    it.open("topics")
    it.shows("Disconnected", "keeps trying")
    it.photograph("disconnected")
    cluster.launch()
    it.shows("page-views")
    expect(it.page.locator("#connection")).to_be_empty()
    it.process.kill()
    it.shows("The console does not answer")
