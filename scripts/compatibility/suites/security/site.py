"""A broker with one SSL listener, which each check starts again with its own settings."""

import uuid

from compatibility.support.report import expect

from .deployment import Deployment

Properties = dict[str, str]


class Site:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.broker, self.keys = deployment, deployment.broker, deployment.keys
        self.broker.listener, self.broker.more_listeners = "SSL", []
        self.usual = [it for it in self.broker.settings if it.startswith("group.")]

    def path(self, name: str) -> str:
        return str(self.keys.folder / name)

    def serve(self, settings: Properties) -> None:
        self.broker.stop()
        self.broker.settings = self.usual + [f"{key}={it}" for key, it in settings.items()]
        self.broker.start()

    def refusal(self, settings: Properties) -> str:
        """What the broker says when it does not start."""
        self.broker.stop()
        pairs = [f"--set={key}={it}" for key, it in settings.items()]
        line = f"serve --listen 127.0.0.1:0 --data-dir {self.broker.folder / 'unused'}"
        try:
            return self.deployment.corelog(line, *pairs)
        except RuntimeError as error:
            return str(error)

    def log(self) -> str:
        return self.broker.log.read_text()

    def client(self, settings: Properties) -> Properties:
        return {"bootstrap.servers": self.broker.address, "security.protocol": "SSL"} | settings

    def round_trip(self, settings: Properties) -> None:
        """With corelog's commands."""
        topic, config = uuid.uuid4().hex, self.deployment.admin.properties(self.client(settings))
        self.deployment.corelog(f"produce {topic} --command-config={config}", stdin="a\n")
        read = self.deployment.corelog(f"consume {topic} --command-config={config}")
        expect("lines", read, "a\n")

    def pem(self, name: str) -> Properties:
        """The broker's settings for NAME.pem and NAME.key."""
        cert, key = self.path(f"{name}.pem"), self.path(f"{name}.key")
        return {"corelog.tls.cert": cert, "corelog.tls.key": key}

    def asking(self, authority: str = "ca.pem") -> Properties:
        return {"ssl.client.auth": "required", "corelog.tls.ca": self.path(authority)}

    def trusting(self, authority: str = "ca.pem") -> Properties:
        return {"ssl.ca.location": self.path(authority)}

    def showing(self, name: str) -> Properties:
        cert, key = self.path(f"{name}.pem"), self.path(f"{name}.key")
        return {"ssl.certificate.location": cert, "ssl.key.location": key}
