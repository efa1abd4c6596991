"""Apache Kafka as a system under test. One JVM stays up, and warm, for all of its runs."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measurement.accounting import process_age
from harness.kafka_peer import PEER, class_path

from .security import Certificate
from .system import TIMEOUT, System

# The benchmarks use a later Kafka than the compatibility suites, unless the user names another.
PEER_ENVIRONMENT = {"KAFKA_PEER_VERSION": "4.4.0", **os.environ}
# With much less load than this, a JVM is still compiling, and Kafka looks slower than it is.
WARM_UP_SECONDS = 60
# The share of that time for which a warm JVM runs each new kind of load before it is measured.
WORKLOAD_WARM_UP = 0.1
# On one core a concurrent collector only adds barriers and threads. The heap is Kafka's default.
JVM_OPTIONS = ["-Xms1G", "-Xmx1G", "-XX:-UseG1GC", "-XX:+UseSerialGC"]
SETTINGS = [
    "num.network.threads=1",
    # The kernel sizes the buffers, as it does for corelog, in place of Kafka's fixed 100 KiB.
    "socket.receive.buffer.bytes=-1",
    "socket.send.buffer.bytes=-1",
    # The default of 50 would make a hundred producers wait to connect.
    "socket.listen.backlog.size=1024",
    # These free the space of one run before the next begins.
    "log.initial.task.delay.ms=500",
    "log.segment.delete.delay.ms=500",
]


class Kafka(System):
    def __init__(self, name: str, folder: Path, cpu: int, *, syncs: bool) -> None:
        super().__init__(name, folder, cpu)
        # Request threads that wait for the disk should be many, and ones that never do, few.
        self.syncs, self.io_threads = syncs, 16 if syncs else 2
        self.settings = [*SETTINGS, f"num.io.threads={self.io_threads}"]
        self.topic_settings = {"flush.messages": "1"} if syncs else {}
        self.was_launched = False

    def use_tls(self, certificate: Certificate) -> None:
        super().use_tls(certificate)
        self.settings += [
            f"listeners=SSL://{self.address},CONTROLLER://127.0.0.1:{self.port + 1}",
            f"advertised.listeners=SSL://{self.address}",
            "listener.security.protocol.map=SSL:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name=SSL",
            # The one that corelog prefers. Java's own choice, AES-256, is slower.
            "ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={certificate.with_key}",
            *certificate.java_trust(),
        ]

    def peer(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        line = [str(PEER), command, "--port", str(self.port), *arguments]
        return subprocess.run(line, stdout=subprocess.PIPE, env=PEER_ENVIRONMENT, text=True)

    def ensure_running(self) -> None:
        if not self.was_launched:
            self.launch()
            # The JVM's own age leaves out fetching the jars and formatting the directory.
            self.time_first_produce(time.monotonic() - process_age(self.pid))

    def launch(self) -> None:
        self.was_launched = True
        options = [word for option in JVM_OPTIONS for word in ("--jvm", option)]
        place = ["--data-dir", str(self.data), "--cpus", str(self.cpu)]
        if self.peer("start", *place, *options, *self.settings).returncode:
            raise SystemExit(f"{self.name} did not start; see the messages above")
        self.pid = int(self.peer("pid").stdout)

    @contextmanager
    def threads_for_cold_reads(self) -> Iterator[None]:
        """A network thread waits for the disk in sendfile, so each reader should have its own."""
        self.scale_threads(2, 4, 8)
        yield
        self.scale_threads(4, 2, 1)

    def scale_threads(self, *factors: int) -> None:
        """Kafka takes no more than a doubling or a halving at a time."""
        for it in factors:
            with self.connect() as connection:
                threads = {"num.network.threads": it, "num.io.threads": it * self.io_threads}
                connection.set_on_brokers(threads)
            # The answer comes before the change.
            time.sleep(1)

    def discard_data(self) -> None:
        with self.connect() as connection:
            for topic in self.topics:
                connection.delete_topic(topic)
        prefixes, deadline = tuple(f"{it}-" for it in self.topics), time.monotonic() + TIMEOUT
        while any(name.startswith(prefixes) for it in self.folders for name in os.listdir(it)):
            if time.monotonic() > deadline:
                log = self.peer("log").stdout
                raise SystemExit(f"{self.name} did not delete its topics. Its log:\n{log}")
            time.sleep(0.05)
        self.topics.clear()

    def stored_bytes(self) -> int:
        return sum(
            it.stat().st_size
            for name in self.topics
            for it in self.folders[0].glob(f"{name}-*/*.log")
        )

    def close(self) -> None:
        if self.was_launched:
            if pid := self.peer("pid").stdout:
                os.kill(int(pid), signal.SIGKILL)
            self.peer("stop")

    def describe(self) -> str:
        on_topics = [f"{key}={value}" for key, value in self.topic_settings.items()]
        jars = Path(class_path(PEER_ENVIRONMENT)).parent
        version = jars.name.removeprefix("jars-")
        return " ".join([f"Kafka {version}", *JVM_OPTIONS, *self.settings, *on_topics])
