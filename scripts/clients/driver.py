"""Clients in other languages, each run by a driver program.

A driver reads one JSON object per line: `operation`, which is a method of `Client`, and that
method's arguments. It answers each with one line, `{"result": ...}` or `{"error": "..."}`.
"""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .client import SCRIPTS, Client, Consumed, Headers, Record, require


class Driven(Client):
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
        return reply["result"]

    def version(self) -> str:
        return str(self.call("version"))

    def create_topic(self, topic: str, partitions: int) -> None:
        self.call("create_topic", topic=topic, partitions=partitions)

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        plain = [asdict(record) for record in records]
        self.call("produce", topic=topic, records=plain, headers=headers, codec=codec)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        found = self.call("consume", topic=topic, partition=partition, offset=offset, count=count)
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

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def java(bootstrap: str) -> Client:
    """Apache Kafka's own client, in the version that `scripts/kafka-peer` runs."""
    require("javac=default-jdk-headless", "mvn=maven")
    jars = subprocess.check_output([SCRIPTS / "kafka-peer", "classpath"], text=True).strip()
    logging = f"-Dlog4j2.configurationFile={SCRIPTS / 'peer/log4j2.properties'}"
    source = str(SCRIPTS / "clients/JavaDriver.java")
    options = ["-XX:TieredStopAtLevel=1", logging, "-Dlog.level=error"]
    return Driven(bootstrap, ["java", *options, "-cp", jars, source])
