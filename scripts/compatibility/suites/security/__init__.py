"""TLS, logins, ACLs and quotas, under real clients. All keys are made at run time."""

from compatibility.support.broker import Corelog
from compatibility.support.report import Report

from . import (
    audit,
    commands,
    franz,
    java,
    java_tools,
    keytool_stores,
    librdkafka,
    openssl_files,
    redis_cli,
)
from .deployment import Deployment
from .site import Site


def run(broker: Corelog, report: Report) -> None:
    deployment = Deployment(broker)
    for subject in librdkafka, franz, redis_cli, commands:
        subject.run(deployment, report)
    deployment.check_secrecy(report)
    site = Site(deployment)
    openssl_files.run(site, report)
    audit.run(site, report)


def run_java(broker: Corelog, report: Report) -> None:
    deployment = Deployment(broker)
    for subject in java, java_tools:
        subject.run(deployment, report)
    deployment.check_secrecy(report)
    keytool_stores.run(Site(deployment), report)
