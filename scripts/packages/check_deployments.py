"""Lints the Dockerfile, and renders and validates the Compose files and the Helm chart.

It needs no container engine. `scripts/guest-tests --checks containers` runs what they describe.
"""

import json
import subprocess
from itertools import chain

import kubernetes_validate

from harness.workspace import REPOSITORY

from .deployments import CHART, compose, pods, render_chart, tool

DOCKERFILE_LINTER = "dockerfile-utils@0.16.3"
KUBERNETES = "1.33"
CUSTOM = {
    "replicas": 5,
    "shareNodes": True,
    "storage": {"className": "local"},
    "settings": {"log.retention.bytes": 10**10, "num": {"partitions": 8}, "broker.rack": 'a"$(B)'},
    "env": [{"name": "CORELOG_LOG", "value": "debug"}],
    "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
    "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
}
CUSTOM_SETTINGS = ['broker.rack=a"$$(B)', "log.retention.bytes=10000000000", "num.partitions=8"]


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"check-deployments: expected {expected}, and found {found}")


def main() -> None:
    subprocess.run(
        ["npx", "--yes", DOCKERFILE_LINTER, "lint", REPOSITORY / "Dockerfile"], check=True
    )
    expect([len(compose(name)) for name in ("one-node", "three-nodes")], [1, 3])
    lint = [tool("helm"), "lint", "--quiet", "--strict", "--set", "image.repository=corelog"]
    subprocess.run([*lint, CHART], check=True)
    custom = render_chart("--set-json", json.dumps(CUSTOM))
    for found in chain(*render_chart().values(), *custom.values()):
        kubernetes_validate.validate(found, KUBERNETES, strict=True)
    last = pods(custom)[4]
    expect(last.arguments, ["serve", *(f"--set={it}" for it in CUSTOM_SETTINGS)])
    expect(last.variables["CORELOG_PEERS"].split(",")[4], f"4@{last.address}:9093")
    checks = custom["Job"][0]["spec"]["template"]["spec"]["containers"]
    expect(checks[4]["args"], ["health", f"--metrics-listen={last.address}:9644"])
    print("check-deployments: the Dockerfile, the Compose files and the chart are valid")


if __name__ == "__main__":
    main()
