"""Each mistake gives one message with its remedy, and nothing shows a secret."""

from collections.abc import Mapping

from confluent_kafka.admin import ConfigResource, ResourceType

from compatibility.clients.client import TIMEOUT
from compatibility.clients.confluent import Confluent, only
from compatibility.clients.kafka_tool import shows
from compatibility.support.report import Report, eventually, expect
from compatibility.support.tier import new_folder
from harness.seaweedfs import WRITER

from .history import EVENTS
from .site import Site

WRONG_SECRET, TOKEN = "a-mistyped-secret", "an-expired-session-token"
CHECK_KEYS = "refuses the credentials .*; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def expect_no_secret(text: str, *secrets: str) -> None:
    shown = [line for line in text.splitlines() if any(it in line for it in secrets)]
    expect("lines with a secret", shown, [])


def described(client: Confluent) -> str:
    """All that DescribeConfigs tells of the broker and of a topic."""
    [broker] = client.admin.list_topics(timeout=TIMEOUT).brokers
    resources = [(ResourceType.BROKER, str(broker)), (ResourceType.TOPIC, EVENTS)]
    answers = [only(client.admin.describe_configs([ConfigResource(*it)])) for it in resources]
    entries = [it for answer in answers for it in answer.values()]
    entries += [synonym for it in entries for synonym in it.synonyms.values()]
    return "\n".join(f"{it.name}={it.value}" for it in entries)


def expect_refusal(site: Site, line: str, changes: Mapping[str, str], message: str) -> None:
    for level in ("warn", "trace"):
        variables = {**site.variables, **changes, "CORELOG_LOG": level}
        done = site.corelog(line, new_folder(site.broker), variables)
        expect("the exit status", done.returncode, 1)
        expect_no_secret(done.stdout + done.stderr, WRITER.secret, WRONG_SECRET, TOKEN)
        shows(done.stderr, f"(?m)^error: .*{message}")
        if level == "warn":
            lines = [it for it in done.stderr.splitlines() if "s3://" in it]
            expect("messages about the store", lines, lines[:1])


def serve(url: str) -> str:
    return f"serve --tier {url} --listen 127.0.0.1:0 --memory 512MiB"


def check_addresses(site: Site, report: Report) -> None:
    cases = {
        "a wrong access key": (site.url, {"AWS_ACCESS_KEY_ID": "nobody"}, CHECK_KEYS),
        "a wrong secret": (site.url, {"AWS_SECRET_ACCESS_KEY": WRONG_SECRET}, CHECK_KEYS),
        "a wrong session token": (site.url, {"AWS_SESSION_TOKEN": TOKEN}, CHECK_KEYS),
        "a missing bucket": ("s3://missing/prod", {}, "has no bucket; create it"),
    }
    for name, (url, changes, message) in cases.items():
        with report.check(f"{name} stops serve and restore, with the remedy"):
            for line in (serve(url), f"restore {url} --data-dir data"):
                expect_refusal(site, line, changes, f"{url} {message}")


def check_other_cluster(site: Site, report: Report) -> None:
    with report.check("another cluster's prefix stops serve, with the remedy"):
        message = f"{site.url} belongs to another cluster; choose another prefix"
        expect_refusal(site, serve(site.url), {}, message)


def check_secrets(site: Site, report: Report) -> None:
    with report.check("neither the log at trace nor DescribeConfigs has the secret key"):
        log, settings = site.broker.log.read_text(), described(site.confluent)
        shows(log, "DEBUG|TRACE")
        shows(settings, f"corelog.tier={site.url}")
        expect_no_secret(log + settings, WRITER.secret)


def check_token(site: Site, report: Report) -> None:
    broker = site.broker
    with report.check("a broker whose session token has expired starts, and does not show it"):
        broker.stop()
        expect_no_secret(broker.log.read_text(), WRITER.secret)
        broker.variables["AWS_SESSION_TOKEN"] = TOKEN
        broker.start()
        remedy = "check AWS_ACCESS_KEY_ID"
        eventually("the log has the remedy", lambda: remedy in broker.log.read_text(), True)
        expect_no_secret(broker.log.read_text() + described(site.confluent), WRITER.secret, TOKEN)
