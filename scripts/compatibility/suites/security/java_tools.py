"""kafka-acls and kafka-configs, and what their changes do to a producer."""

import re
from dataclasses import replace

from compatibility.clients.kafka_tool import shows, tool
from compatibility.support.report import Report, expect

from . import librdkafka
from .checks import RECORDS, VALUES, refused
from .deployment import PASSWORD, Deployment
from .login import Login

RATE = 50_000


def ask(login: Login, line: str, *more: str) -> str:
    name, *arguments = line.split()
    connection = ["--command-config", str(login.properties(login.java()))]
    return tool(name, "--bootstrap-server", login.address, *connection, *arguments, *more)


def run(deployment: Deployment, report: Report) -> None:
    """The checks build on each other."""
    admin = deployment.admin
    eve = replace(admin, user="eve", way="SCRAM-SHA-512", secret="eves-secret")
    deployment.secrets.append(eve.secret)
    client = librdkafka.connect(eve)
    topic = deployment.topic("eve-")
    user, allowed = "--entity-type users --entity-name eve", "--allow-principal User:eve"

    with report.check("kafka-configs: add a user"):
        credential = f"SCRAM-SHA-512=[iterations=8192,password={eve.secret}]"
        ask(admin, f"configs --alter {user} --add-config {credential}")
        shows(ask(admin, f"configs --describe {user}"), "SCRAM-SHA-512=iterations=8192")
        shows(deployment.administer("user list"), r"eve +SCRAM-SHA-512\n")

    with report.check("kafka-acls: refused to a user"), refused("ClusterAuthorizationException"):
        ask(eve, f"acls --add {allowed} --operation All --cluster")

    prefixed = f"{allowed} --producer --topic eve- --resource-pattern-type prefixed"
    with report.check("kafka-acls: add and list"):
        ask(admin, f"acls --add {prefixed}")
        ask(admin, f"acls --add {allowed} --consumer --topic {topic} --group eve")
        listed = ask(admin, f"acls --list --topic {topic} --resource-pattern-type match")
        operations = sorted(re.findall(r"User:eve, host=\*, operation=(\w+)", listed))
        expect("operations", operations, ["CREATE", "DESCRIBE", "DESCRIBE", "READ", "WRITE"])
        shows(deployment.administer("acl list eve"), r"allow +write +topic +prefixed +eve-")
        client.produce(topic, RECORDS)
        expect("values", client.consume_in_group(topic, "eve", "eager", len(VALUES)), VALUES)

    load = f"producer-perf-test --topic {topic} --record-size 1000 --throughput -1"
    with report.check("a Java transaction, with only the ACLs that it needs"):
        transacting = f"{load} --num-records 10 --transactional-id eve --transaction-duration-ms 50"
        with refused("TransactionalIdAuthorizationException"):
            ask(eve, transacting)
        ask(admin, f"acls --add {allowed} --operation Write --transactional-id eve")
        shows(ask(eve, transacting), "10 records sent")

    with report.check("kafka-configs: a quota throttles a Java producer"):
        ask(admin, f"configs --alter {user} --add-config producer_byte_rate={RATE}")
        shows(ask(admin, f"configs --describe {user}"), f"producer_byte_rate={RATE}")
        metrics = ask(eve, f"{load} --num-records 800 --print-metrics")
        shows(metrics, "800 records sent")
        shows(metrics, r"produce-throttle-time-max\S* +: [1-9]")
        ask(admin, f"configs --alter {user} --delete-config producer_byte_rate")
        metrics = ask(eve, f"{load} --num-records 800 --print-metrics")
        shows(metrics, r"produce-throttle-time-max\S* +: 0")

    with report.check("kafka-acls: remove"):
        ask(admin, f"acls --remove --force {prefixed}")
        with refused("TOPIC_AUTHORIZATION_FAILED"):
            client.produce(topic, RECORDS)

    with report.check("kafka-configs: delete a user"):
        ask(admin, f"configs --alter {user} --delete-config SCRAM-SHA-512")
        expect("the error", librdkafka.first_error(eve), "_AUTHENTICATION")

    with report.check("kafka-configs: a broker's settings show no secret"):
        described = ask(admin, "configs --describe --all --broker 1")
        shows(described, "sasl.enabled.mechanisms=PLAIN")
        expect("whether they hold one", PASSWORD in described or "PRIVATE" in described, False)
