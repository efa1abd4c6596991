"""A worker of Kafka Connect in distributed mode, and its REST interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.nodes import free_ports

from . import rest
from .install import jars
from .jvm import Jvm, watch

STORES = ("config", "offset", "status")


class Worker(Jvm):
    def __init__(
        self,
        name: str,
        folder: Path,
        bootstrap: str,
        group: str,
        own: Mapping[str, str] = {},
        plugins: Sequence[Path] = (),
    ) -> None:
        self.address = f"127.0.0.1:{free_ports(1)}"
        settings = {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "listeners": f"http://{self.address}",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.storage.StringConverter",
            **{f"{it}.storage.topic": f"{group}-{it}" for it in STORES},
            **{f"{it}.storage.replication.factor": "-1" for it in STORES},
            # The defaults of these only make the suites wait.
            "offset.flush.interval.ms": "1000",
            "scheduled.rebalance.max.delay.ms": "0",
            "plugin.discovery": "service_load",
            **own,
        }
        properties = folder / f"{name}.properties"
        properties.write_text("".join(f"{key}={it}\n" for key, it in settings.items()))
        main = ["org.apache.kafka.connect.cli.ConnectDistributed", str(properties)]
        class_path = ":".join(f"{it}/*" for it in (jars("connect"), *plugins))
        super().__init__(name, folder, class_path, main)

    def await_ready(self) -> None:
        watch([self], "health", lambda: self.call("GET", "/health")["status"], "healthy")

    def call(self, method: str, path: str, body: object = None) -> Any:
        return rest.call(self.address, method, path, body)

    def create(self, name: str, settings: Mapping[str, str], state: str = "RUNNING") -> None:
        """Connect refuses this during a rebalance, and expects its caller to try again."""
        body = {"name": name, "config": settings, "initial_state": state}
        watch([self], "created", lambda: self.call("POST", "/connectors", body)["name"], name)

    def hosts(self, connector: str) -> list[str]:
        """The address of the worker of each task that runs."""
        status = self.call("GET", f"/connectors/{connector}/status")
        for part in [status["connector"], *status["tasks"]]:
            if part["state"] == "FAILED":
                raise RuntimeError(f"{connector} failed: {part['trace']:.2000}")
        return [it["worker_id"] for it in status["tasks"] if it["state"] == "RUNNING"]

    def offsets(self, connector: str) -> list[Any]:
        return list(self.call("GET", f"/connectors/{connector}/offsets")["offsets"])
