"""Measurements by other people's tools: fio for the device, and Kafka's own producer."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measurement.accounting import Reading, children_cpu, compiler_cpu
from benchmarks.systems.kafka import PEER_ENVIRONMENT
from benchmarks.systems.system import System
from harness.kafka_peer import PEER
from harness.workspace import pinned

STREAM = "--bs=1M --iodepth=8"
FILL = f"--rw=write {STREAM} --end_fsync=1"
RECORD_SIZE = 1024
PRODUCER_SETTINGS = "acks=all batch.size=524288 linger.ms=5 max.request.size=4194304"


def fio(folder: Path, *jobs: str) -> dict[str, Any]:
    """Runs the jobs in turn on one new file, with direct I/O, and returns the last one's report."""
    file = folder / "fio"
    command = ["fio", "--output-format=json", "--name=device", f"--filename={file.name}"]
    command += ["--direct=1", "--ioengine=io_uring"]
    # Huge pages for its buffers, as corelog has.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    reports = [
        subprocess.check_output([*command, *it.split()], cwd=folder, env=environment) for it in jobs
    ]
    file.unlink()
    last: dict[str, Any] = json.loads(reports[-1])["jobs"][0]
    return last


def device_bytes_per_second(folder: Path, seconds: float, max_bytes: int) -> float:
    """Sequential writes to a new file."""
    job = f"{FILL} --size={max_bytes >> 20}M --runtime={int(seconds * 1000)}ms"
    return float(fio(folder, job)["write"]["bw_bytes"])


def durable_bytes_per_second(folder: Path, cpu: int, seconds: float, max_bytes: int) -> float:
    """Sequential writes to a new file with O_DSYNC, so that each is durable when it completes."""
    job = f"--rw=write {STREAM} --sync=dsync --size={max_bytes >> 20}M --cpus_allowed={cpu}"
    return float(fio(folder, f"{job} --runtime={int(seconds * 1000)}ms")["write"]["bw_bytes"])


def read_bytes_per_second(folder: Path, cpu: int, size: int) -> float:
    """One sequential pass over a file that was just written, as a backlog is."""
    job = f"--rw=read {STREAM} --size={size} --cpus_allowed={cpu}"
    return float(fio(folder, f"{FILL} --size={size}", job)["read"]["bw_bytes"])


def durable_write_latency(folder: Path, cpu: int, seconds: float) -> dict[str, float]:
    """Percentiles in milliseconds, of overwriting 4 KiB at a time with O_DSYNC."""
    job = (
        f"--rw=write --bs=4k --iodepth=1 --sync=dsync --size=64M --cpus_allowed={cpu} "
        f"--time_based --runtime={int(seconds * 1000)}ms --lat_percentiles=1"
    )
    found = fio(folder, f"{FILL} --size=64M", job)["write"]["lat_ns"]["percentile"]
    return {"p99": found["99.000000"] / 1e6, "p99_9": found["99.900000"] / 1e6}


@dataclass(frozen=True)
class CrossCheck:
    system: str
    bytes_per_second: float
    bytes_per_cpu_second: float
    client_cpu_share: float


def cross_check(system: System, cpu: int, total_bytes: int, idle: Sequence[int]) -> CrossCheck:
    """kafka-producer-perf-test, with the records and batches of the large workload."""
    system.ensure_running()
    system.ensure_topic("cross-check", 16)
    # Without a file, the tool spends its time on drawing random bytes.
    payload = system.folder / "payload"
    payload.write_bytes(base64.b64encode(os.urandom(RECORD_SIZE))[:RECORD_SIZE])
    records = total_bytes // RECORD_SIZE
    settings = PRODUCER_SETTINGS.split()
    if system.certificate:
        settings += ["security.protocol=SSL", *system.certificate.java_trust()]
    command = pinned(
        cpu,
        *(PEER, "tool", "producer-perf-test", "--bootstrap-server", system.address),
        *("--topic", "cross-check", "--num-records", records, "--throughput", -1),
        *("--payload-file", payload, "--command-property", *settings),
    )
    system.sync()
    start, client, compiled = Reading.take(idle), children_cpu(), system.total(compiler_cpu)
    done = subprocess.run(command, capture_output=True, env=PEER_ENVIRONMENT, text=True)
    client, seconds = children_cpu() - client, (Reading.take(idle) - start).clock
    compiled = max(0, system.total(compiler_cpu) - compiled)
    found = re.search(rf"^{records} records sent, ([\d.]+) records/sec", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        output = done.stdout + done.stderr
        raise SystemExit(f"kafka-producer-perf-test failed on {system.name}:\n{output}")
    system.flush()
    broker = max((Reading.take(idle) - start).cpu - client - compiled, 0.01)
    rate = float(found[1]) * RECORD_SIZE
    return CrossCheck(system.name, rate, records * RECORD_SIZE / broker, client / seconds)
