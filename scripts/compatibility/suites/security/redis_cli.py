"""redis-cli on a Redis port with TLS and AUTH."""

import os
import subprocess

from compatibility.clients.client import TIMEOUT
from compatibility.clients.kafka_tool import shows
from compatibility.support.report import Report
from harness.workspace import apt_install

from .deployment import PASSWORD, TABLE, Deployment


def run(deployment: Deployment, report: Report) -> None:
    apt_install("redis-cli=redis-tools")

    def ask(line: str, password: str | None = PASSWORD) -> str:
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(deployment.redis_port), "--tls"]
        command += ["--cacert", str(deployment.keys.authority), *line.split()]
        environment = {"PATH": os.environ["PATH"]}
        environment |= {"REDISCLI_AUTH": password} if password else {}
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=TIMEOUT
        )
        return done.stderr + done.stdout

    with report.check("redis-cli: no login, and a wrong one"):
        shows(ask("get key", None), "^NOAUTH")
        shows(ask("--user admin get key", "wrong"), "(?s)WRONGPASS.*NOAUTH")
    with report.check("redis-cli: a super user, in RESP2 and RESP3"):
        shows(ask("--user admin set key value"), "^OK\n$")
        shows(ask("--user admin -3 get key"), "^value\n$")
    with report.check("redis-cli: the topic's ACLs"):
        deployment.add_user("flo")
        shows(ask("--user flo get key"), "^NOPERM")
        deployment.administer(f"acl add flo --operation read --topic {TABLE}")
        shows(ask("--user flo get key"), "^value\n$")
        shows(ask("--user flo set key other"), "^NOPERM")
        deployment.administer(f"acl add flo --operation write --topic {TABLE}")
        shows(ask("--user flo set key other"), "^OK\n$")
