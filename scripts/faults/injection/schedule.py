"""Which faults and operators' actions a run has, and how often each must take effect. No I/O.

They come from a shuffled list, and not from independent draws, so that every kind gets its share
whatever the seed.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from random import Random

PROCESS_WEIGHTS = {"kill": 4, "terminate": 2, "pause": 3, "kill-all": 1, "wipe": 1}
NETWORK_WEIGHTS = {
    "isolate": 2,
    "split": 2,
    "cut-link": 1,
    "one-way": 1,
    "peer-port-in": 1,
    "peer-port-out": 1,
}
STORE_WEIGHTS = {"store-away": 2}
ACTION_WEIGHTS = {
    "copy-stopped": 1,
    "copy-running": 1,
    "restore": 2,
    "restore-in-outage": 2,
    "reassign": 1,
    "reassign-while-down": 1,
    "drain": 1,
    "remove": 1,
    "voters": 1,
    "recreate": 1,
    "fill": 1,
    "move-drives": 1,
    "backup": 1,
    "restore-drill": 1,
}
WEIGHTS = PROCESS_WEIGHTS | NETWORK_WEIGHTS | STORE_WEIGHTS | ACTION_WEIGHTS
# These take a node's files away, roll them back or keep the node down. That is inside the guarantee
# only if the others have everything, so each opens its episode and waits until all are in sync.
NEED_HEALTHY_CLUSTER = {"wipe", "restore", "restore-in-outage", "reassign-while-down"}
# These need a node to which the replicas can move.
NEED_SPARE = {"drain", "remove", "voters"}
NEED_TIER = {"store-away", "restore-drill"}
OVERLAP_SHARE = 0.45
# A network fault counts only if it drops a packet, and other faults can leave it none.
NETWORK_MARGIN = 3


def shuffled(random: Random, kinds: Sequence[str]) -> Iterator[str]:
    """Each pass through the list begins with one of each kind, for the sake of short runs."""
    extras = [it for it in kinds for _ in range(WEIGHTS[it] - 1)]
    while True:
        for group in kinds, extras:
            yield from random.sample(group, len(group))


def plan(random: Random, count: int, kinds: Sequence[str]) -> list[list[str]]:
    """Episodes, whose faults overlap and are healed together. Each has at most one action."""
    episodes: list[list[str]] = []
    for kind in islice(shuffled(random, kinds), count):
        if episodes and may_join(kind, episodes[-1]) and random.random() < OVERLAP_SHARE:
            episodes[-1].append(kind)
        else:
            episodes.append([kind])
    return episodes


def may_join(kind: str, episode: Sequence[str]) -> bool:
    # A further fault could leave the restored node as the only one to answer for a partition.
    if kind in NEED_HEALTHY_CLUSTER or "restore-in-outage" in episode:
        return False
    return kind not in ACTION_WEIGHTS or not any(it in ACTION_WEIGHTS for it in episode)


def minimums(count: int, kinds: Sequence[str]) -> dict[str, int]:
    passes, rest = divmod(count, sum(WEIGHTS[it] for it in kinds))
    planned = {it: passes * WEIGHTS[it] + (rest >= len(kinds)) for it in kinds}
    return {it: planned[it] // (NETWORK_MARGIN if it in NETWORK_WEIGHTS else 1) for it in kinds}


def shortfalls(tally: Counter[str], least: Mapping[str, int]) -> list[str]:
    return [
        f"the tally of {kind} is {tally[kind]}, and must be at least {minimum}"
        for kind, minimum in least.items()
        if tally[kind] < minimum
    ]
