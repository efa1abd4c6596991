"""Many clients that connect, shake hands and log in at once, from one thread."""

import select
import socket
import ssl
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from functools import partial
from typing import TypeVar

from benchmarks.systems import sasl
from benchmarks.systems.security import User
from benchmarks.systems.system import TIMEOUT
from harness import wire

T = TypeVar("T")
# Yields the events that its socket waits for.
Task = Generator[int, None, T]


class Crowd:
    def __init__(self, port: int, user: User, size: int) -> None:
        self.port, self.user, self.size = port, user, size
        # Checking the certificate would cost only this side, and so thin the crowd out.
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    def wave(self, mechanism: str) -> None:
        """Returns when all have logged in and left. One that is refused fails the wave."""
        with ExitStack() as stack, select.epoll() as poller:
            tasks: dict[int, Task[None]] = {}
            for _ in range(self.size):
                plain = socket.create_connection(("127.0.0.1", self.port), TIMEOUT)
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                plain.setblocking(False)
                link = self.tls.wrap_socket(plain, do_handshake_on_connect=False)
                tasks[link.fileno()] = self.log_in(stack.enter_context(link), mechanism)
                poller.register(link, select.EPOLLOUT)
            while tasks:
                if not (events := poller.poll(TIMEOUT)):
                    raise TimeoutError(f"{len(tasks)} logins have no answer; see the broker's log")
                for descriptor, _ in events:
                    if awaited := next(tasks[descriptor], None):
                        poller.modify(descriptor, awaited)
                    else:
                        poller.unregister(descriptor)
                        del tasks[descriptor]

    def log_in(self, link: ssl.SSLSocket, mechanism: str) -> Task[None]:
        yield from when_ready(link.do_handshake)
        steps = sasl.conversation(mechanism, self.user)
        request = next(steps)
        with suppress(StopIteration):
            while True:
                yield from when_ready(partial(link.send, wire.frame(*request)))
                request = steps.send((yield from response(link)))


def response(link: ssl.SSLSocket) -> Task[bytes]:
    frame = b""
    yield select.EPOLLIN
    while len(frame) < 4 + int.from_bytes(frame[:4]):
        if not (part := (yield from when_ready(partial(link.recv, 4096)))):
            raise ConnectionError("the broker closed the connection; see its log")
        frame += part
    return frame[8:]


def when_ready(action: Callable[[], T]) -> Task[T]:
    while True:
        try:
            return action()
        except ssl.SSLWantReadError:
            yield select.EPOLLIN
        except ssl.SSLWantWriteError:
            yield select.EPOLLOUT
