"""Kafka's clients and Redis's see each other's writes."""

import time

from confluent_kafka import Producer
from redis import Redis

from compatibility.clients.client import TIMEOUT
from compatibility.suites.ecosystem.topics import Topics
from compatibility.support.report import Report, expect, unused_name

from .served import HOST, Served

KEYS = 40
EXPIRES = "corelog.expires"


def run(table: Served, port: int, report: Report) -> None:
    with Redis(HOST, port) as redis:
        with report.check(f"port {port}: a consumer sees Redis's writes, in order"):
            consume(table, redis, unused_name())
        with report.check(f"port {port}: Redis sees a producer's writes"):
            produce(table, redis, unused_name())


def consume(table: Served, redis: Redis, key: str) -> None:
    expires = int(time.time() + 3600) * 1000
    redis.set(key, 1)
    redis.incr(key)
    redis.set(key, "refused", nx=True)
    redis.append(key, "0")
    redis.pexpireat(key, expires)
    redis.delete(key)
    messages = Topics(table.bootstrap).read(table.topic)
    changes = [(it.value(), it.headers() or []) for it in messages if it.key() == key.encode()]
    timed = (b"20", [(EXPIRES, b"%d" % expires)])
    expect("changes", changes, [(b"1", []), (b"2", []), (b"20", []), timed, (None, [])])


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
