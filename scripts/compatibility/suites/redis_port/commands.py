"""Random commands, right and wrong, whose replies do not depend on when they run.

So an expiry has passed or is at least an hour away, and no two relative ones are the same.
"""

import random
from collections.abc import Iterator

from .wire import Command

LONG = b"long" * 150
# 2100, in seconds. Every relative expiry ends before it.
FAR = 4_102_444_800
MOST = 2**63 - 1
NO_INTEGERS = [b"", b"ten", b"1.5", b"+1", b"01", b" 1", b"-0", b"%d" % (MOST + 1)]
INTEGERS = [b"%d" % it for it in (0, 1, -1, 7, -40, 1000, MOST, MOST - 1, -MOST, -MOST - 1)]
NO_TIMES = [b"0", b"-1", b"%d" % -MOST, *NO_INTEGERS]
POOLS = {
    "key": [b"a", b"b", b"ab", b"A", b"", b"a*", b"\x00\xff\r\n", LONG, LONG + b"1", LONG + b"2"],
    "value": [*INTEGERS, *INTEGERS, *NO_INTEGERS, b"\r\n\x00\xfe", b"wide" * 500],
    "integer": [*INTEGERS, *INTEGERS, *NO_INTEGERS],
    # Redis adds with more precision than a double's, so these keys hold only short fractions.
    "sum": [b"sum:1", b"sum:2"],
    "float": [b"0", b"1", b"-3", b"0.5", b"-.25", b"+2.", b"1e3", b"inf", b"nan", b"", b"x", b" 1"],
    "at-seconds": [b"1", b"%d" % MOST, *(b"%d" % (FAR + it) for it in range(3))],
    "at-millis": [b"1", b"%d" % MOST, *(b"%d" % (FAR * 1000 + it) for it in (0, 499, 500, 1000))],
    "comparison": [b"NX", b"XX", b"GT", b"LT", b"gt"],
}
EXPIRIES = ["EX seconds", "PX millis", "EXAT at-seconds", "PXAT at-millis"]
OPTIONS = {
    "set-option": ["NX", "XX", "GET", "GET", "KEEPTTL", *EXPIRIES],
    "get-option": ["PERSIST", *EXPIRIES],
}
JUNK = [b"", b"junk", b"NX", b"EX", b"KEEPTTL", b"PERSIST", b"-1", b"0"]
# A word in capitals is itself. One with a star comes up to three times, or not at all.
SHAPES = [
    *["SET key value", "SET key value set-option*", "GET key"] * 4,
    *(f"{it} key value" for it in ("SETNX", "GETSET", "APPEND", "MSET", "MSET key value")),
    *(f"{it} key key*" for it in ("MGET", "DEL", "UNLINK", "EXISTS")),
    *(f"{it} key" for it in ("GETDEL", "STRLEN", "TYPE", "INCR", "DECR", "PERSIST")),
    *(f"{it} key" for it in ("TTL", "PTTL", "EXPIRETIME", "PEXPIRETIME")),
    *("SETEX key seconds value", "PSETEX key millis value", "GETEX key get-option*"),
    *("INCRBY key integer", "DECRBY key integer", "MSET key value key value key value key value"),
    *("EXPIRE key seconds comparison*", "EXPIREAT key at-seconds comparison*"),
    *("PEXPIRE key millis comparison*", "PEXPIREAT key at-millis comparison*"),
    *("INCRBYFLOAT sum float", "INCRBYFLOAT sum float", "SET sum float set-option*"),
    *("INCR sum", "TTL sum", "GETDEL sum", "PING", "PING value", "ECHO value", "SELECT 0"),
]
PATTERNS = [b"*", b"a*", b"?", b"[ab]*", b"[^a]", b"a\\*", b"*[1-2]", b"", LONG + b"?", b"none*"]


class Commands:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.hours = iter(self.random.sample(range(1, 100_000), 20_000))

    def next(self) -> Command:
        name, *arguments = self.fill(self.random.choice(SHAPES))
        if self.random.random() < 0.1:
            self.spoil(arguments)
        return [self.random.choice([name, name.lower(), name.title()]), *arguments]

    def fill(self, shape: str) -> Iterator[bytes]:
        for word in shape.split():
            if word.endswith("*"):
                for _ in range(self.random.choice([0, 1, 1, 1, 2, 3])):
                    yield from self.fill(word[:-1])
            elif word in OPTIONS:
                yield from self.fill(self.random.choice(OPTIONS[word]))
            elif word.endswith(("seconds", "millis")) and self.random.random() < 0.15:
                yield self.random.choice(NO_TIMES)
            elif word in ("seconds", "millis"):
                yield b"%d" % (next(self.hours) * (3600 if word == "seconds" else 3_600_000))
            else:
                yield self.random.choice(POOLS[word]) if word in POOLS else word.encode()

    def spoil(self, arguments: list[bytes]) -> None:
        """Drops, adds or replaces one argument, but not a sum's key."""
        first = 1 if arguments and arguments[0] in POOLS["sum"] else 0
        at, junk = self.random.randint(first, len(arguments)), self.random.choice(JUNK)
        dropped, added = self.random.choice([(1, []), (0, [junk]), (1, [junk])])
        arguments[at : at + dropped] = added
