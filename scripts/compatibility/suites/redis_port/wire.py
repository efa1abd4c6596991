"""A connection that keeps the type of each reply, which a client library would hide."""

import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

from compatibility.clients.client import TIMEOUT
from harness import resp

from .served import HOST

Command = Sequence[bytes]


class Reply(NamedTuple):
    # The reply's first byte.
    mark: bytes
    content: Any


class Connection:
    def __init__(self, port: int, protocol: int) -> None:
        self.socket = socket.create_connection((HOST, port), TIMEOUT)
        self.input = self.socket.makefile("rb")
        self.call(b"HELLO", b"%d" % protocol)

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def call(self, *command: bytes) -> Reply:
        return self.pipeline([command])[0]

    def pipeline(self, commands: Sequence[Command]) -> list[Reply]:
        self.socket.sendall(b"".join(resp.command(*it) for it in commands))
        return [self.read() for _ in commands]

    def read(self) -> Reply:
        line = self.input.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError(f"the server's answer ends with {line!r}")
        mark, rest = line[:1], line[1:-2]
        if mark in b"$=" and int(rest) >= 0:
            return Reply(mark, self.input.read(int(rest) + 2)[:-2])
        if mark in b"*%~" and int(rest) >= 0:
            return Reply(mark, [self.read() for _ in range(int(rest) * (2 if mark == b"%" else 1))])
        return Reply(mark, int(rest) if mark in b":$*" else rest)
