"""The client's side of a login, without I/O."""

import hashlib
import hmac
import secrets
import struct
from base64 import b64decode, b64encode
from collections.abc import Generator
from contextlib import suppress
from functools import cache

from harness import wire

from .security import User

HANDSHAKE, AUTHENTICATE = 17, 36
SCRAM, PLAIN = "SCRAM-SHA-512", "PLAIN"

# Yields a request's key, version and body, and is sent the body of the response.
Request = tuple[int, int, bytes]
Conversation = Generator[Request, bytes, None]


def conversation(mechanism: str, user: User) -> Conversation:
    wire.check(f"use {mechanism}", (yield HANDSHAKE, 1, wire.string(mechanism)), 0)
    if mechanism == PLAIN:
        yield from say(f"\0{user.name}\0{user.password}")
        return
    first = f"n={user.name},r={secrets.token_hex(16)}"
    challenge = yield from say(f"n,,{first}")
    nonce, salt, iterations = (it[2:] for it in challenge.split(",")[:3])
    client_key, server_key = keys(user.password, salt, int(iterations))
    last = f"c=biws,r={nonce}"
    transcript = f"{first},{challenge},{last}".encode()
    signature = sign(hashlib.sha512(client_key).digest(), transcript)
    proof = (int.from_bytes(client_key) ^ int.from_bytes(signature)).to_bytes(len(signature))
    verdict = yield from say(f"{last},p={b64encode(proof).decode()}")
    if b64decode(verdict.removeprefix("v=")) != sign(server_key, transcript):
        raise ConnectionError("the broker's signature is wrong; run its tests")


def say(message: str) -> Generator[Request, bytes, str]:
    response = yield AUTHENTICATE, 0, struct.pack(">i", len(message)) + message.encode()
    wire.check("log in", response, 0)
    fields = wire.Fields(response)
    _error, _text = fields.number(2), fields.string()
    return fields.read(fields.number()).decode()


def sign(key: bytes, text: bytes) -> bytes:
    return hmac.digest(key, text, "sha512")


@cache
def keys(password: str, salt: str, iterations: int) -> tuple[bytes, bytes]:
    """The costly step, whose result RFC 5802 lets a client keep."""
    salted = hashlib.pbkdf2_hmac("sha512", password.encode(), b64decode(salt), iterations)
    return sign(salted, b"Client Key"), sign(salted, b"Server Key")


def log_in(connection: wire.Connection, user: User) -> None:
    steps = conversation(SCRAM, user)
    request = next(steps)
    with suppress(StopIteration):
        while True:
            request = steps.send(connection.call(*request))
