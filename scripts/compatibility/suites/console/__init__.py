"""The console's pages in headless Chromium. Screenshots of them are left in .cache/console."""

from collections.abc import Callable, Sequence

from playwright.sync_api import expect

from compatibility.support import broker
from compatibility.support.report import Report

from . import own, standard
from .browser import Commands, Console, console
from .shop import shop


def check_all(it: Console, checks: Sequence[Callable[[Console], None]], report: Report) -> None:
    for check in checks:
        with report.check(check.__name__.replace("_", " ")):
            check(it)


def run(corelog: broker.Corelog, report: Report) -> None:
    with shop(corelog.binary) as (cluster, commands), console(commands) as it:
        check_all(it, standard.CHECKS + own.CHECKS, report)
        with report.check("outages"):
            own.outages(it, cluster)
    with report.check("access, refusals and --read-only"):
        check_access(corelog)


def check_access(corelog: broker.Corelog) -> None:
    corelog.stop()
    corelog.settings += ["authorizer.enabled=true", "allow.everyone.if.no.acl.found=true"]
    corelog.start()
    commands = Commands(corelog.binary, corelog.address)
    commands.run("produce", "payroll", given="secret\n")
    commands.run("user", "add", "ada", "--password-stdin", given="correct horse\n")
    commands.run("acl", "add", "ada", "--consumer", "--topic", "payroll", "--group", "books")
    commands.run("acl", "add", "ANONYMOUS", "--operation", "describe", "--topic", "payroll")
    with console(commands, "--read-only") as it:
        it.open("access")
        expect(it.page.get_by_label("Users")).to_contain_text("SCRAM-SHA-512")
        expect(it.rows("[aria-label=ACLs]")).to_have_count(3)
        it.shows("kafka-configs")
        it.photograph("access")
        it.open("messages", topic="payroll")
        it.shows("Not allowed", "ask the cluster's operator for access")
        it.photograph("refused")
        for path in "topics", "cores", "topic":
            it.open(path, name="payroll")
            it.shows("payroll")
            expect(it.main.locator("[method=post], .danger, [href='topics/new']")).to_have_count(0)


def run_on_kafka(corelog: broker.Corelog, report: Report) -> None:
    with broker.kafka() as address, console(Commands(corelog.binary, address)) as it:
        check_all(it, standard.CHECKS, report)
        with report.check("the other pages"):
            texts = {"": "Healthy", "access": "no authorizer"}
            for path, text in (texts | dict.fromkeys(["cores", "tables"], "not corelog")).items():
                it.open(path)
                it.shows(text)
