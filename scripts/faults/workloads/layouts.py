"""The ways to keep a register, which holds one number, in Redis.

All but the first keep two copies of the number, so a reader notices a write that is half done.
"""

from collections.abc import Sequence
from typing import Any

from harness import resp

# Sets both copies to ARGV[2] if both are ARGV[1]. Returns what they were.
COMPARE_AND_SET = """
local found = {redis.call('GET', KEYS[1]) or '0', redis.call('HGET', KEYS[2], 'copy') or '0'}
if found[1] == ARGV[1] and found[2] == ARGV[1] then
    redis.call('SET', KEYS[1], ARGV[2])
    redis.call('HSET', KEYS[2], 'copy', ARGV[2])
end
return found
"""


class Aborted(Exception):
    """EXEC ran nothing, because of WATCH."""


class Torn(Exception):
    """The copies differ."""


def send(connection: resp.Connection, *commands: Sequence[object]) -> list[Any]:
    return connection.pipeline([[str(it).encode() for it in words] for words in commands])


def transact(connection: resp.Connection, *commands: Sequence[object]) -> list[Any]:
    replies: list[Any] | None = send(connection, ["MULTI"], *commands, ["EXEC"])[-1]
    if replies is None:
        raise Aborted
    return replies


def number(copies: Sequence[bytes | None]) -> int:
    """An absent copy is 0."""
    first, *others = (int(it or 0) for it in copies)
    if any(it != first for it in others):
        raise Torn(copies)
    return first


class String:
    """Uses only commands that every release has."""

    writes: Sequence[str] = ["SET", "INCR", "INCR"]

    def __init__(self, key: str) -> None:
        self.name = self.key = key

    def get(self, connection: resp.Connection) -> int:
        return number(send(connection, ["GET", self.key]))

    def set(self, connection: resp.Connection, value: int) -> None:
        send(connection, ["SET", self.key, value])

    def incr(self, connection: resp.Connection) -> int:
        return number(send(connection, ["INCR", self.key]))


class Hash:
    """Two fields of one hash."""

    writes: Sequence[str] = ["SET", "INCR", "INCR", "DEL"]

    def __init__(self, key: str) -> None:
        self.name = self.key = key

    def get(self, connection: resp.Connection) -> int:
        (flat,) = send(connection, ["HGETALL", self.key])
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        return number([fields.get(b"a"), fields.get(b"b")])

    def set(self, connection: resp.Connection, value: int) -> None:
        send(connection, ["HSET", self.key, "a", value, "b", value])

    def incr(self, connection: resp.Connection) -> int:
        return number(transact(connection, *(["HINCRBY", self.key, it, 1] for it in "ab")))

    def clear(self, connection: resp.Connection) -> None:
        send(connection, ["DEL", self.key])


class Pair:
    """A string and a hash's field, which transactions and a script keep equal."""

    writes: Sequence[str] = ["SET", "INCR", "WATCH", "WATCH", "EVAL", "EVAL"]

    def __init__(self, string: str, hash: str) -> None:
        self.name, self.string, self.hash = string, string, hash

    def get(self, connection: resp.Connection) -> int:
        return number(transact(connection, ["GET", self.string], ["HGET", self.hash, "copy"]))

    def set(self, connection: resp.Connection, value: int) -> None:
        transact(connection, ["SET", self.string, value], ["HSET", self.hash, "copy", value])

    def incr(self, connection: resp.Connection) -> int:
        return number(
            transact(connection, ["INCR", self.string], ["HINCRBY", self.hash, "copy", 1])
        )

    def watch(self, connection: resp.Connection, key: str) -> int:
        """Every write changes both keys, so watching either is enough."""
        return number(send(connection, ["WATCH", key], ["GET", self.string])[1:])

    def compare_and_set(self, connection: resp.Connection, expected: int, value: int) -> int:
        """Returns the number that it found."""
        script = ["EVAL", COMPARE_AND_SET, 2, self.string, self.hash, expected, value]
        return number(send(connection, script)[0])


class Flushed(Pair):
    """A pair that has a database to itself. The caller selects it."""

    writes: Sequence[str] = ["SET", "INCR", "INCR", "WATCH", "FLUSHDB"]

    def __init__(self, string: str, hash: str, database: int) -> None:
        super().__init__(string, hash)
        self.name, self.database = f"database-{database}", database

    def clear(self, connection: resp.Connection) -> None:
        send(connection, ["FLUSHDB"])


Layout = String | Hash | Pair
