"""Clients in other languages, each run by a driver program.

A driver reads one JSON object per line: `operation`, which is a method of `Administrator`, and
that method's arguments. It answers with one line, `{"result": ...}` or `{"error": "..."}`.
The Java driver also has the operations of `share_consumers.py`, and `tier_offsets`.
"""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from harness.kafka_peer import LOGGING, class_path, install_java
from harness.workspace import CACHE, SCRIPTS, apt_install

from .client import Administrator, Client, Consumed, Headers, Record

NODE = SCRIPTS / "compatibility/clients/node"


class Driven(Administrator):
    def __init__(self, bootstrap: str, command: Sequence[str]) -> None:
        super().__init__(bootstrap)
        self.process = subprocess.Popen(
            [*command, bootstrap], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def call(self, operation: str, **arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps({"operation": operation, **arguments}), file=self.process.stdin)
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline() or '{"error": "the driver ended"}')
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply.get("result")

    def connect_with(self, settings: dict[str, str]) -> None:
        """For all later operations. Java takes its own keys, and franz-go librdkafka's."""
        self.call("connect_with", settings=settings)

    def version(self) -> str:
        return str(self.call("version"))

    def create_topic(self, topic: str, partitions: int) -> None:
        self.call("create_topic", topic=topic, partitions=partitions)

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        plain = [asdict(record) for record in records]
        self.call("produce", topic=topic, records=plain, headers=headers, codec=codec)

    def consume(
        self, topic: str, partition: int, offset: int, count: int, committed: bool = False
    ) -> list[Consumed]:
        """`committed` asks Java and franz-go for `read_committed`."""
        place = {"topic": topic, "partition": partition, "offset": offset}
        found = self.call("consume", **place, count=count, committed=committed)
        return [
            Consumed(at, timestamp, Record(key, value), [(name, it) for name, it in headers])
            for at, timestamp, key, value, headers in found
        ]

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        start, end = self.call("offset_range", topic=topic, partition=partition)
        return start, end

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        found = self.call("offset_for_time", topic=topic, partition=partition, timestamp=timestamp)
        return None if found is None else int(found)

    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        return list(
            self.call("consume_in_group", topic=topic, group=group, protocol=protocol, count=count)
        )

    def partition_counts(self) -> dict[str, int]:
        return dict(self.call("partition_counts"))

    def add_partitions(self, topic: str, total: int) -> None:
        self.call("add_partitions", topic=topic, total=total)

    def set_setting(self, topic: str, key: str, value: str) -> None:
        self.call("set_setting", topic=topic, key=key, value=value)

    def settings(self, topic: str) -> dict[str, str]:
        return dict(self.call("settings", topic=topic))

    def delete_records(self, topic: str, partition: int, offset: int) -> None:
        self.call("delete_records", topic=topic, partition=partition, offset=offset)

    def delete_topic(self, topic: str) -> None:
        self.call("delete_topic", topic=topic)

    def groups(self) -> list[str]:
        return list(self.call("groups"))

    def group_state(self, group: str) -> str:
        return str(self.call("group_state", group=group))

    def committed(self, group: str, topic: str, partition: int) -> int:
        return int(self.call("committed", group=group, topic=topic, partition=partition))

    def delete_group(self, group: str) -> None:
        self.call("delete_group", group=group)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def java(bootstrap: str, log_level: str = "error") -> Driven:
    """Apache Kafka's own client, in the version that `scripts/kafka-peer` runs."""
    install_java()
    jars = class_path()
    source = str(SCRIPTS / "compatibility/clients/JavaDriver.java")
    options = ["-XX:TieredStopAtLevel=1", LOGGING, f"-Dlog.level={log_level}"]
    return Driven(bootstrap, ["java", *options, "-cp", jars, source])


@cache
def install_node_modules() -> None:
    apt_install("node=nodejs", "npm")
    command = ["npm", "ci", "--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(command, cwd=NODE, check=True)


def kafkajs(bootstrap: str) -> Client:
    install_node_modules()
    client = Driven(bootstrap, ["node", str(NODE / "driver.js")])
    client.protocols, client.delivers_aborted = ("eager",), False
    client.lacks = [f"round trip, {codec}" for codec in ("snappy", "lz4", "zstd")]
    return client


@cache
def go_driver(name: str) -> str:
    binary = str(CACHE / "go" / name)
    subprocess.run(
        ["go", "build", "-o", binary, f"./{name}"],
        cwd=SCRIPTS / "compatibility/clients/go",
        check=True,
    )
    return binary


def franz_go(bootstrap: str) -> Driven:
    return Driven(bootstrap, [go_driver("franz")])


def sarama(bootstrap: str) -> Client:
    client = Driven(bootstrap, [go_driver("sarama")])
    client.protocols = ("eager", "cooperative")
    return client


def kafka_go(bootstrap: str) -> Client:
    client = Driven(bootstrap, [go_driver("kafkago")])
    client.protocols, client.lacks, client.delivers_markers = ("eager",), ["delete records"], True
    return client
