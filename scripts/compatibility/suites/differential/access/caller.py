"""One connection to the listener with SASL."""

import socket

from compatibility.clients.client import TIMEOUT
from compatibility.support.report import expect

from ..session import Session, exchange

USER, PASSWORD = "ada", "ada's secret"
# How far that listener's port is from the one without security.
SASL_PORT_AFTER = 2


class Caller(Session):
    """Its answers are among those of the session that it comes from."""

    def __init__(self, s: Session) -> None:
        host, port = s.address
        super().__init__(f"{host}:{port + SASL_PORT_AFTER}", s.versions, s.age, s.name)
        self.answers, self.aliases, self.producers = s.answers, s.aliases, s.producers
        self.connection = socket.create_connection(self.address, TIMEOUT)

    def exchange(self, frame: bytes) -> bytes:
        return exchange(self.connection, frame)

    def log_in(self) -> "Caller":
        self.send("SaslHandshake", {"Mechanism": "PLAIN"})
        answer = self.send("SaslAuthenticate", {"AuthBytes": f"\0{USER}\0{PASSWORD}".encode()})
        expect("the login's error", answer.get("ErrorCode"), 0)
        return self

    def close(self) -> None:
        self.connection.close()
