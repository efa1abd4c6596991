"""Spark's Kafka source loads a range of offsets into Parquet files, in parallel.

It also loads them from a read replica, when only the object store is left of their cluster.
"""

import json
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from typing import Any

from compatibility.support.broker import SETTINGS, Corelog, environment_with
from compatibility.support.report import Report, expect
from compatibility.support.tier import EAGER, await_manifest, read_replica, store_variables
from harness.nodes import Cluster, on_loopback, share_cpus
from harness.seaweedfs import SeaweedFS
from harness.workspace import environment_without

from .install import HERE, jars, python_packages
from .jvm import OPTIONS, TIMEOUT
from .topics import Topics, expect_each_once
from .traffic import Traffic

TOPIC = "events"
PREFIX = "prod"
PARTITIONS = 6
RECORDS = 300_000
# Another range in each partition, which begins and ends inside batches.
RANGES = [range(1_001 * it + 7, 49_000 - 2_003 * it) for it in range(PARTITIONS)]
EPOCH = int(time.time() * 1000) - RECORDS


def event(number: int) -> dict[str, Any]:
    place = {"topic": TOPIC, "partition": number % PARTITIONS, "timestamp": EPOCH + number}
    return {**place, "key": f"key {number % 1000}", "value": f"event {number}"}


def row(partition: int, offset: int) -> tuple[object, ...]:
    sent = event(offset * PARTITIONS + partition)
    return partition, offset, sent["timestamp"], sent["key"], sent["value"]


def load(broker: Corelog, name: str, options: dict[str, str]) -> list[list[Any]]:
    """The rows of the files, each led by the number of the task that wrote it."""
    for option, end in (("startingOffsets", "start"), ("endingOffsets", "stop")):
        offsets = {partition: getattr(it, end) for partition, it in enumerate(RANGES)}
        options = {**options, option: json.dumps({TOPIC: offsets})}
    arguments = [broker.address, str(jars("spark")), name, json.dumps(options)]
    environment = environment_without("SPARK_")
    environment |= {
        "PYTHONPATH": str(python_packages("spark")),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(python_packages("spark") / "pyspark"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": " ".join([*OPTIONS, f"-Djava.io.tmpdir={broker.folder}"]),
    }
    done = subprocess.run(
        [sys.executable, "-P", HERE / "spark_job.py", *arguments],
        cwd=broker.folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=3 * TIMEOUT,
    )
    if done.returncode != 0:
        raise RuntimeError(f"Spark ended with {done.returncode}:\n{done.stderr[-4000:]}")
    return [json.loads(it) for it in done.stdout.splitlines()]


def fill(bootstrap: str) -> None:
    Topics(bootstrap).create(TOPIC, PARTITIONS)
    Traffic(lambda number: [event(number)]).send(bootstrap, RECORDS)


def upload_and_destroy(broker: Corelog, store: SeaweedFS) -> None:
    """A cluster of three nodes fills the topic. Then they are killed, and their data is removed."""
    nodes = on_loopback(3, broker.folder)
    share_cpus(nodes, 1)
    inherited = environment_without("CORELOG_").keys() - environment_with({}).keys()
    for node in nodes:
        node.launcher = ["env", *(f"--unset={it}" for it in inherited)]
        node.launcher += [f"{key}={it}" for key, it in store_variables(store).items()]
    flags = ["--memory", "512MiB", "--tier", store.url(PREFIX)]
    flags += [f"--set={it}" for it in [*SETTINGS, *EAGER]]
    with closing(Cluster(broker.binary, nodes, flags)) as cluster:
        cluster.start()
        fill(cluster.bootstrap)
        for node in nodes:
            await_manifest(node.port + 2)
    for node in nodes:
        node.wipe()


def run(broker: Corelog, report: Report) -> None:
    fill(broker.address)
    expected = [row(partition, at) for partition, it in enumerate(RANGES) for at in it]

    for least, options in ((1, {}), (2, {"minPartitions": str(3 * PARTITIONS)})):
        with report.check(f"{len(expected):,} rows, by {least} or more tasks for each partition"):
            rows = load(broker, f"parquet-{least}", {"subscribe": TOPIC, **options})
            expect_each_once("rows", sorted(tuple(it[1:]) for it in rows), expected)
            tasks = defaultdict(set)
            for task, partition, *_ in rows:
                tasks[partition].add(task)
            counts = [len(it) for it in tasks.values()]
            expect("tasks, each of one partition", len({it[0] for it in rows}), sum(counts))
            expect("partitions with too few tasks", [it for it in counts if it < least], [])

    check = report.check("the same rows from a read replica, after its cluster is destroyed")
    with check, SeaweedFS(broker.folder) as store:
        upload_and_destroy(broker, store)
        with read_replica(broker, store, PREFIX) as replica:
            rows = load(replica, "parquet", {"subscribe": TOPIC})
        expect_each_once("rows", sorted(tuple(it[1:]) for it in rows), expected)
