"""redis-py, in both versions of the protocol."""

import time
from collections.abc import Callable

from redis import Redis, ResponseError

from compatibility.clients.client import TIMEOUT
from compatibility.support.report import Report, eventually, expect, unused_name

from .served import HOST


def run(port: int, report: Report) -> None:
    for protocol in (2, 3):
        with Redis(HOST, port, protocol=protocol, client_name="compat") as redis:
            for check in (handshake, values, pipeline, scan_iter, expiry, refusals):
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

    transaction = redis.pipeline()
    transaction.set(key, "x")
    refused(transaction.execute, "not support")
    refused(lambda: redis.hset(key, "field", "x"), "not support")
    refused(lambda: redis.set(key, bytes(2 << 20)), "max.message.bytes")
