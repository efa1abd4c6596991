"""What two clients send in turn: plain pipelines, and transactions that the other one disturbs.

An episode leaves no transaction open and no key watched.
"""

from collections.abc import Iterator, Sequence

from .commands import (
    ATOMIC,
    EVERY_PARTITION,
    FLUSHES,
    KEY_POOLS,
    POOLS,
    SCRIPT_CACHE,
    SCRIPTING,
    SHAPES,
    Commands,
)
from .served import Served
from .wire import Command

# Which of the two clients sends, and its pipeline.
Turn = tuple[int, Sequence[Command]]
PIPELINE_LENGTHS = [1, 1, 2, 10, 60]
TRANSACTION_LENGTHS = [0, 1, 2, 3, 5, 12]
OUT_OF_PLACE = ["MULTI", "WATCH key", "UNWATCH", "GET", "DISCARD junk"]
STRAYS = ["EXEC", "DISCARD", "UNWATCH", "WATCH", "MULTI junk"]
SPOILED_SHARE, FLUSH_SHARE, RELAYED_SHARE, SCRIPT_SHARE = 0.1, 0.004, 0.1, 0.12


class Episodes:
    def __init__(self, table: Served, seed: int) -> None:
        self.table, self.commands = table, Commands(seed)
        self.random = self.commands.random
        self.neighbours = {it: [table.key_in(0, key) for key in POOLS[it]] for it in KEY_POOLS}
        # Each node has its own cache of scripts, and there is only one redis-server.
        self.scripting = SCRIPTING * 2 + (SCRIPT_CACHE if len(table.ports) == 1 else [])
        self.is_confined, self.is_atomic = False, True

    def next(self) -> list[Turn]:
        is_transaction = self.random.random() < 0.5
        is_split = self.table.partitions > 1
        # Then all keys are in one partition, and no command is spoiled into naming another.
        self.is_confined = is_split and (is_transaction or self.random.random() < 0.4)
        self.is_atomic = self.is_confined or not is_split
        self.commands.pools = POOLS | self.neighbours if self.is_confined else POOLS
        if is_transaction:
            return list(self.transaction())
        sent = self.some(self.random.choice(PIPELINE_LENGTHS))
        return [(0, sent + self.rarely(STRAYS))]

    def transaction(self) -> Iterator[Turn]:
        # With few keys, the other client often writes the watched one.
        pools = self.commands.pools
        self.commands.pools = {
            **pools,
            **{it: self.random.sample(pools[it], 2) for it in KEY_POOLS},
        }
        watches = ["WATCH key", "WATCH hash", "WATCH key hash sum"]
        sent = [self.commands.next(watches) for _ in range(self.random.choice([0, 1, 1, 2]))]
        sent += [
            *self.some(self.random.choice([0, 0, 1, 2])),
            *self.rarely(["UNWATCH"]),
            [b"MULTI"],
        ]
        sent += self.some(self.random.choice(TRANSACTION_LENGTHS)) + self.rarely(OUT_OF_PLACE)
        sent += [self.commands.next([*["EXEC"] * 20, "DISCARD", "DISCARD", "EXEC junk"])]
        pause = self.random.randrange(len(sent))
        yield 0, sent[:pause]
        yield 1, self.some(self.random.choice([0, 1, 3, 6])) + self.rarely(FLUSHES, 0.03)
        yield 0, sent[pause:]

    def rarely(self, shapes: Sequence[str], share: float = 0.1) -> list[Command]:
        return [self.commands.next(shapes)] if self.random.random() < share else []

    def some(self, count: int) -> list[Command]:
        return [self.one() for _ in range(count)]

    def one(self) -> Command:
        shapes = SHAPES + (ATOMIC if self.is_atomic else [])
        if not self.is_confined:
            shapes = FLUSHES if self.random.random() < FLUSH_SHARE else shapes + EVERY_PARTITION
        chance = self.random.random() if self.is_atomic else 1
        if RELAYED_SHARE <= chance < RELAYED_SHARE + SCRIPT_SHARE:
            return self.commands.next(self.scripting)
        command = self.commands.next(shapes, 0 if self.is_confined else SPOILED_SHARE)
        return self.commands.in_script(command) if chance < RELAYED_SHARE else command
