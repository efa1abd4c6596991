"""An audit log that nobody reads."""

import json
import os
from concurrent.futures import wait

from confluent_kafka.admin import AdminClient

from compatibility.clients.client import TIMEOUT
from compatibility.support.report import Report, expect

from .site import Site

# More than the pipe and the broker's queue hold.
TOPICS = [f"t{it}" for it in range(12_000)]


def run(site: Site, report: Report) -> None:
    with report.check("an audit log that blocks holds up no request, and tells what it has lost"):
        blocked(site)


def blocked(site: Site) -> None:
    pipe = site.path("audit")
    os.mkfifo(pipe)
    expect("the refusal", "has a reader" in site.refusal({"corelog.audit.file": pipe}), True)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        site.serve(site.pem("broker") | {"corelog.audit.file": pipe})
        admin = AdminClient({**site.client(site.trusting()), "log_level": 0})
        wait(admin.delete_topics(TOPICS).values(), TIMEOUT)
        site.round_trip(site.trusting())

        os.set_blocking(reader.fileno(), True)
        site.broker.process.terminate()
        lines = [json.loads(it) for it in reader]
    lost = sum(it.get("lost_lines", 0) for it in lines)
    kept = sum(it.get("request") == "DeleteTopics" for it in lines)
    expect("whether lines were lost, and all counted", kept < len(TOPICS) <= kept + lost, True)
