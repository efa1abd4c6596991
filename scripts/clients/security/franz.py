"""franz-go with each login."""

from contextlib import closing

from .. import driver
from ..report import Report
from .checks import missing_acls, refused, round_trip
from .login import TOKEN, WAYS, Login
from .site import Site


def run(site: Site, report: Report) -> None:
    with closing(driver.franz_go(site.broker.address)) as client:

        def become(login: Login) -> None:
            client.connect_with(login.librdkafka() | {"token": login.secret})

        for way in WAYS:
            with report.check(f"franz-go: {way}"):
                become(site.login(way))
                round_trip(site, client)
        for case, login in site.wrong_logins().items():
            become(login)
            with report.check(f"franz-go: {case}"), refused("SASL_AUTHENTICATION_FAILED"):
                client.partition_counts()
        with report.check("franz-go: missing ACLs"):
            become(site.login(TOKEN))
            missing_acls(site, client, "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED")
