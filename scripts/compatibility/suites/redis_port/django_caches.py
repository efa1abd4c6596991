"""Django's own Redis cache, and django-redis. Each has a database to itself, which it clears."""

from typing import Any

from django.conf import settings
from django.core.cache.backends.redis import RedisCache
from django_redis.cache import RedisCache as DjangoRedis

from compatibility.support.report import Report, eventually, expect

from .library import raises
from .served import HOST

HOUR = 3600


def run(port: int, report: Report) -> None:
    if not settings.configured:
        settings.configure()
    with report.check(f"port {port}: Django's RedisCache"):
        common_calls(RedisCache(f"redis://{HOST}:{port}/2", {}))
    cache = DjangoRedis(f"redis://{HOST}:{port}/3", {})
    for check in common_calls, expiries, patterns, lock:
        with report.check(f"port {port}: django-redis: {check.__name__}"):
            check(cache)


def common_calls(cache: Any) -> None:
    values = {"user": {"name": "Ada"}, "count": 1, "nothing": None}
    cache.set_many(values, HOUR)
    expect("get_many", cache.get_many([*values, "absent"]), values)
    expect("add", [cache.add("user", "x"), cache.add("new", "x")], [False, True])
    expect("get_or_set", cache.get_or_set("lazy", lambda: [1]), [1])
    expect("incr and decr", [cache.incr("count", 5), cache.decr("count")], [6, 5])
    raises("incr of an absent key", ValueError, lambda: cache.incr("absent"))
    expect("touch", [cache.touch("user", 2 * HOUR), cache.touch("absent", HOUR)], [True, False])
    expect("touch for ever", cache.touch("user", None), True)
    expect("incr_version", [cache.incr_version("count"), cache.get("count", version=2)], [2, 5])
    cache.delete_many(["new", "lazy"])
    expect("has_key", [cache.has_key("new"), cache.has_key("user")], [False, True])
    cache.clear()
    expect("after clear", [cache.get_many(values), cache.get("count", version=2)], [{}, None])


def expiries(cache: Any) -> None:
    cache.set("key", "x", HOUR)
    expect("ttl", HOUR / 2 < cache.ttl("key") <= HOUR, True)
    expect("persist", [cache.persist("key"), cache.ttl("key")], [True, None])
    expect("pexpire", cache.pexpire("key", 20), True)
    eventually("the value", lambda: cache.get("key"), None)


def patterns(cache: Any) -> None:
    pages = [f"page:{it:02}" for it in range(50)]
    cache.set_many(dict.fromkeys([*pages, "kept"], "x"))
    expect("keys", sorted(cache.keys("page:*")), pages)
    expect("iter_keys", sorted(cache.iter_keys("page:*")), pages)
    expect("delete_pattern", [cache.delete_pattern("page:*"), cache.keys("*")], [50, ["kept"]])
    cache.clear()


def lock(cache: Any) -> None:
    with cache.lock("lock", timeout=HOUR):
        expect("a second attempt", cache.lock("lock").acquire(blocking=False), False)
    expect("after the release", cache.lock("lock").locked(), False)
