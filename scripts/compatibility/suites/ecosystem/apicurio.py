"""Apicurio Registry keeps its schemas in corelog, and serves them to an Avro client.

The registry's topics and settings are read from docs/guides/schema-registry.md. The checks build
on each other.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from typing import Any

from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect
from harness.nodes import free_ports
from harness.workspace import REPOSITORY, SCRIPTS

from . import rest
from .install import python_packages, unpacked
from .jvm import TIMEOUT, Jvm, watch
from .topics import Topics, expect_each_once

GUIDE = REPOSITORY / "docs/guides/schema-registry.md"
TOPIC = "orders"
VERSIONS = f"/subjects/{TOPIC}-value/versions"
# Where Apicurio serves the API of Confluent's registry.
API = "/apis/ccompat/v7"
RECORDS = 1_000
CONFLICT = 409

Order = dict[str, Any]


def order_schema(*more: dict[str, str]) -> str:
    fields = [{"name": "id", "type": "long"}, {"name": "product", "type": "string"}, *more]
    return json.dumps({"type": "record", "name": "Order", "fields": fields})


CURRENCY = {"name": "currency", "type": "string", "default": "EUR"}
FIRST = order_schema()
SECOND = order_schema(CURRENCY)
THIRD = order_schema(CURRENCY, {"name": "note", "type": "string", "default": ""})
# Without a default for its new field, it cannot read older records.
INCOMPATIBLE = order_schema(CURRENCY, {"name": "quantity", "type": "int"})


def orders(batch: int, **more: str) -> list[Order]:
    ids = range(batch * RECORDS, (batch + 1) * RECORDS)
    return [{"id": it, "product": f"café {it % 17}", **more} for it in ids]


class Registry(Jvm):
    """Its own database is in memory, so each start has only what corelog holds."""

    def __init__(self, broker: Corelog) -> None:
        port = free_ports(1)
        self.address = f"127.0.0.1:{port}"
        (documented,) = re.findall(r"```properties\n(.*?)```", GUIDE.read_text(), re.DOTALL)
        settings = dict(it.split("=", 1) for it in documented.splitlines())
        # These go into the file too, since it takes precedence over system properties.
        settings |= {
            "quarkus.http.port": str(port),
            "quarkus.log.console.stderr": "true",
            "apicurio.kafkasql.bootstrap.servers": broker.address,
        }
        properties = broker.folder / "registry.properties"
        properties.write_text("".join(f"{key}={it}\n" for key, it in settings.items()))
        (jar,) = map(str, unpacked("apicurio").glob("*-runner.jar"))
        main = [f"-Dquarkus.config.locations={properties}", "-jar", jar]
        super().__init__("apicurio", broker.folder, jar, main)

    def start(self) -> None:
        super().start()
        watch([self], "health", self.health, "UP")

    def health(self) -> str:
        return str(rest.call(self.address, "GET", "/health/ready")["status"])

    def call(self, method: str, path: str, body: object = None) -> Any:
        return rest.call(self.address, method, API + path, body)

    def register(self, schema: str) -> int:
        """Returns the schema's id."""
        return int(self.call("POST", VERSIONS, {"schema": schema})["id"])

    def expect_refusal(self, schema: str) -> None:
        try:
            id = self.register(schema)
        except rest.Refusal as refusal:
            expect(f"the status of {refusal}", refusal.status, CONFLICT)
        else:
            raise AssertionError(f"an incompatible schema was accepted, with the id {id}")

    def expect_versions(self, ids: dict[str, int]) -> None:
        """The subject must have just these schemas, in this order, each with an id of its own."""
        versions = [self.call("GET", f"{VERSIONS}/{it}") for it in self.call("GET", VERSIONS)]
        got = sorted((it["version"], it["id"], json.loads(it["schema"])) for it in versions)
        expected = [(at, ids[it], json.loads(it)) for at, it in enumerate(ids, 1)]
        expect("versions", got, expected)
        expect("distinct ids", len(set(ids.values())), len(ids))


class AvroTopic:
    """Writes and reads through avro_client.py, which needs packages of its own."""

    def __init__(self, bootstrap: str, registry: Registry) -> None:
        self.arguments = [bootstrap, f"http://{registry.address}{API}", TOPIC]
        self.written: list[Order] = []
        Topics(bootstrap).create(TOPIC, 1)

    def produce(self, schema: str, values: list[Order]) -> None:
        self.client("produce", [schema], "".join(f"{json.dumps(it)}\n" for it in values))
        self.written += values

    def expect_values(self, expected: list[Order], *reader_schema: str) -> None:
        lines = self.client("consume", list(reader_schema)).splitlines()
        got = [tuple(sorted(json.loads(it).items())) for it in lines]
        expect_each_once("orders", got, [tuple(sorted(it.items())) for it in expected])

    def client(self, action: str, schema: list[str], text: str = "") -> str:
        done = subprocess.run(
            [sys.executable, "-m", f"{__package__}.avro_client", action, *self.arguments, *schema],
            env={**os.environ, "PYTHONPATH": f"{SCRIPTS}:{python_packages('avro')}"},
            input=text,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        if done.returncode != 0:
            raise RuntimeError(f"the client ended with {done.returncode}:\n{done.stderr[-2000:]}")
        return done.stdout


def create_topics(broker: Corelog) -> None:
    for line in re.findall(r"^corelog (topic create .*)", GUIDE.read_text(), re.MULTILINE):
        command = [str(broker.binary), *line.split(), "--bootstrap", broker.address]
        subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT)


def run(broker: Corelog, report: Report) -> None:
    create_topics(broker)
    with closing(Registry(broker)) as registry:
        registry.start()
        topic = AvroTopic(broker.address, registry)
        ids: dict[str, int] = {}

        with report.check(
            f"a schema is registered, and {RECORDS:,} Avro records go there and back"
        ):
            registry.call("PUT", "/config", {"compatibility": "BACKWARD"})
            ids[FIRST] = registry.register(FIRST)
            topic.produce(FIRST, orders(0))
            topic.expect_values(topic.written)
            registry.expect_versions(ids)

        with report.check("a compatible schema is accepted, and reads the older records"):
            ids[SECOND] = registry.register(SECOND)
            topic.produce(SECOND, orders(1, currency="NOK"))
            topic.expect_values([{"currency": "EUR", **it} for it in topic.written], SECOND)
            registry.expect_versions(ids)

        with report.check("an incompatible schema is refused"):
            registry.expect_refusal(INCOMPATIBLE)
            registry.expect_versions(ids)

        with report.check("schemas, ids and the rule outlive kills of the registry and the broker"):
            registry.kill()
            broker.kill()
            broker.start()
            registry.start()
            registry.expect_versions(ids)
            topic.expect_values(topic.written)
            registry.expect_refusal(INCOMPATIBLE)

        with report.check("a schema that is registered after the restart gets a new id"):
            ids[THIRD] = registry.register(THIRD)
            topic.produce(THIRD, orders(2, currency="NOK", note="fragile"))
            topic.expect_values(topic.written)
            registry.expect_versions(ids)
