"""MariaDB's binlog flows through Debezium into a table, which must then agree with SQL.

The connector's settings are read from docs/guides/debezium.md. The checks build on each other.
"""

import json
import random
import re
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect
from harness.workspace import REPOSITORY

from .install import jars
from .jvm import TIMEOUT, watch
from .mariadb import MariaDb, mariadb
from .worker import Worker

TOPIC = "db.shop.customers"
IDS = range(200)
CHANGES_PER_ROUND = 300
NAMES = ["'Ada'", "'Zoë'", "'李'", "''", "NULL"]
SCHEMA = """
    CREATE DATABASE shop CHARACTER SET utf8mb4;
    CREATE TABLE shop.customers (id INT PRIMARY KEY, name VARCHAR(40), points INT NOT NULL);
    CREATE USER debezium@localhost IDENTIFIED BY 'secret';
    GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, BINLOG MONITOR
        ON *.* TO debezium@localhost;
"""
Rows = dict[str, Any]


class Replica:
    """The table, and the database that it follows."""

    def __init__(self, broker: Corelog, database: MariaDb, worker: Worker, seed: int) -> None:
        self.broker, self.database, self.worker = broker, database, worker
        self.random, self.rounds = random.Random(seed), 0
        # Each time at which the two agreed, with the rows that they had.
        self.past: dict[str, Rows] = {}

    def connect(self) -> None:
        page = (REPOSITORY / "docs/guides/debezium.md").read_text()
        (documented,) = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
        settings = json.loads(documented) | {"database.port": str(self.database.port)}
        settings["schema.history.internal.kafka.bootstrap.servers"] = self.broker.address
        self.worker.create("shop", settings)

    def change(self) -> None:
        """The last row is new in each round, so the table agrees only when it has caught up."""
        self.rounds += 1
        statements = [self.statement() for _ in range(CHANGES_PER_ROUND)]
        statements += [f"INSERT INTO customers VALUES ({-self.rounds}, 'last', 0)"]
        self.database.sql(";\n".join(["USE shop", *statements]))

    def statement(self) -> str:
        id, other = self.random.sample(IDS, 2)
        name = self.random.choice(NAMES)
        insert = f"INSERT IGNORE INTO customers VALUES ({id}, {name}, {other})"
        choices = [
            f"UPDATE customers SET name = {name} WHERE id = {id}",
            f"UPDATE customers SET points = points + 1 WHERE id BETWEEN {id} AND {id + 5}",
            f"UPDATE IGNORE customers SET id = {other} WHERE id = {id}",
            f"DELETE FROM customers WHERE id = {id}",
            f"BEGIN; DELETE FROM customers WHERE id > {id}; ROLLBACK",
        ]
        return self.random.choice([insert, insert, *choices])

    def selected(self) -> Rows:
        query = "SELECT JSON_OBJECT('id', id, 'name', name, 'points', points) FROM shop.customers"
        return {str(it["id"]): it for it in map(json.loads, self.database.sql(query))}

    def read(self, verb: str, *arguments: str) -> Rows | str:
        """The rows that a command prints, or its error about anything but missing keys."""
        command = [str(self.broker.binary), verb, "--json", "--bootstrap", self.broker.address]
        done = subprocess.run(
            [*command, TOPIC, *arguments], capture_output=True, text=True, timeout=TIMEOUT
        )
        if done.returncode and "has no value for" not in done.stderr:
            return done.stderr
        rows = map(json.loads, done.stdout.splitlines())
        return {it["key"]: json.loads(it["value"]) for it in rows}

    def get(self, *flags: str) -> Rows | str:
        """Asks for every id, so that a deleted row would show."""
        return self.read("get", *flags, "--", *map(str, range(-self.rounds, IDS.stop)))

    def await_agreement(self) -> None:
        def look() -> Rows | str:
            self.worker.hosts("shop")
            return self.get()

        rows = self.selected()
        watch([self.worker], "get", look, rows)
        expect("scan", self.read("scan"), rows)
        self.past[datetime.now(UTC).isoformat()] = rows

    def check_past(self) -> None:
        expect("earlier states", len(self.past), self.rounds)
        for time, rows in self.past.items():
            expect(f"get as of {time}", self.get("--as-of", time), rows)
            expect(f"scan as of {time}", self.read("scan", "--as-of", time), rows)


def run(broker: Corelog, report: Report) -> None:
    seed = random.randrange(10**9)
    report.title += f", seed {seed}"
    worker = Worker("worker", broker.folder, broker.address, "connect", plugins=[jars("debezium")])
    with mariadb(broker.folder) as database, closing(worker):
        database.sql(SCHEMA)
        replica = Replica(broker, database, worker, seed)

        with report.check("the table gets the rows that the database had at first"):
            replica.change()
            worker.start()
            worker.await_ready()
            replica.connect()
            replica.await_agreement()

        with report.check("after inserts, updates, deletes and rollbacks, get agrees with SQL"):
            for _ in range(2):
                replica.change()
                replica.await_agreement()

        with report.check("it catches up with what changed while Connect and the broker were down"):
            worker.stop()
            broker.kill()
            replica.change()
            broker.start()
            worker.start()
            replica.await_agreement()

        with report.check("a read as of each earlier time gives the rows that SQL gave then"):
            replica.check_past()
