"""The peak resident memory of each server, while it takes many keys and then serves them.

The servers run one after another, once each, because a run is long and its peak varies little.
"""

from collections.abc import Iterator

from benchmarks.measurement.accounting import peak_resident_bytes
from benchmarks.measurement.tables import Spread
from benchmarks.measurement.verdicts import Figure, Target

from .large_table import LargeTable, await_quiet
from .stores import Rig, peer_programs

VALUE_BYTES = 200
MOST = 0.1
# A rewrite of the log would add to a peer's memory, and double its time and its disk space.
PEER_FLAGS = ["--auto-aof-rewrite-percentage", "0"]


def measure(rig: Rig) -> Iterator[Target]:
    table, seconds = LargeTable(rig.options.keys, VALUE_BYTES), rig.options.duration
    with rig.corelog() as store:
        table.write(store)
        table.read_until_compacted(store, seconds)
        await_quiet(store)
        ours = peak_resident_bytes(store.pid)
    peers = {}
    for name in peer_programs():
        with rig.peer(name, *PEER_FLAGS) as peer:
            table.write(peer)
            table.read(peer, seconds)
            peers[name] = peak_resident_bytes(peer.pid)
    better = min(peers, key=lambda it: peers[it])
    yield Target(
        f"{table.keys:,} values of {VALUE_BYTES} bytes",
        f"peak resident memory, as a percentage of {better}'s",
        [Figure(Spread.of([100 * ours / peers[better]]), at_most=100 * MOST)],
        {name: (it / (1 << 20), "MiB") for name, it in ({"corelog": ours} | peers).items()},
    )
