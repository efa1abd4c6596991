"""What the Dockerfile, the Compose files and the Helm chart would run."""

import json
import re
import shutil
import subprocess
from typing import Any, NamedTuple

import yaml

from harness.workspace import CACHE, REPOSITORY, say

CHART = REPOSITORY / "packaging/helm/corelog"
# Each program's package in conda-forge.
PACKAGES = {"helm": "kubernetes-helm", "docker-compose": "docker-compose"}


class Image(NamedTuple):
    # Each has a path in the build stage, a path in the image, and an owner.
    copies: list[tuple[str, str, str]]
    variables: dict[str, str]
    user: list[int]
    directory: str
    entry_point: list[str]
    arguments: list[str]
    health_check: list[str]


class Container(NamedTuple):
    host_name: str
    # The name by which other containers reach it.
    address: str
    variables: dict[str, str]
    arguments: list[str]
    volume: str


def tool(name: str) -> str:
    if found := shutil.which(name):
        return found
    if not (installed := CACHE / "deployment-tools/bin" / name).exists():
        if not shutil.which("micromamba"):
            raise SystemExit(f"cannot run {name}; install it, or install micromamba")
        say(f"installing {' and '.join(PACKAGES)}")
        command = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*command, "--prefix", installed.parents[1], *PACKAGES.values()], check=True)
    return str(installed)


def read_dockerfile() -> Image:
    """Reads as much of the format as the last stage uses."""
    stage = (REPOSITORY / "Dockerfile").read_text().split("FROM scratch")[1]

    def values(instruction: str) -> list[str]:
        return re.findall(rf"(?m)^{instruction} (.*)", stage)

    copies = re.findall(r"(?m)^COPY --from=build (?:--chown=(\S+) )?(\S+) (\S+)", stage)
    return Image(
        copies=[(source, target, owner or "0:0") for owner, source, target in copies],
        variables=dict(it.split("=", 1) for it in values("ENV")),
        user=[int(it) for it in values("USER")[0].split(":")],
        directory=values("WORKDIR")[0],
        entry_point=json.loads(values("ENTRYPOINT")[0]),
        arguments=json.loads(values("CMD")[0]),
        health_check=json.loads(values("HEALTHCHECK .* CMD")[0]),
    )


def compose(name: str) -> list[Container]:
    file = REPOSITORY / f"packaging/compose/{name}.yaml"
    command = [tool("docker-compose"), "--file", str(file), "config", "--format", "json"]
    return [
        Container(it.get("hostname", name), name, it["environment"], [], it["volumes"][0]["target"])
        for name, it in json.loads(subprocess.check_output(command))["services"].items()
    ]


def render_chart(*flags: str) -> dict[str, list[dict[str, Any]]]:
    """The objects of a release, by kind."""
    command = [tool("helm"), "template", "log", str(CHART), "--set", "image.repository=corelog"]
    objects: dict[str, list[dict[str, Any]]] = {}
    for found in yaml.safe_load_all(subprocess.check_output([*command, *flags])):
        objects.setdefault(found["kind"], []).append(found)
    return objects


def pods(objects: dict[str, list[dict[str, Any]]]) -> list[Container]:
    [stateful_set] = objects["StatefulSet"]
    spec = stateful_set["spec"]
    [container] = spec["template"]["spec"]["containers"]

    def pod(name: str) -> Container:
        variables = {it["name"]: it.get("value", name) for it in container["env"]}
        variables = {key: it.replace("$(POD_NAME)", name) for key, it in variables.items()}
        address = f"{name}.{spec['serviceName']}.default.svc.cluster.local"
        volume = container["volumeMounts"][0]["mountPath"]
        return Container(name, address, variables, container["args"], volume)

    return [pod(f"{stateful_set['metadata']['name']}-{it}") for it in range(spec["replicas"])]
