"""The Java client with each login, and corelog's commands with the same properties."""

from contextlib import closing

from .. import driver
from ..report import Report
from . import commands
from .checks import RECORDS, missing_acls, refused, round_trip
from .login import CERTIFICATE, TOKEN, WAYS
from .site import Site


def run(site: Site, report: Report) -> None:
    with closing(driver.java(site.broker.address, log_level="off")) as client:
        for way in WAYS:
            login = site.login(way)
            settings = login.java()
            for version, protocol in ("TLSv1.2", "eager"), ("TLSv1.3", "consumer"):
                with report.check(f"Java: {way}, {version}"):
                    client.connect_with(settings | {"ssl.enabled.protocols": version})
                    round_trip(site, client, protocol)
            with report.check(f"corelog's commands with those properties: {way}"):
                flags = [f"--command-config={login.properties(settings)}"]
                commands.round_trip(site, flags)
                commands.bench(site, flags)
        topic = site.topic()
        for case, login in site.wrong_logins().items():
            client.connect_with(login.java())
            with report.check(f"Java: {case}"), refused("SaslAuthenticationException"):
                client.produce(topic, RECORDS[:1])
        with report.check("Java: no certificate"), refused("SslAuthenticationException"):
            settings = site.login(CERTIFICATE).java()
            client.connect_with({key: it for key, it in settings.items() if "keystore" not in key})
            client.produce(topic, RECORDS[:1])
        with report.check("Java: missing ACLs"):
            client.connect_with(site.login(TOKEN).java())
            missing_acls(site, client, "TopicAuthorizationException", "GroupAuthorizationException")
