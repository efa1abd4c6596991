"""Flink runs NumberByKey.java with an exactly-once sink, and resumes from its checkpoints.

The checks build on each other. Read with read_committed, the output must hold each record once,
with the number that it would have had without the kills.
"""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect

from .install import HERE, jars
from .jvm import Jvm, compile_java, watch
from .topics import Topics, expect_each_once
from .traffic import Traffic

GROUP = "numbering"
PARTITIONS, KEYS = 3, 17
PER_SECOND = 500


def event(number: int) -> list[dict[str, Any]]:
    key = f"key-{number % KEYS}"
    return [{"topic": "input", "key": key, "value": f"{key} {number}"}]


class Job(Jvm):
    """Each start resumes from the newest complete checkpoint."""

    def __init__(self, folder: Path, bootstrap: str) -> None:
        libraries = f"{jars('flink')}/*"
        compile_java(HERE / "NumberByKey.java", libraries, folder)
        self.checkpoint_folder, self.freeze_file = folder / "checkpoints", folder / "freeze"
        main = ["NumberByKey", bootstrap, str(self.checkpoint_folder), str(self.freeze_file)]
        super().__init__("flink", folder, f"{libraries}:{folder}", main)
        self.first_command = self.command

    def checkpoints(self) -> dict[int, Path]:
        """The complete ones, by their ids, which go on rising from one start to the next."""
        folders = [it.parent for it in self.checkpoint_folder.glob("*/chk-*/_metadata")]
        return {int(it.name.removeprefix("chk-")): it for it in folders}

    def start(self) -> None:
        self.freeze_file.unlink(missing_ok=True)
        if checkpoints := self.checkpoints():
            self.command = [*self.first_command, str(checkpoints[max(checkpoints)])]
        super().start()

    def freeze(self) -> None:
        """Returns when a checkpoint is complete whose transaction this process will not commit."""

        def is_frozen() -> bool:
            ids = re.findall(r"frozen after (\d+)\n", self.output.read_text())
            return bool(ids) and int(ids[0]) in self.checkpoints()

        self.freeze_file.touch()
        watch([self], "frozen after a complete checkpoint", is_frozen, True)


class Pipeline:
    def __init__(self, broker: Corelog, job: Job) -> None:
        self.job, self.topics = job, Topics(broker.address)
        for topic in ("input", "output"):
            self.topics.create(topic, PARTITIONS)

    def progress(self) -> int:
        """Flink reports its offsets to the group when a checkpoint is complete."""
        return sum(self.topics.committed(GROUP, "input"))

    def await_checkpoint(self) -> None:
        """Until input that has yet to be sent is checkpointed, and a later transaction is open."""
        sent = sum(self.topics.ends("input"))
        watch([self.job], "a checkpoint of new input", lambda: self.progress() > sent, True)
        written = sum(self.topics.ends("output"))
        watch([self.job], "more output", lambda: sum(self.topics.ends("output")) > written, True)
        watch([self.job], "no open transaction", self.is_settled, False)

    def is_settled(self) -> bool:
        return self.topics.is_settled("output")

    def output(self, isolation: str) -> list[str]:
        return [it.value().decode() for it in self.topics.read("output", isolation)]


def run(broker: Corelog, report: Report) -> None:
    traffic = Traffic(event)
    with closing(Job(broker.folder, broker.address)) as job:
        pipeline = Pipeline(broker, job)
        job.start()
        with traffic.flowing(broker.address, PER_SECOND):
            kill_in_turn(broker, pipeline, report)

        with report.check("the job catches up, and no transaction stays open"):
            watch([job], "checkpointed records", pipeline.progress, traffic.sent)
            watch([job], "no open transaction", pipeline.is_settled, True)

    with report.check(f"each of {traffic.sent:,} records appears once, with the right number"):
        expected = [f"key-{it % KEYS} {it} {it // KEYS + 1}" for it in range(traffic.sent)]
        expect_each_once("output", sorted(pipeline.output("read_committed")), sorted(expected))

    with report.check("the kills left aborted records, which only read_uncommitted shows"):
        aborted = len(pipeline.output("read_uncommitted")) - len(pipeline.output("read_committed"))
        expect("there are aborted records", aborted > 0, True)


def kill_in_turn(broker: Corelog, pipeline: Pipeline, report: Report) -> None:
    job = pipeline.job
    with report.check("the job takes checkpoints, and writes in transactions"):
        pipeline.await_checkpoint()

    with report.check("the job is killed inside a transaction, and resumes"):
        job.kill()
        job.start()
        pipeline.await_checkpoint()

    with report.check("the broker is killed inside a transaction, and the job goes on"):
        broker.kill()
        broker.start()
        pipeline.await_checkpoint()

    with report.check("both are killed between a checkpoint and its commit, and the job resumes"):
        job.freeze()
        job.kill()
        broker.kill()
        broker.start()
        watch([], "no open transaction", pipeline.is_settled, False)
        job.start()
        pipeline.await_checkpoint()
