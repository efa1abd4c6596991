"""A way to connect as someone, in the settings of each client."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from .keys import STORE_PASSWORD, Keys

WITH_PASSWORD = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
TOKEN, CERTIFICATE = "OAUTHBEARER", "certificate"
WAYS = [*WITH_PASSWORD, TOKEN, CERTIFICATE]
MODULES = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class Login:
    keys: Keys
    address: str
    way: str
    user: str
    # A password, a token, or the path of a certificate.
    secret: str

    def file(self, text: str) -> Path:
        path = self.keys.folder / uuid.uuid4().hex
        path.write_text(text)
        return path

    def properties(self, settings: dict[str, str]) -> Path:
        return self.file("".join(f"{key}={value}\n" for key, value in settings.items()))

    def shared(self) -> dict[str, str]:
        login = {"security.protocol": "SASL_SSL", "sasl.mechanism": self.way}
        security = {"security.protocol": "SSL"} if self.way == CERTIFICATE else login
        return {"bootstrap.servers": self.address, **security}

    def librdkafka(self) -> dict[str, str]:
        """A token is not among them: the library asks for it."""
        settings = self.shared() | {"ssl.ca.location": str(self.keys.authority)}
        if self.way == CERTIFICATE:
            key = str(Path(self.secret).with_suffix(".key"))
            settings |= {"ssl.certificate.location": self.secret, "ssl.key.location": key}
        elif self.way in WITH_PASSWORD:
            settings |= {"sasl.username": self.user, "sasl.password": self.secret}
        return settings

    def java(self) -> dict[str, str]:
        settings = self.shared() | store("truststore", self.keys.truststore)
        if self.way == CERTIFICATE:
            return settings | store("keystore", self.keys.keystore(Path(self.secret)))
        if self.way == TOKEN:
            prefix = f"{MODULES}.oauthbearer.OAuthBearerLogin"
            return settings | {
                "sasl.jaas.config": f"{prefix}Module required;",
                "sasl.login.callback.handler.class": f"{prefix}CallbackHandler",
                "sasl.oauthbearer.token.endpoint.url": self.file(self.secret).as_uri(),
            }
        module = "plain.PlainLoginModule" if self.way == "PLAIN" else "scram.ScramLoginModule"
        options = f'username="{self.user}" password="{self.secret}"'
        return settings | {"sasl.jaas.config": f"{MODULES}.{module} required {options};"}

    def flags(self) -> list[str]:
        """For corelog's commands."""
        flags = [f"--bootstrap={self.address}", f"--tls-ca={self.keys.authority}"]
        if self.way == CERTIFICATE:
            key = Path(self.secret).with_suffix(".key")
            return [*flags, f"--tls-cert={self.secret}", f"--tls-key={key}"]
        secret = self.file(self.secret)
        if self.way == TOKEN:
            return [*flags, f"--token-file={secret}"]
        login = [f"--user={self.user}", f"--password-file={secret}", f"--mechanism={self.way}"]
        return flags + login


def store(kind: str, path: Path) -> dict[str, str]:
    settings = {"location": str(path), "password": STORE_PASSWORD, "type": "PKCS12"}
    return {f"ssl.{kind}.{key}": value for key, value in settings.items()}
