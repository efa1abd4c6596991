"""MirrorMaker 2 in one direction, with the settings of docs/guides/migrating.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .jvm import watch
from .worker import Worker

PACKAGE = "org.apache.kafka.connect.mirror"
BYTES = "org.apache.kafka.connect.converters.ByteArrayConverter"


class Mirror(Worker):
    """Its worker keeps its own topics in the target."""

    def __init__(self, folder: Path, clusters: Mapping[str, str], source: str, target: str) -> None:
        super().__init__(f"to-{target}", folder, clusters[target], "mirror")
        self.source = source
        self.common = {
            "source.cluster.alias": source,
            "source.cluster.bootstrap.servers": clusters[source],
            "target.cluster.alias": target,
            "target.cluster.bootstrap.servers": clusters[target],
            "replication.policy.class": f"{PACKAGE}.IdentityReplicationPolicy",
            **{f"{it}.converter": BYTES for it in ("key", "value", "header")},
        }

    def copy(self, topics: Sequence[str], starts: Mapping[str, Sequence[int]] = {}) -> None:
        """Copies the topics from these offsets or their beginning, and their groups' offsets."""
        common = {**self.common, "topics": ",".join(topics)}
        records = {
            "connector.class": f"{PACKAGE}.MirrorSourceConnector",
            "source.consumer.isolation.level": "read_committed",
            "sync.topic.acls.enabled": "false",
            "sync.topic.configs.interval.seconds": "1",
            "offset.lag.max": "0",
            "replication.factor": "-1",
            "offset-syncs.topic.replication.factor": "-1",
        }
        groups = {
            "connector.class": f"{PACKAGE}.MirrorCheckpointConnector",
            "sync.group.offsets.enabled": "true",
            "sync.group.offsets.interval.seconds": "1",
            "emit.checkpoints.interval.seconds": "1",
            "refresh.groups.interval.seconds": "1",
            "checkpoints.topic.replication.factor": "-1",
        }
        self.start()
        self.await_ready()
        self.create("records", common | records, "STOPPED" if starts else "RUNNING")
        if starts:
            self.skip(starts)
            self.call("PUT", "/connectors/records/resume")
        self.await_task("records")
        self.create("groups", common | groups)
        self.await_task("groups")

    def skip(self, starts: Mapping[str, Sequence[int]]) -> None:
        """MirrorMaker's offset is that of the last record that it has copied."""
        offsets = [
            {
                "partition": {"cluster": self.source, "topic": topic, "partition": partition},
                "offset": {"offset": start - 1},
            }
            for topic, of_topic in starts.items()
            for partition, start in enumerate(of_topic)
            if start > 0
        ]
        self.call("PATCH", "/connectors/records/offsets", {"offsets": offsets})

    def await_task(self, connector: str) -> None:
        watch([self], f"the task of {connector}", lambda: self.hosts(connector), [self.address])

    def copied(self, topic: str) -> list[int]:
        """For each partition, the source's offset after the last record that the target has."""
        own = [it for it in self.offsets("records") if it["partition"]["topic"] == topic]
        own.sort(key=lambda it: it["partition"]["partition"])
        return [it["offset"]["offset"] + 1 for it in own]

    def remove(self) -> None:
        for connector in ("groups", "records"):
            self.call("DELETE", f"/connectors/{connector}")
        self.stop()
