"""A data directory with a thousand ACLs, and a user whom they let write and read one topic."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import sasl
from .corelog import Corelog
from .security import User

LOGIN = ["--set", f"sasl.enabled.mechanisms={sasl.SCRAM}"]
AUTHORIZER = ["--set", "authorizer.enabled=true", "--set", "super.users=User:admin"]
LEAST_ACLS = 1000


@dataclass(frozen=True)
class DataWithAcls:
    data: Path
    user: User


def grants(user: str, topic: str) -> list[str]:
    """Arguments of `corelog acl add`. ThreeNodes in four are ACLs that apply to the user."""

    def topics(pattern: str) -> str:
        return " ".join(f"--topic {pattern.format(it)}" for it in range(125))

    return [
        f"{user} --producer --consumer --topic {topic}",
        f"{user} --operation read,write {topics(topic + '-{}')}",
        f"{user} --operation read,write --prefixed {topics(topic[:2] + '-{}.')}",
        f"* --operation read,write --deny {topics('private-{}')}",
        f"other --operation read,write {topics('other-{}')}",
    ]


def prepare(binary: Path, folder: Path, topic: str, flags: Sequence[str]) -> DataWithAcls:
    folder.mkdir()
    cpu = max(os.sched_getaffinity(0))
    with closing(Corelog(folder, cpu, [str(binary)], [*flags, *LOGIN, *AUTHORIZER])) as broker:
        broker.user, user = (User.add(binary, broker.data, it) for it in ("admin", "ada"))
        broker.ensure_running()

        def acl(arguments: str) -> bytes:
            command = [str(binary), "acl", *arguments.split(), *broker.client_flags()]
            return subprocess.check_output(command)

        for grant in grants(user.name, topic):
            acl(f"add {grant}")
        if (count := len(json.loads(acl("list --json"))["acls"])) < LEAST_ACLS:
            raise SystemExit(f"the broker lists only {count} ACLs; run its tests")
        broker.stop()
    return DataWithAcls(broker.data, user)
