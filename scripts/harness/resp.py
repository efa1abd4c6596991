"""A minimal Redis client: one command at a time, which is never sent a second time."""

import socket


class Refused(Exception):
    """An error reply."""


def command(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(it), it) for it in words)


class Connection:
    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.socket = socket.create_connection((host, port), timeout)
        self.replies = self.socket.makefile("rb")

    def ask(self, *words: bytes) -> bytes | None:
        """A status, a number, a string or nil. After an OSError, close the connection."""
        self.socket.sendall(command(*words))
        line = self.replies.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("the server closed the connection")
        kind, text = line[:1], line[1:-2]
        if kind == b"-":
            raise Refused(text.decode())
        if kind != b"$":
            return text
        if (size := int(text)) < 0:
            return None
        if len(value := self.replies.read(size + 2)) < size + 2:
            raise ConnectionError("the server closed the connection within a reply")
        return value[:size]

    def close(self) -> None:
        self.replies.close()
        self.socket.close()
