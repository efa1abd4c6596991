"""Kafka Connect in distributed mode copies a file into a topic, and the topic into another file.

The checks build on each other. After each, the two files must be the same, byte for byte.
"""

from contextlib import ExitStack, closing

from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect

from .jvm import watch
from .topics import Topics, expect_each_once
from .worker import Worker

LINES = 20_000
FILES = "org.apache.kafka.connect.file.FileStream"
# The source writes its lines and its place in the file in one transaction.
EXACTLY_ONCE = {
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
}


class Pipeline:
    def __init__(self, broker: Corelog, name: str, settings: dict[str, str]) -> None:
        self.name, self.written = name, 0
        self.source, self.sink = broker.folder / f"{name}.in", broker.folder / f"{name}.copy"
        self.source.touch()
        self.workers = [
            Worker(f"{name}-{it}", broker.folder, broker.address, name, settings) for it in (1, 2)
        ]

    def start(self) -> None:
        for worker in self.workers:
            worker.start()
        for worker in self.workers:
            worker.await_ready()

    def connect(self) -> None:
        source = {"connector.class": f"{FILES}SourceConnector", "topic": self.name}
        sink = {"connector.class": f"{FILES}SinkConnector", "topics": self.name}
        self.workers[0].create(f"{self.name}-source", {**source, "file": str(self.source)})
        self.workers[1].create(f"{self.name}-sink", {**sink, "file": str(self.sink)})

    def host(self, connector: str) -> Worker:
        (address,) = self.workers[0].hosts(f"{self.name}-{connector}")
        return next(it for it in self.workers if it.address == address)

    def copy_more(self) -> None:
        with self.source.open("a") as file:
            file.writelines(f"line {self.written + it}\n" for it in range(LINES))
        self.written += LINES
        size = self.source.stat().st_size
        watch(self.workers, "the copy is whole", lambda: self.sink.stat().st_size >= size, True)
        copied, lines = (it.read_bytes().split(b"\n") for it in (self.sink, self.source))
        expect_each_once("lines", copied, lines)

    def await_offsets(self) -> None:
        """Until the source's place in its file is stored."""
        worker = next(it for it in self.workers if it.process)
        place = {"partition": {"filename": str(self.source)}}
        stored = [{**place, "offset": {"position": self.source.stat().st_size}}]
        watch(
            [worker], "the source's offsets", lambda: worker.offsets(f"{self.name}-source"), stored
        )


def run(broker: Corelog, report: Report) -> None:
    check_pipeline(broker, report, "default", {})
    check_pipeline(broker, report, "exactly-once", EXACTLY_ONCE)


def check_pipeline(broker: Corelog, report: Report, name: str, settings: dict[str, str]) -> None:
    pipeline = Pipeline(broker, name, settings)
    topics = Topics(broker.address)
    with ExitStack() as stack:
        for worker in pipeline.workers:
            stack.enter_context(closing(worker))

        with report.check(f"{name}: two workers copy {LINES:,} lines"):
            topics.create(name, 1)
            pipeline.start()
            pipeline.connect()
            pipeline.copy_more()

        with report.check(f"{name}: the source's worker stops, and the other goes on"):
            pipeline.await_offsets()
            pipeline.host("source").stop()
            pipeline.copy_more()

        with report.check(f"{name}: connectors and offsets outlive all workers and the broker"):
            pipeline.await_offsets()
            for worker in pipeline.workers:
                worker.stop()
            broker.kill()
            broker.start()
            pipeline.start()
            pipeline.copy_more()
            expect("records", sum(1 for _ in topics.read(name)), pipeline.written)
