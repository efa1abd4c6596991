"""corelog's own commands as clients."""

from compatibility.support.report import Report, expect, unused_name

from .checks import refused
from .deployment import OPEN, Deployment
from .login import TOKEN, WAYS


def run(deployment: Deployment, report: Report) -> None:
    for way in WAYS:
        with report.check(f"corelog's commands: {way}"):
            round_trip(deployment, deployment.login(way).flags())
    with report.check("corelog's commands: librdkafka's properties, and bench broker"):
        login = deployment.login("SCRAM-SHA-256")
        bench(deployment, [f"--command-config={login.properties(login.librdkafka())}"])
    for case, login in deployment.wrong_logins().items():
        with report.check(f"corelog's commands: {case}"), refused("(?i)log ?in|authenticat"):
            deployment.corelog("topic list", *login.flags())
    with report.check("corelog's commands: a missing ACL"), refused("(?i)ACL|authoriz"):
        deployment.corelog(
            f"produce {deployment.topic('closed-')}", *deployment.login(TOKEN).flags(), stdin="a\n"
        )
    with report.check("corelog's commands: plain text to a TLS port"), refused("TLS"):
        deployment.corelog(f"topic list --bootstrap {deployment.broker.address}")


def round_trip(deployment: Deployment, flags: list[str]) -> None:
    topic = deployment.topic()
    deployment.corelog(f"produce {topic}", *flags, stdin="a\nb\n")
    expect("lines", deployment.corelog(f"consume {topic}", *flags), "a\nb\n")


def bench(deployment: Deployment, flags: list[str]) -> None:
    """It verifies what it wrote."""
    load = "--partitions 1 --batch-size 16KiB --rate 500 --duration 300ms --warm-up 100ms"
    deployment.corelog(f"bench broker --topic {OPEN}{unused_name()} {load}", *flags)
