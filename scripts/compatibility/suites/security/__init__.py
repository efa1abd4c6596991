"""TLS, logins, ACLs and quotas, under real clients. All keys are made at run time."""

from compatibility.support.broker import Corelog
from compatibility.support.report import Report

from . import commands, franz, java, java_tools, librdkafka, redis_cli
from .deployment import Deployment


def run(broker: Corelog, report: Report) -> None:
    deployment = Deployment(broker)
    for subject in librdkafka, franz, redis_cli, commands:
        subject.run(deployment, report)
    deployment.check_secrecy(report)


def run_java(broker: Corelog, report: Report) -> None:
    deployment = Deployment(broker)
    for subject in java, java_tools:
        subject.run(deployment, report)
    deployment.check_secrecy(report)
