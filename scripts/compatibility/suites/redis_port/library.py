"""redis-py, in both versions of the protocol."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from redis import Redis, ResponseError, WatchError
from redis.exceptions import LockNotOwnedError

from compatibility.clients.client import TIMEOUT
from compatibility.support.report import Report, eventually, expect, unused_name

from .served import HOST


def run(port: int, report: Report) -> None:
    checks = [handshake, values, pipeline, scan_iter, expiry, refusals, hashes, lock]
    checks += [transaction, watch, racing_transactions, script, databases, descriptions]
    for protocol in (2, 3):
        with Redis(HOST, port, protocol=protocol, client_name="compat") as redis:
            for check in checks:
                with report.check(f"port {port}: redis-py, RESP{protocol}: {check.__name__}"):
                    check(redis, unused_name())


def handshake(redis: Redis, _: str) -> None:
    expect("PING", redis.ping(), True)
    expect("the name", redis.client_getname() in ("compat", b"compat"), True)
    expect("the role", redis.info()["role"], "master")
    expect("CONFIG GET", redis.config_get("appendfsync"), {"appendfsync": "always"})


def values(redis: Redis, key: str) -> None:
    large = bytes(range(256)) * 2000
    expect("SET NX", [redis.set(key, it, nx=True) for it in (large, b"second")], [True, None])
    expect("SET GET", redis.set(key, "", get=True), large)
    expect("MSET", redis.mset({f"{key}:a": 1, f"{key}:b": 2}), True)
    expect("INCRBYFLOAT", redis.incrbyfloat(f"{key}:a", 0.5), 1.5)
    keys = [key, f"{key}:a", f"{key}:b", f"{key}:c"]
    expect("MGET", redis.mget(keys), [b"", b"1.5", b"2", None])
    expect("DEL, then EXISTS", [redis.delete(*keys), redis.exists(*keys)], [3, 0])


def pipeline(redis: Redis, key: str) -> None:
    """Each read sees the write before it, whichever partitions they have."""
    batch, expected = redis.pipeline(transaction=False), list[object]()
    for step in range(500):
        batch.incr(f"{key}:{step % 10}")
        batch.get(f"{key}:{step % 10}")
        expected += [step // 10 + 1, b"%d" % (step // 10 + 1)]
    expect("replies", batch.execute(), expected)


def scan_iter(redis: Redis, key: str) -> None:
    """A key that is there throughout comes once, although the keys behind the cursor go."""
    keys = [f"{key}:{it:03}".encode() for it in range(200)]
    redis.mset(dict.fromkeys(keys, "x"))
    seen = []
    for found in redis.scan_iter(match=f"{key}:*", count=7):
        seen.append(found)
        if len(seen) % 10 == 0:
            redis.delete(*seen[-10:])
    expect("keys", sorted(seen), keys)
    expect("keys afterwards", list(redis.scan_iter(match=f"{key}:*")), [])


def expiry(redis: Redis, key: str) -> None:
    redis.set(f"{key}:kept", "x", ex=TIMEOUT)
    expect("PERSIST", redis.persist(f"{key}:kept"), True)
    size, started = redis.dbsize(), time.time()
    redis.set(key, 41, px=300)
    eventually("the value", lambda: redis.get(key), None)
    expect("it lasted its time", time.time() - started >= 0.299, True)
    expect(
        "TTL, EXISTS, DBSIZE", [redis.ttl(key), redis.exists(key), redis.dbsize()], [-2, 0, size]
    )
    expect("SCAN", list(redis.scan_iter(match=f"{key}*")), [f"{key}:kept".encode()])
    expect("INCR starts anew", [redis.incr(key), redis.ttl(key)], [1, -1])


def refusals(redis: Redis, key: str) -> None:
    def refused(call: Callable[[], object], words: str) -> None:
        try:
            outcome = call()
        except ResponseError as error:
            outcome = words if words in str(error) else str(error)
        expect("the refusal", outcome, words)
        expect("the value afterwards", redis.get(key), None)

    batch: Any = redis.pipeline()
    refused(lambda: redis.lpush(key, "x"), "not support")
    refused(batch.set(key, "x").sadd(f"{key}:set", "x").execute, "not support")
    refused(lambda: redis.set(key, bytes(2 << 20)), "max.message.bytes")
    # Each value would fit by itself.
    batch.set(key, bytes(600_000)).set(f"{key}:more", bytes(600_000))
    refused(batch.execute, "max.message.bytes")
    fill = "for _, key in ipairs(KEYS) do redis.call('SET', key, string.rep('x', 600000)) end"
    refused(lambda: redis.eval(fill, 2, key, f"{key}:more"), "max.message.bytes")


def raises(what: str, kind: type[Exception], call: Callable[[], object]) -> None:
    try:
        outcome = call()
    except kind:
        return
    raise AssertionError(f"{what}: expected {kind.__name__}, got {outcome!r}")


def hashes(redis: Redis, key: str) -> None:
    fields: dict[Any, Any] = {b"field-%d" % it: b"%d" % it for it in range(300)}
    expect("HSET", redis.hset(key, mapping=fields), len(fields))
    expect("HGETALL", redis.hgetall(key), fields)
    expect("HSCAN", dict(redis.hscan_iter(key, count=70)), fields)
    expect("HMGET", redis.hmget(key, ["field-7", "none"]), [b"7", None])
    expect("sums", [redis.hincrby(key, "field-7", 3), redis.hincrbyfloat(key, "x", 0.5)], [10, 0.5])
    expect("HDEL, then HLEN", [redis.hdel(key, "x", "none"), redis.hlen(key)], [1, len(fields)])
    chosen: Any = redis.hrandfield(key, 20)
    expect("distinct random fields", len(fields.keys() & chosen), 20)
    redis.rename(key, f"{key}:renamed")
    expect("HLEN after RENAME", [redis.hlen(key), redis.hlen(f"{key}:renamed")], [0, len(fields)])
    redis.pexpire(f"{key}:renamed", 50)
    eventually("the expired hash", lambda: redis.hgetall(f"{key}:renamed"), {})
    redis.hset(f"{key}:renamed", "new", "x")
    expect("a new hash in its place", redis.hgetall(f"{key}:renamed"), {b"new": b"x"})


def lock(redis: Redis, key: str) -> None:
    first, second = redis.lock(key, timeout=TIMEOUT), redis.lock(key, timeout=0.05, sleep=0.01)
    expect("two attempts", [first.acquire(), second.acquire(blocking=False)], [True, False])
    expect("extend", [first.extend(3600), redis.ttl(key) > 3600], [True, True])
    expect("reacquire", [first.reacquire(), redis.ttl(key) <= TIMEOUT], [True, True])
    first.release()
    expect("after the release", [first.locked(), second.acquire(blocking=False)], [False, True])
    expect("after the time-out", first.acquire(blocking_timeout=TIMEOUT), True)
    raises("releasing another's lock", LockNotOwnedError, second.release)
    expect("the owner", first.owned(), True)
    first.release()


def transaction(redis: Redis, key: str) -> None:
    """A pipeline is one by default. A command that fails does not stop the others."""
    batch: Any = redis.pipeline()
    batch.set(key, 1).incr(key).hset(f"{key}:hash", "a", "b").get(key)
    expect("replies", batch.execute(), [True, 2, 1, b"2"])
    replies = batch.hget(key, "a").incr(key).execute(raise_on_error=False)
    expect("replies with an error", [str(replies[0])[:9], replies[1]], ["WRONGTYPE", 3])


def watch(redis: Redis, key: str) -> None:
    batch: Any
    with redis.pipeline() as batch:
        batch.watch(key)
        redis.set(key, "another's")
        batch.multi()
        raises("EXEC after another's write", WatchError, batch.set(key, "mine").execute)
        expect("the value", redis.get(key), b"another's")
        batch.watch(key)
        redis.set(f"{key}:other", "x")
        batch.multi()
        expect("EXEC after a write elsewhere", batch.set(key, "mine", px=200).execute(), [True])
        batch.watch(key)
        was_there = batch.exists(key)
        eventually("the watched key", lambda: redis.exists(key), 0)
        batch.multi()
        if was_there:
            raises("EXEC after an expiry", WatchError, batch.set(key, "late").execute)


def racing_transactions(redis: Redis, key: str) -> None:
    def add_one(batch: Any) -> None:
        seen = int(batch.get(key) or 0)
        batch.multi()
        batch.set(key, seen + 1).hincrby(f"{key}:hash", "count")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: redis.transaction(add_one, key), range(40)))
    expect("the counts", [redis.get(key), redis.hget(f"{key}:hash", "count")], [b"40", b"40"])


def script(redis: Redis, key: str) -> None:
    add = redis.register_script("return redis.call('INCRBY', KEYS[1], cjson.decode(ARGV[1]).by)")
    expect("the first call", add([key], ['{"by": 2}']), 2)
    expect("SCRIPT EXISTS", redis.script_exists(add.sha, "0" * 40), [True, False])
    redis.script_flush()
    batch: Any = redis.pipeline()
    add([key], ['{"by": 3}'], batch)
    expect("in a transaction, after SCRIPT FLUSH", batch.get(key).execute(), [5, b"5"])
    raises("bad JSON", ResponseError, lambda: add([key], ["{"]))


def databases(redis: Redis, key: str) -> None:
    settings = redis.get_connection_kwargs()
    with Redis(HOST, settings["port"], db=9, protocol=settings["protocol"]) as other:
        redis.set(key, "zero")
        expect("another database", [other.get(key), other.hset(key, "a", "b")], [None, 1])
        expect("KEYS and DBSIZE", [other.keys(), other.dbsize()], [[key.encode()], 1])
        expect("FLUSHDB", [other.flushdb(), other.dbsize(), redis.get(key)], [True, 0, b"zero"])
        expect("MOVE", [redis.move(key, 9), other.getdel(key)], [True, b"zero"])


def descriptions(redis: Redis, _: str) -> None:
    described: Any = redis.command()
    expect("COMMAND COUNT", redis.command_count(), len(described))
    expect("HSET", [described["hset"][it] for it in ("arity", "first_key_pos")], [-4, 1])
    expect("flags", ["write" in described[it]["flags"] for it in ("set", "get")], [True, False])
    expect("COMMAND LIST", b"hset" in redis.command_list(), True)
