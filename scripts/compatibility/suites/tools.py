"""Kafka's own command-line tools."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from compatibility.clients.kafka_tool import shows, tool
from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect
from harness.kafka_peer import install_java

from . import transaction_tool

LINES = [f"line {index}" for index in range(10)]


def run(broker: Corelog, report: Report) -> None:
    """The checks build on each other."""
    install_java()

    def ask(line: str, stdin: str = "") -> str:
        name, *arguments = line.split()
        return tool(name, "--bootstrap-server", broker.address, *arguments, stdin=stdin)

    with report.check("topics: create, alter and describe"):
        ask("topics --create --topic lines --config retention.ms=3600000")
        ask("topics --alter --topic lines --partitions 2")
        shows(ask("topics --describe --topic lines"), r"PartitionCount: 2.*retention.ms=3600000")

    with report.check("configs: of a topic"):
        ask(
            "configs --alter --topic lines --add-config segment.ms=600000"
            " --delete-config retention.ms"
        )
        own = re.findall(r"^  (\S+)", ask("configs --describe --topic lines"), re.MULTILINE)
        expect("its own settings", own, ["segment.ms=600000"])

    with report.check("configs: of all brokers"):
        ask("configs --alter --broker-defaults --add-config log.retention.ms=7200000")
        shows(ask("configs --describe --all --topic lines"), r"\sretention.ms=7200000")

    with report.check("console-producer"):
        keyed = "".join(f"key\t{line}\n" for line in LINES)
        ask("console-producer --topic lines --reader-property parse.key=true", keyed)

    for protocol in ("classic", "consumer"):
        with report.check(f"console-consumer and consumer-groups: {protocol} protocol"):
            member = f"--group {protocol} --command-property group.protocol={protocol}"
            read = ask(f"console-consumer --topic lines --from-beginning --max-messages 6 {member}")
            expect("lines", read.splitlines()[-6:], LINES[:6])
            shows(ask(f"consumer-groups --describe --group {protocol}"), r"lines +\d +6 +10 +4 ")

    with report.check("consumer-groups: list, reset and delete"):
        ask("consumer-groups --reset-offsets --group consumer --all-topics --to-latest --execute")
        shows(ask("consumer-groups --describe --group consumer"), r"lines +\d +10 +10 +0 ")
        shows(ask("consumer-groups --delete-offsets --group consumer --topic lines"), "Successful")
        shows(ask("consumer-groups --delete --group classic"), "was successful")
        expect("groups", ask("consumer-groups --list").split(), ["consumer"])

    with report.check("log-dirs"):
        listed = json.loads(ask("log-dirs --describe --topic-list lines").splitlines()[-1])
        partitions = listed["brokers"][0]["logDirs"][0]["partitions"]
        expect("partitions", sorted(it["partition"] for it in partitions), ["lines-0", "lines-1"])

    check_administration(broker, ask, report)

    with report.check("dump-log"):
        # A clean stop leaves every record in its segment.
        broker.stop()
        try:
            dump = tool("dump-log", "--print-data-log", "--files", segments(broker.folder))
        finally:
            broker.start()
        expect("payloads", re.findall(r"payload: (line \d+)", dump), LINES)
        expect("problems", re.findall(r"isvalid: false|.*invalid bytes.*", dump), [])

    with report.check("topics: delete and list"):
        ask("topics --delete --topic lines")
        expect("topics", ask("topics --list --exclude-internal").split(), [])

    transaction_tool.run(broker.address, report)


def check_administration(broker: Corelog, ask: Callable[[str], str], report: Report) -> None:
    with report.check("configs: of a group and of the running broker"):
        ask("configs --alter --group consumer --add-config consumer.session.timeout.ms=50000")
        shows(ask("configs --describe --entity-type groups"), r"consumer.session.timeout.ms=50000")
        ask("configs --alter --broker 1 --add-config log.cleaner.backoff.ms=2000")
        shows(ask("configs --describe --broker 1"), r"log.cleaner.backoff.ms=2000")

    with report.check("features and metadata-quorum"):
        shows(ask("features describe"), r"metadata.version.*FinalizedVersionLevel: 4\.4")
        shows(ask("features upgrade --feature group.version=1"), "was upgraded")
        shows(ask("metadata-quorum describe --status"), r"LeaderId: +1\n")
        shows(ask("metadata-quorum describe --replication"), r"\n1\s.*Leader")

    with report.check("reassign-partitions: to another data directory"):
        broker.stop()
        added = broker.folder / "added"
        broker.settings.append(f"log.dirs={broker.folder / 'data'},{added}")
        broker.start()
        moves = [
            {"topic": "lines", "partition": it, "replicas": [1], "log_dirs": [str(added)]}
            for it in range(2)
        ]
        plan = broker.folder / "plan.json"
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))
        reassign = f"reassign-partitions --reassignment-json-file {plan}"
        throttle = "--replica-alter-log-dirs-throttle 1000000"
        shows(ask(f"{reassign} --execute {throttle}"), "Successfully started moving")
        shows(ask(f"{reassign} --verify"), r"(?s)lines-1-1 completed successfully.*Clearing")


def segments(folder: Path) -> str:
    return ",".join(str(it) for it in folder.rglob("*.log") if b"line 0" in it.read_bytes())
