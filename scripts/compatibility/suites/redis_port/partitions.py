"""What must be atomic is refused whole if it spans partitions. Everything else still works."""

from contextlib import closing

from redis import Redis

from compatibility.support.report import Report, expect, unused_name

from . import library
from .served import HOST, Served
from .wire import Command, Connection

SET_BOTH = b"redis.call('SET', KEYS[1], 'new') redis.call('SET', KEYS[2], 'new')"
SET_UNDECLARED = b"redis.call('SET', KEYS[1], 'new') redis.call('SET', ARGV[1], 'new')"


def run(table: Served, port: int, report: Report) -> None:
    with report.check(f"port {port}: what spans partitions is refused whole"):
        refusals(table, port)
    with Redis(HOST, port) as redis:
        for check in library.values, library.pipeline, library.scan_iter, library.lock:
            with report.check(f"port {port}: redis-py, over partitions: {check.__name__}"):
                check(redis, unused_name())


def refusals(table: Served, port: int) -> None:
    here, there = (table.key_in(it, unused_name().encode()) for it in (0, 1))

    def transaction(*commands: Command) -> list[Command]:
        return [[b"MULTI"], [b"SET", here, b"new"], *commands, [b"EXEC"]]

    spanning: dict[str, list[Command]] = {
        "two writes": transaction([b"HSET", there, b"field", b"new"]),
        "a write and a read": transaction([b"GET", there]),
        "a watched key": [[b"WATCH", there], *transaction()],
        "a flush in a transaction": transaction([b"FLUSHDB"]),
        "a script": [[b"EVAL", SET_BOTH, b"2", here, there]],
        "a script's undeclared key": [[b"EVAL", SET_UNDECLARED, b"1", here, there]],
        "RENAME": [[b"RENAME", here, there]],
        "RENAMENX": [[b"RENAMENX", here, there]],
        "COPY": [[b"COPY", here, there]],
        "MSETNX": [[b"MSETNX", table.key_in(0, here), b"new", there, b"new"]],
    }
    with closing(Connection(port, 2)) as connection:
        connection.call(b"SET", here, b"old")
        size = connection.call(b"DBSIZE")
        for name, commands in spanning.items():
            errors = [it.content for it in connection.pipeline(commands) if it.mark == b"-"]
            expect(f"{name}: the first error", [it.split()[0] for it in errors[:1]], [b"CROSSSLOT"])
            after = connection.pipeline([[b"GET", here], [b"EXISTS", there], [b"DBSIZE"]])
            expect(f"{name}: afterwards", [it.content for it in after], [b"old", 0, size.content])
