"""Three nodes with the topics, groups and traffic of a small shop."""

import json
import random
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

from confluent_kafka import Producer

from compatibility.support.broker import SETTINGS
from harness.nodes import Cluster, on_loopback, share_cpus
from harness.workspace import CACHE

from .browser import Commands

TOPICS = {"orders": 6, "payments": 3, "page-views": 12, "emails": 2}
RATES = {"orders": 4, "payments": 3, "page-views": 20}


def order(number: int) -> str:
    items = random.sample(["lamp", "desk", "chair", "rug", "shelf"], 2)
    return json.dumps({"order": number, "items": items, "cents": random.randrange(500, 90_000)})


@contextmanager
def traffic(bootstrap: str) -> Iterator[None]:
    producer, stop = Producer({"bootstrap.servers": bootstrap, "log_level": 0}), threading.Event()

    def send() -> None:
        numbers = count(1)
        while not stop.wait(0.05):
            for topic, rate in RATES.items():
                for _ in range(random.randrange(2 * rate)):
                    producer.produce(topic, order(next(numbers)), f"user-{random.randrange(900)}")
            producer.poll(0)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        producer.purge()


def fill(commands: Commands) -> None:
    for topic, partitions in TOPICS.items():
        commands.run("topic", "create", topic, "--partitions", str(partitions))
    commands.run("topic", "create", "archive", "--set", "local.retention.ms=0")
    commands.run("produce", "archive", given="old\n" * 700)
    commands.run("topic", "create", "stock", "--set", "corelog.table=true")
    shelves = "".join(f'shelf-{n:03}={{"left":{n}}}\n' for n in range(70))
    commands.run("produce", "stock", "--key-separator", "=", given=shelves)
    for left in (12, 11, 9):
        commands.run("put", "stock", "lamp", json.dumps({"left": left}))
    commands.run("group", "reset", "analytics", "--to", "start", "--topic", "page-views")
    commands.run("group", "alter", "mailers", "--set", "share.auto.offset.reset=earliest")
    commands.run("produce", "emails", given="welcome\n" * 5)
    commands.run("produce", "emails", "--delay", "1h", given="reminder\n" * 7)


@contextmanager
def shop(binary: Path) -> Iterator[tuple[Cluster, Commands]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shop-", dir=CACHE)))
        nodes = on_loopback(3, folder)
        share_cpus(nodes, 1)
        settings = [*SETTINGS, "corelog.shards=2", "corelog.tier.upload.interval.ms=2000"]
        settings += ["log.retention.check.interval.ms=500", "corelog.journal.max.bytes=32MiB"]
        flags = ["--memory", "512MiB", "--tier", f"file://{folder}/tier"]
        cluster = Cluster(binary, nodes, [*flags, *(f"--set={it}" for it in settings)])
        stack.enter_context(closing(cluster)).start()
        commands = Commands(binary, cluster.bootstrap)
        fill(commands)
        stack.enter_context(traffic(cluster.bootstrap))
        stack.enter_context(commands.running("consume", "orders", "--group", "billing", "--follow"))
        stack.enter_context(commands.running("consume", "emails", "--share", "mailers", "--follow"))
        yield cluster, commands
