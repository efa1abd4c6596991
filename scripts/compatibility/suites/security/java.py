"""The Java client with each login, and corelog's commands with the same properties."""

from contextlib import closing

from compatibility.clients import driver
from compatibility.support.report import Report

from . import commands
from .checks import RECORDS, missing_acls, refused, round_trip
from .deployment import Deployment
from .login import CERTIFICATE, TOKEN, WAYS


def run(deployment: Deployment, report: Report) -> None:
    with closing(driver.java(deployment.broker.address, log_level="off")) as client:
        for way in WAYS:
            login = deployment.login(way)
            settings = login.java()
            for version, protocol in ("TLSv1.2", "eager"), ("TLSv1.3", "consumer"):
                with report.check(f"Java: {way}, {version}"):
                    client.connect_with(settings | {"ssl.enabled.protocols": version})
                    round_trip(deployment, client, protocol)
            with report.check(f"corelog's commands with those properties: {way}"):
                flags = [f"--command-config={login.properties(settings)}"]
                commands.round_trip(deployment, flags)
                commands.bench(deployment, flags)
        topic = deployment.topic()
        for case, login in deployment.wrong_logins().items():
            client.connect_with(login.java())
            with report.check(f"Java: {case}"), refused("SaslAuthenticationException"):
                client.produce(topic, RECORDS[:1])
        with report.check("Java: no certificate"), refused("SslAuthenticationException"):
            settings = deployment.login(CERTIFICATE).java()
            client.connect_with({key: it for key, it in settings.items() if "keystore" not in key})
            client.produce(topic, RECORDS[:1])
        with report.check("Java: missing ACLs"):
            client.connect_with(deployment.login(TOKEN).java())
            missing_acls(
                deployment, client, "TopicAuthorizationException", "GroupAuthorizationException"
            )
