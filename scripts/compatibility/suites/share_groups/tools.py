"""kafka-console-share-consumer and kafka-share-groups."""

from contextlib import closing
from functools import partial

from compatibility.clients.confluent import Confluent
from compatibility.clients.kafka_tool import shows, tool
from compatibility.clients.share_consumers import ConfluentShareConsumer
from compatibility.support.report import Report, expect
from harness.kafka_peer import install_java

from .queue import Queue, work

LINES = [f"line {index}" for index in range(10)]


def run(bootstrap: str, report: Report) -> None:
    install_java()
    new_consumer = partial(ConfluentShareConsumer, bootstrap)
    with closing(Queue(Confluent(bootstrap), new_consumer)) as queue:
        check_tools(queue, report)


def check_tools(queue: Queue, report: Report) -> None:
    """The checks build on each other."""
    name = queue.name
    target = ["--bootstrap-server", queue.client.bootstrap]

    def ask(line: str) -> str:
        return tool("share-groups", *target, *line.split())

    with report.check("console-share-consumer"):
        queue.create()
        queue.send(*LINES)
        reading = ["--topic", name, "--group", name, "--max-messages", str(len(LINES))]
        read = tool("console-share-consumer", *target, *reading)
        expect("lines", read.splitlines()[-len(LINES) :], LINES)

    with report.check("share-groups: list, and describe members and state"):
        queue.send("later")
        member = queue.join()
        expect("what the console left", work(member, 1), [("later", 1)])
        shows(ask("--list --state"), rf"{name} +Stable")
        shows(ask(f"--describe --group {name} --members"), rf"{name} .* rdkafka +1 +{name}:0")
        shows(ask(f"--describe --group {name} --state"), rf"{name} .* Stable +1\s")
        member.close()

    with report.check("share-groups: reset and describe offsets"):
        ask(f"--reset-offsets --group {name} --topic {name} --to-earliest --execute")
        shows(ask(f"--describe --group {name} --offsets"), rf"{name} +{name} +0 +0 +11\s")
        member = queue.join()
        expect("read again", work(member, 11), [(it, 1) for it in ["later", *LINES]])
        member.close()

    with report.check("share-groups: delete offsets and the group"):
        shows(ask(f"--delete-offsets --group {name} --topic {name}"), rf"{name} +Successful")
        shows(ask(f"--delete --group {name}"), "was successful")
        expect("it is listed", name in ask("--list").split(), False)
