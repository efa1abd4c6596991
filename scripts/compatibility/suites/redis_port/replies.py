"""Where two correct servers may answer differently: by order, chance, clock or a script's error."""

from compatibility.clients.client import TIMEOUT

from . import lua
from .commands import FAR
from .wire import Command, Reply

# The commands whose replies depend on a clock, with their units in a second.
CLOCKED = {b"TTL": 1, b"PTTL": 1000, b"EXPIRETIME": 1, b"PEXPIRETIME": 1000}
# Lua rounds an integer to a double. Whether 2^63 then becomes negative depends on Redis's CPU.
OVERFLOW = 2**63 - 1


def agree(command: Command, got: Reply, wanted: Reply) -> bool:
    name = command[0].upper()
    if got == wanted or got.mark != wanted.mark:
        return got == wanted
    if name.startswith(b"EVAL") or (name == b"SCRIPT" and command[1].upper() == b"LOAD"):
        return scripts_agree(command, got, wanted)
    if name in CLOCKED and got.mark == b":":
        return is_same_time(name, got.content, wanted.content)
    if name == b"HRANDFIELD" and b"100" not in command[2:]:
        return got.mark != b"-" and outline(got) == outline(wanted)
    if not isinstance(got.content, list) or not isinstance(wanted.content, list):
        return False
    if name == b"TIME":
        seconds = (int(it.content[0].content) for it in (got, wanted))
        return outline(got) == outline(wanted) and is_same_time(b"TTL", *seconds)
    if name == b"HSCAN":
        (cursor, found), (end, due) = got.content, wanted.content
        return bool(cursor == end) and groups(found, 2) == groups(due, 2)
    if name in (b"KEYS", b"HKEYS", b"HVALS", b"HGETALL", b"HRANDFIELD"):
        is_flat = all(it.mark == b"$" for it in wanted.content)
        size = 2 if is_flat and (name == b"HGETALL" or b"WITHVALUES" in command) else 1
        return groups(got, size) == groups(wanted, size)
    return False


def scripts_agree(command: Command, got: Reply, wanted: Reply) -> bool:
    if got.mark == b"-":
        return bool(got.content.split()[0] == wanted.content.split()[0])
    if got.mark == b":" and min(abs(got.content), abs(wanted.content)) >= OVERFLOW:
        return True
    return command[1] in lua.RELAYS and agree(command[3 + int(command[2]) :], got, wanted)


def is_same_time(name: bytes, got: int, wanted: int) -> bool:
    """The servers ran the commands at slightly different times. Absolute expiries must be equal."""
    is_absolute = name.endswith(b"TIME") and wanted >= FAR * CLOCKED[name]
    return wanted >= 0 and not is_absolute and abs(got - wanted) <= TIMEOUT * CLOCKED[name]


def outline(reply: Reply) -> object:
    """The types and lengths, without the strings."""
    if isinstance(reply.content, list):
        return reply.mark, [outline(it) for it in reply.content]
    return reply.mark, None if isinstance(reply.content, bytes) else reply.content


def groups(reply: Reply, size: int) -> list[list[Reply]]:
    return sorted(reply.content[at : at + size] for at in range(0, len(reply.content), size))
