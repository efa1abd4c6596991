"""franz-go with each login."""

from contextlib import closing

from compatibility.clients import driver
from compatibility.support.report import Report

from .checks import missing_acls, refused, round_trip
from .deployment import Deployment
from .login import TOKEN, WAYS, Login


def run(deployment: Deployment, report: Report) -> None:
    with closing(driver.franz_go(deployment.broker.address)) as client:

        def become(login: Login) -> None:
            client.connect_with(login.librdkafka() | {"token": login.secret})

        for way in WAYS:
            with report.check(f"franz-go: {way}"):
                become(deployment.login(way))
                round_trip(deployment, client)
        for case, login in deployment.wrong_logins().items():
            become(login)
            with report.check(f"franz-go: {case}"), refused("SASL_AUTHENTICATION_FAILED"):
                client.partition_counts()
        with report.check("franz-go: missing ACLs"):
            become(deployment.login(TOKEN))
            missing_acls(
                deployment, client, "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED"
            )
