"""The directory that is a cluster's object store, and the settings that keep it busy."""

import time
from collections.abc import Sequence
from pathlib import Path

from harness.nodes import ClusterError, Node

# In seconds.
UPLOAD_INTERVAL, DELETION_DELAY = 0.5, 4
SETTINGS = [
    f"corelog.tier.upload.interval.ms={UPLOAD_INTERVAL * 1000:.0f}",
    f"corelog.tier.deletion.delay.ms={DELETION_DELAY * 1000}",
    "log.local.retention.ms=1500",
    "log.local.retention.bytes=8192",
]
# With these, a topic's records are uploaded, and stay on the drives too.
STAYS_LOCAL = {"local.retention.ms": "-1", "local.retention.bytes": "-1"}
# The file in which a node remembers its store.
BINDING = "tier"


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self.away, self.url = path, path.with_suffix(".away"), f"file://{path}"
        self.settings = [f"corelog.tier={self.url}", *SETTINGS]

    def take_away(self) -> str:
        """As if its file system were no longer mounted."""
        if not self.away.exists():
            self.path.rename(self.away)
        return f"{self.path.name} is now {self.away.name}"

    def bring_back(self) -> None:
        if self.away.exists():
            if self.path.exists():
                raise ClusterError(f"a node made {self.path} anew, while the store was away")
            self.away.rename(self.path)

    def objects(self) -> list[Path]:
        """With the pages, and the files of interrupted writes."""
        return sorted(self.path.glob("data/*/*"))


def has_refused_to_start(node: Node) -> bool:
    """A node that has never used the store stops if it finds none. No other node may."""
    if not node.process or node.process.poll() != 1 or (node.data / BINDING).exists():
        return False
    return " holds no topics; " in node.log.read_text(errors="replace").splitlines()[-1]


def behind(nodes: Sequence[Node], moment: float) -> str | None:
    """Reports a problem until the store has all that was committed before `moment`.

    A node that has started since then cannot tell.
    """
    for node in nodes:
        now, lag = time.time(), node.metrics()["corelog_tier_lag_seconds"]
        if now - lag < moment:
            return f"node {node.id} says that the store is {lag} s behind"
    return None
