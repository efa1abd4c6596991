"""Compares the segment files of each partition's replicas, after a clean stop."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from harness.nodes import Cluster, ClusterError, Node

from .views import HEADER, PREFIX


class Copy(NamedTuple):
    """What one replica has on its drive."""

    start: int
    stored: bytes

    def end(self) -> int:
        at, end = 0, self.start
        while at + PREFIX.size + HEADER.size <= len(self.stored):
            base, length = PREFIX.unpack_from(self.stored, at)
            _attributes, last, *_ = HEADER.unpack_from(self.stored, at + PREFIX.size)
            at, end = at + PREFIX.size + max(0, length), base + last + 1
        return end

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.stored).hexdigest()[:16]
        return f"offsets {self.start} to {self.end()}, {len(self.stored)} bytes, {digest}"


def copy_of(node: Node, topic: str, partition: int) -> Copy:
    files = sorted(node.data.rglob(f"{topic}-{partition}/*.log"))
    if files:
        copy = Copy(int(files[0].stem), b"".join(it.read_bytes() for it in files))
        if copy.end():
            return copy
    raise ClusterError(f"node {node.id} has no segment of {topic}-{partition}")


def agree(copies: Sequence[Copy], *, may_be_offloaded: bool) -> bool:
    """An offloaded replica lacks a prefix of the longest, and nothing else."""
    longest = min(copies, key=lambda it: it.start)
    if not may_be_offloaded:
        return bool(longest.stored) and all(it.stored == longest.stored for it in copies)

    def is_suffix(it: Copy) -> bool:
        prefix = Copy(longest.start, longest.stored[: len(longest.stored) - len(it.stored)])
        return prefix.end() == it.start and prefix.stored + it.stored == longest.stored

    return all(map(is_suffix, copies))


def stop_and_compare(cluster: Cluster, topics: Sequence[str], offloaded: Collection[str]) -> int:
    """Nothing may have been removed from `topics`. Returns how many replicas are offloaded."""
    partitions = [it for topic in topics for it in cluster.nodes[0].partitions(topic)]
    cluster.stop()
    count = 0
    for it in partitions:
        copies = {id: copy_of(cluster.nodes[id - 1], it.topic, it.index) for id in it.replicas}
        if not agree(list(copies.values()), may_be_offloaded=it.topic in offloaded):
            raise ClusterError(f"the replicas of {it.topic}-{it.index} differ: {copies}")
        count += sum(copy.start > 0 for copy in copies.values())
    return count
