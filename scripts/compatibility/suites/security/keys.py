"""An authority, its certificates and signed tokens, made with openssl and keytool."""

import base64
import json
import subprocess
import time
from functools import cached_property
from pathlib import Path

from harness.workspace import apt_install

AUDIENCE = "corelog"
STORE_PASSWORD = "store-secret"


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Keys:
    def __init__(self, folder: Path) -> None:
        apt_install("openssl")
        folder.mkdir()
        self.folder = folder
        self.authority = folder / "ca.pem"
        self.request("ca", "/CN=Compat authority")
        self.key_set = folder / "keys.json"
        self.call("openssl genrsa -out tokens.key 2048")
        modulus = self.call("openssl rsa -in tokens.key -noout -modulus").decode().split("=")[1]
        key = {"kty": "RSA", "kid": "1", "e": "AQAB", "n": encoded(bytes.fromhex(modulus))}
        self.key_set.write_text(json.dumps({"keys": [key]}))

    def call(self, line: str, *more: str, stdin: bytes = b"") -> bytes:
        command = [*line.split(), *more]
        done = subprocess.run(command, cwd=self.folder, input=stdin, capture_output=True)
        if done.returncode != 0:
            raise RuntimeError(f"{line}: {(done.stdout + done.stderr).decode()}")
        return done.stdout

    def request(self, name: str, subject: str, more: str = "") -> None:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key"
        self.call(f"openssl req -x509 -days 2 {key} -out {name}.pem {more} -subj", subject)

    def certify(self, name: str, subject: str) -> Path:
        """Gives the certificate. Its key is beside it, and ends in `.key`."""
        extensions = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        self.request(name, subject, f"-CA ca.pem -CAkey ca.key {extensions}")
        return self.folder / f"{name}.pem"

    def token(self, user: str, lifetime: int = 3600, audience: str = AUDIENCE) -> str:
        now = int(time.time())
        claims = {"sub": user, "aud": audience, "iat": now - 7200, "exp": now + lifetime}
        header = {"alg": "RS256", "typ": "JWT", "kid": "1"}
        signed = ".".join(encoded(json.dumps(it).encode()) for it in (header, claims))
        signature = self.call("openssl dgst -sha256 -sign tokens.key", stdin=signed.encode())
        return f"{signed}.{encoded(signature)}"

    @cached_property
    def truststore(self) -> Path:
        store = f"-keystore trust.p12 -storetype PKCS12 -storepass {STORE_PASSWORD}"
        self.call(f"keytool -importcert -noprompt -file ca.pem {store}")
        return self.folder / "trust.p12"

    def keystore(self, certificate: Path) -> Path:
        name = certificate.stem
        files = f"-in {name}.pem -inkey {name}.key -out {name}.p12"
        self.call(f"openssl pkcs12 -export {files} -passout pass:{STORE_PASSWORD}")
        return certificate.with_suffix(".p12")
