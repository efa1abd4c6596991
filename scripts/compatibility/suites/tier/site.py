"""A broker, its object store and three clients."""

import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from compatibility.clients.client import TIMEOUT, Client
from compatibility.clients.confluent import Confluent
from compatibility.clients.driver import Driven
from compatibility.support.broker import Corelog, environment_with
from compatibility.support.report import eventually
from compatibility.support.tier import EAGER, await_manifest, store_variables
from harness.nodes import free_ports
from harness.seaweedfs import SeaweedFS

PREFIX = "prod"


class Site:
    def __init__(self, broker: Corelog, store: SeaweedFS, java: Driven, franz: Driven) -> None:
        self.broker, self.store, self.java = broker, store, java
        self.confluent = Confluent(broker.address, {"log_level": 0})
        self.clients = {"java": java, "franz-go": franz, "confluent-kafka": self.confluent}
        self.url = store.url(PREFIX)
        self.variables = store_variables(store) | {"CORELOG_LOG": "trace"}
        self.metrics_port = free_ports(2)
        self.login_address = f"127.0.0.1:{self.metrics_port + 1}"

    def add_tier(self) -> None:
        self.broker.stop()
        self.broker.variables = dict(self.variables)
        self.broker.more_listeners = [f"SASL_PLAINTEXT://{self.login_address}"]
        self.broker.settings += [
            *EAGER,
            "corelog.tier.deletion.delay.ms=1000",
            f"corelog.metrics.listen=127.0.0.1:{self.metrics_port}",
            "sasl.enabled.mechanisms=SCRAM-SHA-256",
            "authorizer.enabled=true",
            "super.users=User:ANONYMOUS",
            f"corelog.tier={self.url}",
        ]
        self.broker.start()

    def with_each_client(self, step: Callable[[str, Client], None]) -> None:
        """All at once."""
        with ThreadPoolExecutor(len(self.clients)) as threads:
            list(threads.map(step, self.clients, self.clients.values()))

    def tier_offsets(self, topic: str) -> dict[str, int]:
        return dict(self.java.call("tier_offsets", topic=topic, partition=0))

    def await_offload(self, topic: str) -> None:
        """Waits until the drive has none of its records."""
        end = self.confluent.offset_range(topic, 0)[1]
        eventually(
            f"the local start of {topic}", lambda: self.tier_offsets(topic)["earliest-local"], end
        )

    def await_manifest(self) -> None:
        await_manifest(self.metrics_port)

    def corelog(
        self, line: str, folder: Path, variables: Mapping[str, str], stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(self.broker.binary), *line.split()],
            cwd=folder,
            env=environment_with(variables),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    def administer(self, line: str, stdin: str = "") -> str:
        variables = self.variables | {"CORELOG_BOOTSTRAP": self.broker.address}
        done = self.corelog(line, self.broker.folder, variables, stdin)
        if done.returncode != 0:
            raise RuntimeError(f"corelog {line}: {done.stderr[-2000:]}")
        return done.stdout + done.stderr

    def log_in(self, user: str, password: str) -> closing[Confluent]:
        login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256"}
        login |= {"sasl.username": user, "sasl.password": password}
        return closing(Confluent(self.login_address, login))
