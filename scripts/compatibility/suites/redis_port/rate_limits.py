"""The `limits` package. Its moving window needs lists, which corelog does not have."""

from concurrent.futures import ThreadPoolExecutor

from limits import RateLimitItemPerHour
from limits.storage import RedisStorage
from limits.strategies import FixedWindowRateLimiter, RateLimiter, SlidingWindowCounterRateLimiter
from redis import Redis

from compatibility.support.report import Report, expect, unused_name

from .served import HOST

LIMIT = RateLimitItemPerHour(10)


def run(port: int, report: Report) -> None:
    storage = RedisStorage(f"redis://{HOST}:{port}")
    for limiter in FixedWindowRateLimiter(storage), SlidingWindowCounterRateLimiter(storage):
        with report.check(f"port {port}: limits: {type(limiter).__name__}"):
            race(limiter, unused_name())
    with report.check(f"port {port}: limits: the window slides"), Redis(HOST, port) as redis:
        slide(SlidingWindowCounterRateLimiter(storage), redis, unused_name())
    with report.check(f"port {port}: limits: reset"):
        limiter, user = FixedWindowRateLimiter(storage), unused_name()
        limiter.hit(LIMIT, user)
        storage.reset()
        expect("remaining", limiter.get_window_stats(LIMIT, user).remaining, LIMIT.amount)


def race(limiter: RateLimiter, user: str) -> None:
    expect("a hit that costs 3", limiter.hit(LIMIT, user, cost=3), True)
    expect("remaining", limiter.get_window_stats(LIMIT, user).remaining, 7)
    with ThreadPoolExecutor(4) as threads:
        expect("hits allowed", sum(threads.map(lambda _: limiter.hit(LIMIT, user), range(20))), 7)
    expect("two users", [limiter.test(LIMIT, user), limiter.test(LIMIT, "other")], [False, True])
    limiter.clear(LIMIT, user)
    expect("after clear", limiter.hit(LIMIT, user), True)


def slide(limiter: RateLimiter, redis: Redis, user: str) -> None:
    """A shorter TTL stands in for the wait: 55% of the full window still counts."""
    limiter.hit(LIMIT, user, cost=LIMIT.amount)
    (counter,) = redis.keys(f"*{user}*")
    redis.expire(counter, LIMIT.get_expiry() * 55 // 100)
    expect("hits allowed", sum(limiter.hit(LIMIT, user) for _ in range(LIMIT.amount)), 5)
