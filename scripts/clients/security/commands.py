"""corelog's own commands as clients."""

from ..report import Report, expect, unused_name
from .checks import refused
from .login import TOKEN, WAYS
from .site import OPEN, Site


def run(site: Site, report: Report) -> None:
    for way in WAYS:
        with report.check(f"corelog's commands: {way}"):
            round_trip(site, site.login(way).flags())
    with report.check("corelog's commands: librdkafka's properties, and bench broker"):
        login = site.login("SCRAM-SHA-256")
        bench(site, [f"--command-config={login.properties(login.librdkafka())}"])
    for case, login in site.wrong_logins().items():
        with report.check(f"corelog's commands: {case}"), refused("(?i)log ?in|authenticat"):
            site.corelog("topic list", *login.flags())
    with report.check("corelog's commands: a missing ACL"), refused("(?i)ACL|authoriz"):
        site.corelog(f"produce {site.topic('closed-')}", *site.login(TOKEN).flags(), stdin="a\n")
    with report.check("corelog's commands: plain text to a TLS port"), refused("TLS"):
        site.corelog(f"topic list --bootstrap {site.broker.address}")


def round_trip(site: Site, flags: list[str]) -> None:
    topic = site.topic()
    site.corelog(f"produce {topic}", *flags, stdin="a\nb\n")
    expect("lines", site.corelog(f"consume {topic}", *flags), "a\nb\n")


def bench(site: Site, flags: list[str]) -> None:
    """It verifies what it wrote."""
    load = "--partitions 1 --batch-size 16KiB --rate 500 --duration 300ms --warm-up 100ms"
    site.corelog(f"bench broker --topic {OPEN}{unused_name()} {load}", *flags)
