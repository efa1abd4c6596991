"""kcat, on the system's librdkafka, which is usually an old one."""

import json
import re
import subprocess
from collections.abc import Sequence

from harness.workspace import apt_install

from .client import TIMEOUT, Client, Consumed, Headers, Record
from .confluent import PROTOCOL_SETTINGS, Confluent


class Kcat(Client):
    protocols = ("eager", "cooperative")
    delivers_aborted = False

    def __init__(self, bootstrap: str) -> None:
        super().__init__(bootstrap)
        apt_install("kcat")

    def run(self, *arguments: str, stdin: str = "") -> str:
        command = ["kcat", "-b", self.bootstrap, *arguments]
        done = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", timeout=TIMEOUT
        )
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(command)}: {done.stderr}")
        return done.stdout

    def version(self) -> str:
        return ", librdkafka ".join(re.findall(r"(?:Version|librdkafka) (\d\S+)", self.run("-V")))

    def create_topic(self, topic: str, partitions: int) -> None:
        # kcat can only list topics.
        Confluent(self.bootstrap).create_topic(topic, partitions)

    def produce(
        self, topic: str, records: Sequence[Record], headers: Headers = (), codec: str = "none"
    ) -> None:
        # With -Z, an empty key or value is sent as null.
        lines = "".join(f"{record.key or ''}\t{record.value or ''}\n" for record in records)
        flags = [flag for name, value in headers for flag in ("-H", f"{name}={value}")]
        self.run("-P", "-t", topic, "-K", "\t", "-Z", "-z", codec, *flags, stdin=lines)

    def consume(self, topic: str, partition: int, offset: int, count: int) -> list[Consumed]:
        position = ["-t", topic, "-p", str(partition), "-o", str(offset)]
        consumed = []
        for line in self.run("-C", "-J", "-c", str(count), *position).splitlines():
            it = json.loads(line)
            flat = it.get("headers", [])
            headers = list(zip(flat[::2], flat[1::2], strict=True))
            consumed.append(
                Consumed(it["offset"], it["ts"], Record(it["key"], it["payload"]), headers)
            )
        return consumed

    def query(self, topic: str, partition: int, timestamp: int) -> int:
        return int(self.run("-Q", "-t", f"{topic}:{partition}:{timestamp}").split()[-1])

    def offset_range(self, topic: str, partition: int) -> tuple[int, int]:
        return self.query(topic, partition, -2), self.query(topic, partition, -1)

    def offset_for_time(self, topic: str, partition: int, timestamp: int) -> int | None:
        offset = self.query(topic, partition, timestamp)
        return None if offset < 0 else offset

    def consume_in_group(self, topic: str, group: str, protocol: str, count: int) -> list[str]:
        settings = {"auto.offset.reset": "earliest", **PROTOCOL_SETTINGS[protocol]}
        flags = [flag for key, value in settings.items() for flag in ("-X", f"{key}={value}")]
        return self.run("-G", group, "-c", str(count), *flags, topic).splitlines()
