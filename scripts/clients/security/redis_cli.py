"""redis-cli on a Redis port with TLS and AUTH."""

import os
import subprocess

from ..client import PATIENCE, require
from ..kafka_tool import shows
from ..report import Report
from .site import PASSWORD, TABLE, Site


def run(site: Site, report: Report) -> None:
    require("redis-cli=redis-tools")

    def ask(line: str, password: str | None = PASSWORD) -> str:
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(site.redis_port), "--tls"]
        command += ["--cacert", str(site.keys.authority), *line.split()]
        environment = {"PATH": os.environ["PATH"]}
        environment |= {"REDISCLI_AUTH": password} if password else {}
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
        return done.stderr + done.stdout

    with report.check("redis-cli: no login, and a wrong one"):
        shows(ask("get key", None), "^NOAUTH")
        shows(ask("--user admin get key", "wrong"), "(?s)WRONGPASS.*NOAUTH")
    with report.check("redis-cli: a super user, in RESP2 and RESP3"):
        shows(ask("--user admin set key value"), "^OK\n$")
        shows(ask("--user admin -3 get key"), "^value\n$")
    with report.check("redis-cli: the topic's ACLs"):
        site.add_user("flo")
        shows(ask("--user flo get key"), "^NOPERM")
        site.administer(f"acl add flo --operation read --topic {TABLE}")
        shows(ask("--user flo get key"), "^value\n$")
        shows(ask("--user flo set key other"), "^NOPERM")
        site.administer(f"acl add flo --operation write --topic {TABLE}")
        shows(ask("--user flo set key other"), "^OK\n$")
