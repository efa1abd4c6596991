"""TLS, logins, ACLs and quotas, under real clients. All keys are made at run time."""

from ..broker import Corelog
from ..report import Report
from . import commands, franz, java, java_tools, librdkafka, redis_cli
from .site import Site


def run(broker: Corelog, report: Report) -> None:
    site = Site(broker)
    for subject in librdkafka, franz, redis_cli, commands:
        subject.run(site, report)
    site.check_secrecy(report)


def run_java(broker: Corelog, report: Report) -> None:
    site = Site(broker)
    for subject in java, java_tools:
        subject.run(site, report)
    site.check_secrecy(report)
