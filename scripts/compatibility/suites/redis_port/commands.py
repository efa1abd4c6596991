"""Random commands, right and wrong, whose replies do not depend on when they run.

So an expiry has passed or is at least an hour away, and no two relative ones are the same.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha1

from . import lua
from .served import RESERVED
from .wire import Command

LONG = b"long" * 150
# 2100, in seconds. Every relative expiry ends before it.
FAR = 4_102_444_800
MOST = 2**63 - 1
NO_INTEGERS = [b"", b"ten", b"1.5", b"+1", b"01", b" 1", b"-0", b"%d" % (MOST + 1)]
INTEGERS = [b"%d" % it for it in (0, 1, -1, 7, -40, 1000, MOST, MOST - 1, -MOST, -MOST - 1)]
NO_TIMES = [b"0", b"-1", b"%d" % -MOST, *NO_INTEGERS]
PLAIN = [b"a", b"b", b"ab", b"A", b"", b"a*", b"\x00\xff\r\n", LONG, LONG + b"1", LONG + b"2"]
# As the topic spells other keys of these pools, and the marker of a flush.
LOOKALIKES = [RESERVED + it for it in (b"", b"0s:a", b"1s:a", b"0h:h", b"0f:1:h:f", b"0x:")]
HASHES = [b"h", b"h:f", RESERVED + b"0h:g"]
PATTERNS = [b"*", b"a*", b"?", b"[ab]*", b"[^a]", b"a\\*", b"*[1-2]", b"", LONG + b"?", b"none*"]
PATTERNS += [RESERVED + b"*"]
DATABASES = [b"0", b"1", b"15"]
# Few enough that EVALSHA often finds one.
LOADED = [*lua.WITH_EFFECTS[:3], b"return {KEYS, ARGV}"]
KEY_POOLS = ("key", "hash", "sum")
POOLS = {
    "key": [*PLAIN, *PLAIN[:3], *LOOKALIKES, *HASHES],
    "hash": [*HASHES, *HASHES, *HASHES, b"a", b"", LONG],
    "field": [b"f", b"f", b"g", b"f:f", b"", b"\x00\xff", LONG],
    "value": [*INTEGERS, *INTEGERS, *NO_INTEGERS, b"\r\n\x00\xfe", b"wide" * 500],
    "integer": [*INTEGERS, *INTEGERS, *NO_INTEGERS],
    # Redis adds with more precision than a double's, so these keys hold only short fractions.
    "sum": [b"sum:1", b"sum:2"],
    "float": [b"0", b"1", b"-3", b"0.5", b"-.25", b"+2.", b"1e3", b"inf", b"nan", b"", b"x", b" 1"],
    "at-seconds": [b"1", b"%d" % MOST, *(b"%d" % (FAR + it) for it in range(3))],
    "at-millis": [b"1", b"%d" % MOST, *(b"%d" % (FAR * 1000 + it) for it in (0, 499, 500, 1000))],
    "comparison": [b"NX", b"XX", b"GT", b"LT", b"gt"],
    "index": [*(b"%d" % it for it in (0, 0, 1, 3, -1, -1, -2, 5000, -5000, MOST, -MOST)), b"ten"],
    "offset": [*(b"%d" % it for it in (0, 0, 1, 5, 3000, -1, 2**29)), b"ten"],
    "count": [*(b"%d" % it for it in (0, 1, 2, -1, -9, 100, 100)), b"ten"],
    "database": [*DATABASES, *DATABASES, b"0", b"0", b"0", b"16", b"-1", b"ten"],
    "pattern": [*PATTERNS, b"*", b"f*"],
    "loaded": [*LOADED, b"return ("],
    "digest": [*(sha1(it).hexdigest().encode() for it in LOADED), b"0" * 40, b"short"],
    "script": lua.SCRIPTS,
    "key-count": [b"-1", b"9", b"ten", b""],
}
EXPIRIES = ["EX seconds", "PX millis", "EXAT at-seconds", "PXAT at-millis"]
OPTIONS = {
    "set-option": ["NX", "XX", "GET", "GET", "KEEPTTL", *EXPIRIES],
    "get-option": ["PERSIST", *EXPIRIES],
    "pair": ["field value"],
    "copy-option": ["REPLACE", "REPLACE", "DB database"],
    "scan-option": ["MATCH pattern", "MATCH pattern", "COUNT 500", "COUNT 0", "JUNK"],
    "flush-option": ["", "", "SYNC", "ASYNC"],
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
    *("INCR sum", "TTL sum", "GETDEL sum", "PING", "PING value", "ECHO value"),
    *("GETRANGE key index index", "SUBSTR key index index", "SETRANGE key offset value"),
    *("TOUCH key key*", "SELECT database", "SELECT database", "TIME", "MOVE key database"),
    *["HSET hash pair pair*", "HSET hash pair pair pair", "DEL hash"] * 3,
    *("HMSET hash pair pair*", "HSETNX hash pair", "HINCRBY hash field integer"),
    *(f"{it} hash field" for it in ("HGET", "HEXISTS", "HSTRLEN")),
    *(f"{it} hash field field*" for it in ("HMGET", "HDEL", "HDEL")),
    *(f"{it} hash" for it in ("HLEN", "HGETALL", "HGETALL", "HKEYS", "HVALS", "HRANDFIELD")),
    *("HRANDFIELD hash count", "HRANDFIELD hash count WITHVALUES"),
    *("HSCAN hash 0 COUNT 100 scan-option*", "EXPIREAT hash at-seconds", "TTL hash"),
    *("HINCRBYFLOAT sum field float", "HSET sum field float", "DEL sum"),
]
# With several partitions, the keys of each of these must share one.
ATOMIC = [
    *(f"{it} key key" for it in ("RENAME", "RENAMENX")),
    *("RENAME hash hash", "COPY key key copy-option*", "COPY hash hash copy-option*"),
    *("MSETNX key value", "MSETNX key value key value"),
]
SCRIPTING = [
    *["EVAL script 2 key key value value"] * 6,
    *("EVAL_RO script 2 key key value value", "EVAL loaded key-count key"),
]
SCRIPT_CACHE = [
    *["SCRIPT LOAD loaded", "SCRIPT EXISTS digest digest*"] * 2,
    *(f"{it} digest 2 key key value value" for it in ("EVALSHA", "EVALSHA", "EVALSHA_RO")),
    "SCRIPT FLUSH",
]
FLUSHES = ["FLUSHDB flush-option", "FLUSHDB flush-option", "FLUSHALL flush-option"]
EVERY_PARTITION = ["KEYS pattern"] * 2


class Commands:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.hours = iter(self.random.sample(range(1, 100_000), 20_000))
        self.pools: Mapping[str, Sequence[bytes]] = POOLS

    def next(self, shapes: Sequence[str], spoiled_share: float = 0) -> Command:
        name, *arguments = self.fill(self.random.choice(shapes))
        # Redis takes some junk for a cursor, and what it then returns depends on its hash table.
        if self.random.random() < spoiled_share and name != b"HSCAN":
            self.spoil(arguments)
        return [self.random.choice([name, name.lower(), name.title()]), *arguments]

    def in_script(self, command: Command) -> Command:
        keys = [it for it in command[1:] if any(it in self.pools[pool] for pool in KEY_POOLS)]
        name = self.random.choice([b"EVAL", b"EVAL", b"EVAL", b"EVAL_RO"])
        return [name, self.random.choice(lua.RELAYS), b"%d" % len(keys), *keys, *command]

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
                yield self.random.choice(self.pools[word]) if word in POOLS else word.encode()

    def spoil(self, arguments: list[bytes]) -> None:
        """Drops, adds or replaces one argument, but not a sum's key."""
        first = 1 if arguments and arguments[0] in self.pools["sum"] else 0
        at, junk = self.random.randint(first, len(arguments)), self.random.choice(JUNK)
        dropped, added = self.random.choice([(1, []), (0, [junk]), (1, [junk])])
        arguments[at : at + dropped] = added
