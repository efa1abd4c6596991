"""Runs the image's files under runc, as the Compose files and the Helm chart would."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.workspace import REPOSITORY, SCRIPTS
from packages import deployments
from packages.deployments import Container, Image

from . import full_system
from .debian import Kernel
from .guest import Failed, Guest

NO_IO_URING = SCRIPTS / "packages/no-io-uring.json"
OWN_PROFILE = REPOSITORY / "packaging/seccomp.json"
ROOT = "/files/root"


class Deployment:
    """Containers on a bridge, each with its own network namespace and volumes."""

    def __init__(
        self, name: str, containers: Sequence[Container], port: int, profile: Path = NO_IO_URING
    ) -> None:
        self.name, self.containers, self.profile = name, containers, profile
        self.ids = [f"{name}-{index}" for index in range(len(containers))]
        self.bootstrap = f"{containers[0].address}:{port}"

    def write_bundles(self, image: Image, files: Path) -> None:
        for id, container in zip(self.ids, self.containers, strict=True):
            (files / id).mkdir()
            (files / id / "config.json").write_text(json.dumps(self.spec(id, container, image)))

    def spec(self, id: str, container: Container, image: Image) -> dict[str, Any]:
        def bind(source: str, target: str) -> dict[str, object]:
            return {"source": source, "destination": target, "type": "bind", "options": ["bind"]}

        kernel = [("proc", "/proc"), ("tmpfs", "/dev"), ("sysfs", "/sys")]
        mounts: list[object] = [{"type": it, "source": it, "destination": to} for it, to in kernel]
        mounts += [bind("/etc/hosts", "/etc/hosts"), bind(f"/volumes/{id}", container.volume)]
        namespaces = [{"type": it} for it in ("pid", "ipc", "uts", "mount")]
        namespaces.append({"type": "network", "path": f"/run/netns/{id}"})
        process = {
            "user": dict(zip(("uid", "gid"), image.user, strict=True)),
            "args": [*image.entry_point, *(container.arguments or image.arguments)],
            "env": [f"{name}={it}" for name, it in (image.variables | container.variables).items()],
            "cwd": image.directory,
            "capabilities": {},
            "noNewPrivileges": True,
        }
        return {
            "ociVersion": "1.0.2",
            "root": {"path": ROOT, "readonly": True},
            "hostname": container.host_name,
            "process": process,
            "mounts": mounts,
            "linux": {"namespaces": namespaces, "seccomp": json.loads(self.profile.read_text())},
        }

    def connect(self, guest: Guest) -> None:
        guest.run("ip link add bridge0 up type bridge && ip address add 10.0.0.1/24 dev bridge0")
        guest.run("echo 127.0.0.1 localhost >/etc/hosts; mkdir -p /volumes")
        for number, (id, container) in enumerate(zip(self.ids, self.containers, strict=True), 2):
            guest.run(f"""echo 10.0.0.{number} {container.address} >>/etc/hosts &&
                cp -a {ROOT}{container.volume} /volumes/{id} && ip netns add {id} &&
                ip link add port{number} up master bridge0 type veth peer eth0 netns {id} &&
                ip -n {id} address add 10.0.0.{number}/24 dev eth0 &&
                ip -n {id} link set eth0 up && ip -n {id} link set lo up""")

    def exercise(self, guest: Guest, image: Image) -> None:
        def start(id: str) -> None:
            guest.run(f"runc run --detach --bundle /files/{id} {id} >>/tmp/{id}.log 2>&1")

        def await_health(id: str) -> None:
            guest.wait(f"runc exec {id} {' '.join(image.health_check)}")

        def stop(id: str) -> None:
            guest.run(f"runc kill {id} TERM")
            guest.wait(f"runc delete {id}")
            guest.run(f"tail -1 /tmp/{id}.log | grep stopped")

        self.connect(guest)
        client = full_system.new_client(guest, self.bootstrap)
        for step in start, await_health:
            for id in self.ids:
                step(id)
        backend = "epoll" if self.profile == NO_IO_URING else "io_uring"
        metrics = f"wget -qO- {self.containers[0].address}:9644/metrics"
        guest.run(f"""{metrics} | grep 'corelog_io_backend{{backend="{backend}"'""")
        guest.run(f"{client} write {10 * len(self.ids)}s >/tmp/written 2>&1 & writer=$!; sleep 5")
        for id in reversed(self.ids):
            for step in stop, start, await_health:
                step(id)
        guest.run("wait $writer || ! cat /tmp/written")
        if not int(guest.run(f"{client} check")):
            raise Failed("nothing was acknowledged")
        for id in self.ids:
            guest.wait(f"runc delete --force {id}")
        for number in range(len(self.ids)):
            guest.run(f"ip link delete port{number + 2}")
        guest.run("ip link delete bridge0")


def all_deployments() -> list[Deployment]:
    kafkas = {
        "KAFKA_NODE_ID": "1",
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_ADVERTISED_LISTENERS": "PLAINTEXT://kafka:29092",
        "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "KAFKA_HEAP_OPTS": "-Xmx1G",
    }
    migrated = Container("kafka", "kafka", kafkas, [], "/var/lib/kafka/data")
    return [
        Deployment("one-node", deployments.compose("one-node"), 19092),
        Deployment("kafka-variables", [migrated], 29092, OWN_PROFILE),
        Deployment("three-nodes", deployments.compose("three-nodes"), 19092),
        Deployment("chart", deployments.pods(deployments.render_chart()), 9092),
    ]


def run(kernel: Kernel, binary: Path, client: Path, folder: Path) -> None:
    image, planned, files = deployments.read_dockerfile(), all_deployments(), folder / "files"
    subprocess.run(
        [REPOSITORY / "packaging/container/lay-out", binary, files / "image"], check=True
    )
    shutil.copy(client, files / "client")
    for deployment in planned:
        deployment.write_bundles(image, files)
    with full_system.boot(kernel, files, folder) as guest:
        for source, target, owner in image.copies:
            guest.run(f"""mkdir -p {ROOT}{target} && chown -R {owner} /files{source} &&
                cp -a /files{source}/. {ROOT}{target}""")
        for deployment in planned:
            try:
                deployment.exercise(guest, image)
            except Failed as failure:
                logs = guest.attempt(f"tail -n 20 /tmp/{deployment.name}-*.log")[1]
                raise Failed(f"{deployment.name}: {failure}\n{logs}") from None
