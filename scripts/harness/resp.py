"""A minimal Redis client: it never sends a command a second time."""

import socket
from collections.abc import Sequence
from typing import Any


class Refused(Exception):
    """An error reply."""


def command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(it), it) for it in words)


class Connection:
    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.socket = socket.create_connection((host, port), timeout)
        self.replies = self.socket.makefile("rb")

    def ask(self, *words: bytes) -> Any:
        return self.pipeline([words])[0]

    def pipeline(self, commands: Sequence[Sequence[bytes]]) -> list[Any]:
        """Each reply is bytes, a list or None. After an OSError, close the connection.

        The first error, even within a list, is raised once all replies have been read.
        """
        self.socket.sendall(b"".join(command(*it) for it in commands))
        errors: list[str] = []
        replies = [self.read(errors) for _ in commands]
        if errors:
            raise Refused(errors[0])
        return replies

    def read(self, errors: list[str]) -> Any:
        line = self.replies.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("the server closed the connection")
        kind, text = line[:1], line[1:-2]
        if kind == b"-":
            errors.append(text.decode())
        if kind not in b"$*":
            return text
        if (size := int(text)) < 0:
            return None
        if kind == b"*":
            return [self.read(errors) for _ in range(size)]
        if len(value := self.replies.read(size + 2)) < size + 2:
            raise ConnectionError("the server closed the connection within a reply")
        return value[:size]

    def close(self) -> None:
        self.replies.close()
        self.socket.close()
