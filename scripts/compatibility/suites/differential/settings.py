"""Scenarios about settings."""

from typing import Any

from .session import Session
from .topics import configs, create

TOPIC, BROKER, GROUP = 2, 4, 32
SET, DELETE, APPEND, SUBTRACT = range(4)
BAD_SETTINGS: list[tuple[str, str | None]] = [
    ("colour", "red"),
    ("retention.ms", "soon"),
    ("retention.ms", "-2"),
    ("retention.ms", None),
    ("segment.bytes", "1"),
    ("cleanup.policy", "shred"),
    ("min.cleanable.dirty.ratio", "2"),
    ("compression.type", "zip"),
    ("preallocate", "maybe"),
]


def describe(
    s: Session, case: str, kind: int, name: str, keys: list[str] | None, **more: Any
) -> None:
    resource = {"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": keys}
    s.ask("DescribeConfigs", case, Resources=[resource], **more)


def settle(s: Session, case: str) -> None:
    """Kafka applies changes in order, so once a later one shows, the earlier ones do."""
    create(s, f"{s.name}-{len(s.answers)}")
    describe(s, case, TOPIC, s.name, ["retention.ms", "segment.ms", "cleanup.policy"])


def describing_settings(s: Session) -> None:
    create(s, s.name, Configs=configs({"retention.ms": "1000"}))
    describe(s, "all", TOPIC, s.name, None)
    describe(s, "synonyms", TOPIC, s.name, ["retention.ms", "cleanup.policy"], IncludeSynonyms=True)
    describe(s, "documentation", TOPIC, s.name, ["retention.ms"], IncludeDocumentation=True)
    describe(s, "unknown key", TOPIC, s.name, ["colour"])
    describe(s, "unknown topic", TOPIC, "unknown", None)
    describe(s, "bad name", TOPIC, "a b", None)
    describe(s, "broker", BROKER, "1", ["num.partitions", "message.max.bytes"])
    describe(s, "all brokers", BROKER, "", None)
    describe(s, "another broker", BROKER, "7", None)
    describe(s, "bad broker", BROKER, "one", None)
    describe(s, "bad type", 99, "x", None)
    s.ask("ListConfigResources", "brokers", ResourceTypes=[BROKER])
    s.ask("ListConfigResources", "bad type", ResourceTypes=[99])


def alter(
    s: Session,
    api: str,
    case: str,
    changes: list[Any],
    resource: tuple[int, str] | None = None,
    times: int = 1,
    **more: Any,
) -> None:
    kind, name = resource or (TOPIC, s.name)
    resources = [{"ResourceType": kind, "ResourceName": name, "Configs": changes}] * times
    s.ask(api, case, Resources=resources, **more)


def refusals(s: Session, api: str) -> None:
    good = configs({"segment.ms": "777777"})
    for key, value in BAD_SETTINGS:
        alter(s, api, f"{key}={value}", good + configs({key: value}))
    alter(s, api, "a key twice", good * 2)
    alter(s, api, "unknown topic", good, (TOPIC, "unknown"))
    alter(s, api, "no name", good, (TOPIC, ""))
    alter(s, api, "bad type", good, (99, "x"))
    alter(s, api, "a fixed broker setting", configs({"node.id": "2"}), (BROKER, "1"))
    alter(s, api, "a bad broker value", configs({"log.retention.ms": "soon"}), (BROKER, ""))
    alter(s, api, "dry run", good, ValidateOnly=True)
    settle(s, "after the refusals")


def replacing_settings(s: Session) -> None:
    create(s, s.name, Configs=configs({"retention.ms": "1000"}))
    refusals(s, "AlterConfigs")
    alter(s, "AlterConfigs", "plain", configs({"segment.ms": "600000"}))
    settle(s, "after replacing")


def merging_settings(s: Session) -> None:
    api = "IncrementalAlterConfigs"
    create(s, s.name, Configs=configs({"retention.ms": "1000"}))
    refusals(s, api)
    # To AlterConfigs, Kafka never answers this.
    alter(s, api, "a resource twice", configs({"segment.ms": "777777"}), times=2)
    for case, operation, key, value in [
        ("set", SET, "segment.ms", "600000"),
        ("append", APPEND, "cleanup.policy", "compact"),
        ("append again", APPEND, "cleanup.policy", "compact"),
        ("subtract", SUBTRACT, "cleanup.policy", "delete"),
        ("append to a number", APPEND, "retention.ms", "1"),
        ("delete", DELETE, "retention.ms", None),
        ("bad operation", 9, "retention.ms", "1"),
    ]:
        alter(s, api, case, [{"Name": key, "ConfigOperation": operation, "Value": value}])
        settle(s, f"after {case}")


def settings_of_groups(s: Session) -> None:
    api, group, key = "IncrementalAlterConfigs", (GROUP, s.name), "consumer.session.timeout.ms"
    describe(s, "defaults", *group, None)
    describe(s, "no name", GROUP, "", None)
    for name, value in [
        ("colour", "red"),
        (key, "soon"),
        (key, "0"),
        ("streams.num.standby.replicas", "-1"),
        ("share.auto.offset.reset", "earliest"),
        (key, "50000"),
    ]:
        alter(s, api, f"{name}={value}", configs({name: value}), group)
    create(s, s.name)
    describe(s, "changed", *group, [key], IncludeSynonyms=True)
    listed = s.ask("ListConfigResources", "groups", ResourceTypes=[GROUP])["ConfigResources"]
    own = [it for it in listed if it["ResourceName"] == s.name]
    s.answers["ListConfigResources", "groups"] = {"Own": len(own)}
    alter(s, "AlterConfigs", "emptied", [], group)
    create(s, f"{s.name}-later")
    describe(s, "emptied", *group, [key])


def settings_of_brokers(s: Session) -> None:
    api, broker = "IncrementalAlterConfigs", (BROKER, "1")
    keys = ["log.cleaner.backoff.ms", "num.io.threads"]
    internal = ["default", "offsets.topic", "transaction.state.log"]
    describe(s, "replicas", *broker, [f"{it}.replication.factor" for it in internal])
    alter(s, api, "a bad value", configs({keys[0]: "soon"}), broker)
    for operation in SET, DELETE:
        changes = [{"Name": it, "ConfigOperation": operation, "Value": "9"} for it in keys]
        alter(s, api, f"operation {operation}", changes, broker)
        create(s, f"{s.name}-{operation}")
        describe(s, f"after operation {operation}", *broker, keys)


SCENARIOS = [
    describing_settings,
    replacing_settings,
    merging_settings,
    settings_of_groups,
    settings_of_brokers,
]
