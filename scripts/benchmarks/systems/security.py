"""A certificate and users, made anew for each run."""

import secrets
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.workspace import require


class Certificate:
    """For 127.0.0.1, with an RSA key of 2,048 bits, and the authority that signed it."""

    def __init__(self, folder: Path) -> None:
        require("openssl")
        self.authority, self.file, self.key = (folder / f"{it}.pem" for it in ("ca", "cert", "key"))
        new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        for command in (
            f"{new} -subj /CN=authority -keyout ca-key.pem -out ca.pem",
            f"{new} -subj /CN=broker -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ):
            done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"cannot make a certificate; it takes OpenSSL 3:\n{done.stderr}")
        # Kafka wants both in one file.
        self.with_key = folder / "keystore.pem"
        self.with_key.write_text(self.key.read_text() + self.file.read_text())

    def context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.authority)

    def java_trust(self) -> list[str]:
        return ["ssl.truststore.type=PEM", f"ssl.truststore.location={self.authority}"]


@dataclass(frozen=True)
class User:
    name: str
    password: str
    password_file: Path

    @staticmethod
    def add(binary: Path, data: Path, name: str) -> "User":
        """To the data directory of a broker that is not running."""
        user = User(name, secrets.token_hex(12), data.with_name(f"{name}.password"))
        user.password_file.write_text(user.password)
        command = [str(binary), "user", "add", name, "--data-dir", str(data), "--password-stdin"]
        done = subprocess.run(command, input=user.password, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"cannot add the user {name}:\n{done.stderr}")
        return user

    def flags(self) -> list[str]:
        return ["--user", self.name, "--password-file", str(self.password_file)]
