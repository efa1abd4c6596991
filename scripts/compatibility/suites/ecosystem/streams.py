"""Kafka Streams with exactly_once_v2 runs CountAndJoin.java, and loses its state on the way.

Read with read_committed, each window's count must go 1, 2, 3 and so on up to its number of orders,
and each order must meet its payment once.
"""

import shutil
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect
from harness.nodes import Cluster

from .install import HERE, jars
from .jvm import Jvm, compile_java, watch
from .kills import Kills
from .topics import Topics, expect_each_once
from .traffic import Traffic

GROUP = "shop"
# Under the streams protocol, the group's settings take the place of the client's.
GROUP_SETTINGS = {"streams.session.timeout.ms": "6000", "streams.num.standby.replicas": "1"}
PARTITIONS, PRODUCTS = 3, 17
STORES = ["counts", "paid-other-join-store", "paid-this-join-store"]
MINUTE = 60_000
EPOCH = int(time.time() * 1000) - 60 * MINUTE
# A payment comes this many orders after its own, so the join has to remember.
PAYMENT_LAG = 1_000
QUICK_ORDERS = 6_000
PER_SECOND = 500
# Of kills, and the orders between two kills.
ROUNDS, STRIDE = 3, 500


def product(number: int) -> str:
    return f"product-{number % PRODUCTS}"


def timestamp(number: int) -> int:
    """Out of order, and over ten windows, each of which thus goes on across every kill."""
    return EPOCH + number * 7919 % (10 * MINUTE)


def order_and_payment(number: int) -> list[dict[str, Any]]:
    def record(topic: str, of: int, value: str) -> dict[str, Any]:
        return {"topic": topic, "key": str(of), "value": value, "timestamp": timestamp(of)}

    paid = number - PAYMENT_LAG
    payment = [record("payments", paid, f"${paid}")] if paid >= 0 else []
    return [record("orders", number, product(number)), *payment]


class Instance(Jvm):
    def __init__(self, name: str, folder: Path, bootstrap: str, protocol: str) -> None:
        self.state, self.starts = folder / name, 0
        main = ["CountAndJoin", bootstrap, str(self.state), protocol]
        super().__init__(name, folder, f"{jars('streams')}/*:{folder}", main)

    def start(self) -> None:
        """Every other start is as on a new machine, and so has another transactional id."""
        if self.starts % 2:
            shutil.rmtree(self.state, ignore_errors=True)
        self.starts += 1
        super().start()


class Shop:
    def __init__(self, folder: Path, bootstrap: str, protocol: str, instances: int) -> None:
        compile_java(HERE / "CountAndJoin.java", f"{jars('streams')}/*", folder)
        self.topics, self.traffic = Topics(bootstrap), Traffic(order_and_payment)
        for topic in ("orders", "payments", "counts", "paid"):
            self.topics.create(topic, PARTITIONS)
        if protocol == "streams":
            self.topics.configure_group(GROUP, GROUP_SETTINGS)
        self.instances = [
            Instance(f"streams-{it}", folder, bootstrap, protocol) for it in range(instances)
        ]

    def progress(self) -> int:
        return sum(self.topics.committed(GROUP, "orders"))

    def drain(self) -> None:
        """Until all input is committed, that of the count's repartition topic included."""

        def lag(topic: str) -> int:
            return sum(self.topics.ends(topic)) - sum(self.topics.committed(GROUP, topic))

        def counted() -> int:
            return min(self.traffic.sent, sum(1 for _ in self.topics.read("counts")))

        watch(self.instances, "lag", lambda: lag("orders") + lag("payments"), 0)
        watch(self.instances, "counted orders", counted, self.traffic.sent)

    def verify(self, report: Report) -> None:
        orders = range(self.traffic.sent)
        with report.check("the application catches up and stops, and no transaction stays open"):
            self.drain()
            for instance in self.instances:
                instance.stop()
            for topic in self.topics.admin.list_topics().topics:
                watch([], f"{topic} is settled", partial(self.topics.is_settled, topic), True)

        with report.check(f"the windowed counts of {len(orders):,} orders are exact at every step"):
            totals = Counter(f"{product(it)} {timestamp(it) // MINUTE * MINUTE}" for it in orders)
            steps = [(key, it + 1) for key in sorted(totals) for it in range(totals[key])]
            counts = [(it.key().decode(), int(it.value())) for it in self.topics.read("counts")]
            expect_each_once("counts", sorted(counts, key=lambda it: it[0]), steps)

        with report.check(f"each of {len(orders) - PAYMENT_LAG:,} payments joins its order once"):
            joined = sorted((int(it.key()), it.value().decode()) for it in self.topics.read("paid"))
            pairs = [(it, f"{product(it)} ${it}") for it in orders[:-PAYMENT_LAG]]
            expect_each_once("joined", joined, pairs)

        with report.check("every store was restored from its changelog"):
            lines = [
                it.split() for of in self.instances for it in of.output.read_text().splitlines()
            ]
            expect("stores", sorted({store for store, count in lines if int(count)}), STORES)

    def close(self) -> None:
        for instance in self.instances:
            instance.close()


def run(protocol: str, broker: Corelog, report: Report) -> None:
    with closing(Shop(broker.folder, broker.address, protocol, 1)) as shop:
        (instance,) = shop.instances
        instance.start()
        shop.traffic.send(broker.address, QUICK_ORDERS // 2)
        shop.drain()
        with shop.traffic.flowing(broker.address, PER_SECOND):
            watch([instance], "no open transaction", lambda: shop.topics.is_settled("paid"), False)
            instance.kill()
        broker.kill()
        broker.start()
        instance.start()
        shop.traffic.send(broker.address, QUICK_ORDERS // 2)
        shop.verify(report)


def run_killed(protocol: str, cluster: Cluster, report: Report) -> None:
    with ExitStack() as stack:
        shop = stack.enter_context(
            closing(Shop(cluster.nodes[0].data.parent, cluster.bootstrap, protocol, 2))
        )
        for instance in shop.instances:
            instance.start()
        kills = Kills(cluster, shop.instances, shop.progress, STRIDE)
        with shop.traffic.flowing(cluster.bootstrap, PER_SECOND):
            kills.run(ROUNDS)
        report.note("", str(kills))
        shop.verify(report)
