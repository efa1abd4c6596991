"""Kafka's clients and Redis's see each other's writes."""

import time
from contextlib import closing
from typing import Any

from confluent_kafka import Producer
from redis import Redis

from compatibility.clients.client import TIMEOUT
from compatibility.suites.ecosystem.topics import Topics
from compatibility.support.report import Report, expect, unused_name
from compatibility.support.stored import batch_offsets

from .records import EXPIRES, FIELD, HEAD, MARKER, STRING, Follower, Name
from .served import HOST, Served
from .wire import Connection

KEYS = 40
DATABASES = 16
# So many that a marker stands in for their tombstones at first.
MANY_FIELDS = 3000
SET_AND_COUNT = "redis.call('SET', KEYS[1], 'b') return redis.call('HINCRBY', KEYS[2], 'f', 1)"


def run(table: Served, report: Report) -> None:
    """The table holds what the random comparison has left."""
    topics = Topics(table.bootstrap)
    with topics.consumer("observer", "read_committed") as consumer:
        follower = Follower(table, topics, consumer)
        with report.check(f"{table.topic} table: replaying the topic gives the state"):
            replay(table, follower)
        for port in table.ports:
            title = f"{table.topic} table, port {port}"
            with Redis(HOST, port) as redis, Redis(HOST, port, db=11) as other:
                with report.check(f"{title}: a consumer sees Redis's writes, in order"):
                    consume(follower, redis, unused_name().encode())
                with report.check(f"{title}: a transaction or a script is one batch"):
                    batches(table, follower, redis)
                with report.check(f"{title}: a deleted hash ends as tombstones"):
                    delete_hashes(follower, redis)
                with report.check(f"{title}: a flush ends as tombstones"):
                    flush(follower, other, 11)
                with report.check(f"{title}: the tombstones of a flush do not disturb WATCH"):
                    watch_after_flush(follower, port, 12)
                with report.check(f"{title}: Redis sees a producer's writes"):
                    produce(table, redis, unused_name())


def replay(table: Served, follower: Follower) -> None:
    follower.catch_up()
    now, live = time.time() * 1000, follower.live
    replayed: dict[tuple[int, bytes], object] = {}
    hashes: dict[Name, dict[bytes, bytes | None]] = {}
    for name, it in live.items():
        if name.kind == FIELD:
            hashes.setdefault(Name(name.database, HEAD, name.key), {})[name.field] = it.value
    expect("fields without a head", hashes.keys() - live.keys(), set())
    for name, it in live.items():
        if name.kind != FIELD and not 0 <= it.expires <= now:
            expect(f"{name} has a second type", (name.database, name.key) in replayed, False)
            value = hashes.get(name, {}) if name.kind == HEAD else it.value
            replayed[name.database, name.key] = value, it.expires
            if name.kind == HEAD:
                expect(f"the count of {name}", it.value, b"%d" % len(hashes.get(name, {})))
    for database in range(DATABASES):
        redis: Any
        with Redis(HOST, table.ports[0], db=database) as redis:
            for key in redis.keys("*"):
                value = redis.hgetall(key) if redis.type(key) == b"hash" else redis.get(key)
                got = replayed.pop((database, key), None)
                expect(f"{key!r:.60} in database {database}", got, (value, redis.pexpiretime(key)))
    expect("keys that only the topic has", replayed, {})


def consume(follower: Follower, redis: Redis, key: bytes) -> None:
    expires = int(time.time() + 3600) * 1000
    redis.set(key, 1)
    redis.incr(key)
    redis.set(key, "refused", nx=True)
    redis.append(key, "0")
    redis.pexpireat(key, expires)
    redis.delete(key)
    changes = [
        (it.value, it.expires) for it in follower.catch_up() if it.name == (0, STRING, key, b"")
    ]
    expect("changes", changes, [(b"1", -1), (b"2", -1), (b"20", -1), (b"20", expires), (None, -1)])


def batches(table: Served, follower: Follower, redis: Redis) -> None:
    """The batch holds the effects, and not the commands."""
    text, counts = (table.key_in(0, unused_name().encode()) for _ in range(2))
    cluster = follower.topics.admin.list_topics(timeout=TIMEOUT)
    node = cluster.brokers[cluster.topics[table.topic].partitions[0].leader]

    def expect_batch(what: str, value: bytes, count: bytes) -> None:
        changes = [it for it in follower.catch_up() if it.name.key in (text, counts)]
        effects = {Name(0, STRING, text): value, Name(0, HEAD, counts): b"1"}
        effects[Name(0, FIELD, counts, b"f")] = count
        expect(f"{what}: records", {it.name: it.value for it in changes}, effects)
        batch = batch_offsets(f"{node.host}:{node.port}", table.topic, changes[0].offset)
        expect(f"{what}: outside {batch}", [it for it in changes if it.offset not in batch], [])

    transaction: Any = redis.pipeline()
    transaction.set(text, "a").hincrby(counts, "f", 5).append(text, "!").execute()
    expect_batch("the transaction", b"a!", b"5")
    redis.eval(SET_AND_COUNT, 2, text, counts)
    expect_batch("the script", b"b", b"6")


def delete_hashes(follower: Follower, redis: Redis) -> None:
    """A hash of the same name follows at once, and must keep its field."""
    for size in 3, MANY_FIELDS:
        key = unused_name().encode()
        redis.hset(key, mapping={f"{it}": "old" for it in range(size)})
        pipeline: Any = redis.pipeline(transaction=False)
        pipeline.delete(key).hset(key, "1", "new").execute()
        follower.catch_up()
        left = {name: it.value for name, it in follower.live.items() if name.key == key}
        due = {Name(0, HEAD, key): b"1", Name(0, FIELD, key, b"1"): b"new"}
        expect(f"what is left of {size} fields", left, due)
        expect("HGETALL", redis.hgetall(key), {b"1": b"new"})


def flush(follower: Follower, redis: Redis, database: int) -> None:
    """A write follows at once, and must survive."""
    redis.mset({f"{it}": "old" for it in range(KEYS)})
    redis.hset("hash", mapping={"a": 1, "b": 2})
    follower.catch_up()
    lasting = (name for name, it in follower.live.items() if name.kind == STRING and it.expires < 0)
    others = {it for it in lasting if it.database != database}
    pipeline: Any = redis.pipeline(transaction=False)
    pipeline.flushdb().set("1", "new").execute()
    changes = [it for it in follower.catch_up() if it.name.database == database]
    left = {name: it.value for name, it in follower.live.items() if name.database == database}
    expect("what is left", left, {Name(database, STRING, b"1"): b"new"})
    expect("a marker came", any(it.name.kind == MARKER for it in changes), True)
    expect("keys lost from other databases", others - follower.live.keys(), set())
    expect("KEYS", redis.keys(), [b"1"])


def watch_after_flush(follower: Follower, port: int, database: int) -> None:
    with closing(Connection(port, 2)) as connection:
        sent = [b"SELECT %d" % database, b"SET key old", b"FLUSHDB", b"WATCH key"]
        connection.pipeline([it.split() for it in sent])
        follower.catch_up()
        expect("EXEC", connection.pipeline([[b"MULTI"], [b"EXEC"]])[-1].content, [])


def produce(table: Served, redis: Redis, prefix: str) -> None:
    keys = [f"{prefix}:{it}" for it in range(KEYS)]
    settings = {"bootstrap.servers": table.bootstrap, "partitioner": "murmur2_random"}
    producer = Producer({**settings, "compression.type": "lz4"})
    redis.mset(dict.fromkeys(keys, "from Redis"))
    for number, key in enumerate(keys):
        producer.produce(table.topic, str(number), key)
    producer.produce(table.topic, None, keys[0])
    producer.produce(table.topic, "expired", keys[1], headers=[(EXPIRES, b"1")])
    expect("unsent records", producer.flush(TIMEOUT), 0)
    expect("values", redis.mget(keys), [None, None, *(b"%d" % it for it in range(2, KEYS))])
    expect("INCR", redis.incr(keys[-1]), KEYS)
