"""One connection to the listener with SASL."""

from compatibility.support.report import expect

from ..session import Connected, Session

USER, PASSWORD = "ada", "ada's secret"
# How far that listener's port is from the one without security.
SASL_PORT_AFTER = 2


class Caller(Connected):
    def __init__(self, s: Session) -> None:
        super().__init__(s, SASL_PORT_AFTER)

    def log_in(self) -> "Caller":
        self.send("SaslHandshake", {"Mechanism": "PLAIN"})
        answer = self.send("SaslAuthenticate", {"AuthBytes": f"\0{USER}\0{PASSWORD}".encode()})
        expect("the login's error", answer.get("ErrorCode"), 0)
        return self
