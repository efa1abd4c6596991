"""A broker with all security on, and its administrator."""

import subprocess
from dataclasses import replace
from functools import cache
from urllib.request import ProxyHandler, build_opener

from confluent_kafka.admin import AdminClient, ConfigResource

from compatibility.clients.client import TIMEOUT
from compatibility.support.broker import Corelog
from compatibility.support.report import Report, expect, unused_name
from harness.nodes import free_ports

from .keys import AUDIENCE, Keys
from .login import CERTIFICATE, TOKEN, WITH_PASSWORD, Login

# SCRAM has to escape two of its characters in a name.
USER = "ada,l=1"
PASSWORD = "a pass, word=1"
TABLE = "table"
# Everyone whom `login` gives may produce to, and consume from, whatever begins with this.
OPEN = "open-"


class Deployment:
    def __init__(self, broker: Corelog) -> None:
        self.broker = broker
        self.keys = keys = Keys(broker.folder / "keys")
        port = free_ports(3)
        self.with_certificates, self.redis_port = f"127.0.0.1:{port}", port + 1
        self.metrics_address = f"127.0.0.1:{port + 2}"
        self.login = cache(self.admit)
        own = keys.certify("broker", "/CN=broker")
        self.secrets = [PASSWORD, own.with_suffix(".key").read_text().splitlines()[1]]

        broker.stop()
        data = f"--data-dir={broker.folder / 'data'}"
        self.corelog("user add admin --password-stdin", data, stdin=PASSWORD)
        broker.listener, broker.more_listeners = "SASL_SSL", [f"SSL://{self.with_certificates}"]
        broker.settings += [
            f"corelog.tls.cert={own}",
            f"corelog.tls.key={own.with_suffix('.key')}",
            f"corelog.tls.ca={keys.authority}",
            "ssl.client.auth=required",
            f"sasl.enabled.mechanisms={','.join([*WITH_PASSWORD, TOKEN])}",
            f"sasl.oauthbearer.jwks.endpoint.url={keys.key_set.as_uri()}",
            f"sasl.oauthbearer.expected.audience={AUDIENCE}",
            "authorizer.enabled=true",
            "super.users=User:admin",
            f"corelog.redis.listen=127.0.0.1:{self.redis_port}",
            f"corelog.redis.topic={TABLE}",
            f"corelog.metrics.listen={self.metrics_address}",
        ]
        broker.start()
        self.admin = Login(keys, broker.address, "SCRAM-SHA-256", "admin", PASSWORD)
        # A token is checked much sooner than a password in a debug build.
        self.admin_flags = self.with_token("admin").flags()
        self.add_user(USER)

    def corelog(self, line: str, *more: str, stdin: str = "") -> str:
        command = [str(self.broker.binary), *line.split(), *more]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=TIMEOUT)
        if done.returncode != 0:
            raise RuntimeError(f"corelog {line}: {done.stderr}")
        return done.stdout

    def administer(self, line: str, *more: str, stdin: str = "") -> str:
        return self.corelog(line, *more, *self.admin_flags, stdin=stdin)

    def topic(self, prefix: str = OPEN) -> str:
        name = prefix + unused_name()
        self.administer(f"topic create {name}")
        return name

    def add_user(self, user: str) -> Login:
        self.administer("user add --password-stdin", user, stdin=PASSWORD)
        return replace(self.admin, user=user)

    def with_token(self, user: str, token: str = "") -> Login:
        self.secrets.append(token or self.keys.token(user))
        return replace(self.admin, way=TOKEN, user=user, secret=self.secrets[-1])

    def admit(self, way: str) -> Login:
        login = replace(self.admin, way=way, user=USER)
        if way == TOKEN:
            login = self.with_token("bo")
        elif way == CERTIFICATE:
            path = self.keys.certify("cy", "/C=SE/O=Acme, Inc./OU=Data team/CN=cy")
            name = r"CN=cy,OU=Data team,O=Acme\, Inc.,C=SE"
            login = Login(self.keys, self.with_certificates, way, name, str(path))
        both = f"--producer --consumer --prefixed --topic {OPEN} --group {OPEN}"
        self.administer(f"acl add {both}", login.user)
        return login

    def wrong_logins(self) -> dict[str, Login]:
        logins = {
            f"{way}, a wrong password": replace(self.admin, way=way, secret=f"not {PASSWORD}")
            for way in WITH_PASSWORD
        }
        return logins | {
            "an unknown user": replace(self.admin, user="nobody"),
            "an expired token": self.with_token("bo", self.keys.token("bo", lifetime=-3600)),
            "another's token": self.with_token("bo", self.keys.token("bo", audience="other")),
        }

    def metrics(self) -> str:
        url = f"http://{self.metrics_address}/metrics"
        with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT) as response:
            return str(response.read().decode())

    def described_settings(self) -> str:
        admin = AdminClient(dict(self.admin.librdkafka()))
        (answer,) = admin.describe_configs([ConfigResource("broker", "1")]).values()
        return "\n".join(f"{key}={it.value}" for key, it in answer.result(TIMEOUT).items())

    def check_secrecy(self, report: Report) -> None:
        for name, read, mark in [
            ("metrics", self.metrics, "corelog_"),
            ("described settings", self.described_settings, "corelog.tls.key="),
        ]:
            with report.check(f"no secret is in the {name}"):
                text = read()
                expect(f"whether they have {mark}", mark in text, True)
                expect("the secrets there", [it for it in self.secrets if it in text], [])
        with report.check("no secret is in the log or the data, which is private"):
            data = self.broker.folder / "data"
            self.broker.stop()
            for path in [self.broker.log, *(it for it in data.rglob("*") if it.is_file())]:
                held = path.read_bytes()
                expect(f"secrets in {path}", [it for it in self.secrets if it.encode() in held], [])
            shared = [it for it in [data, *data.rglob("*")] if it.stat().st_mode & 0o077]
            expect("files that others may use", shared, [])
