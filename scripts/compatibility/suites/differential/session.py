"""One run of a scenario against one broker, and its answers in a form that can be compared."""

import io
import json
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from compatibility.clients.client import TIMEOUT

from .batches import readable
from .codec import Codec, Message, definitions

# The lowest and highest version of each API.
Versions = dict[str, tuple[int, int]]

# Values that each broker chooses for itself. Only whether there is one is compared.
OWN_VALUES = {
    *("ClusterId", "LogDir", "Port", "TopicId", "Documentation", "SessionId"),
    *("TotalBytes", "UsableBytes", "LogAppendTimeMs", "LastTimestamp", "TransactionStartTimeMs"),
    *("MarkerTimestamp", "EndpointInformationEpoch"),
}
# Epochs of groups and their members. Only the order in which they appear is compared.
EPOCHS = {"MemberEpoch", "GroupEpoch", "AssignmentEpoch", "GenerationId"}
# Explanations for people, which corelog words in its own way.
PROSE = {"ErrorMessage", "AcknowledgeErrorMessage", "BatchIndexErrorMessage", "StatusDetail"}
# A list's elements are matched by the first of these that they have, since order is not promised.
IDENTITIES = [
    *("ApiKey", "ResourceName", "Name", "Topic", "TopicName", "GroupId", "Key", "MemberId"),
    *("PartitionIndex", "Partition", "PartitionId", "Index", "BatchIndex", "SubtopologyId"),
    *("TransactionalId", "BaseOffset", "ProducerId", "User", "FirstOffset"),
]


class Session:
    """Sends each request in the version that is `age` below the highest."""

    def __init__(self, address: str, versions: Versions, age: int, name: str) -> None:
        host, port = address.rsplit(":", 1)
        self.address = host, int(port)
        self.versions = versions
        self.age = age
        # A long scenario lowers this, and is then not played in older versions.
        self.greatest_age = max(high - low for low, high in [(0, 0), *versions.values()])
        # A name for the scenario's topics and groups, unused so far.
        self.name = name
        self.aliases: dict[str, str] = {}
        # Numbered in the order in which answers name them.
        self.producers: dict[int, str] = {-1: "none"}
        self.epochs: dict[int, str] = {}
        self.answers: dict[tuple[str, str], Message] = {}

    def version(self, api: str) -> int:
        lowest, highest = self.versions[api]
        return max(lowest, highest - self.age)

    def is_oldest(self) -> bool:
        """Whether a greater age has nothing to add."""
        return self.age >= self.greatest_age or all(
            self.version(api) == self.versions[api][0] for api, _ in self.answers
        )

    def send(self, api: str, request: Message, version: int | None = None) -> Message:
        """For preparations, whose answers are not compared. The default version is the highest."""
        version = self.versions[api][1] if version is None else version
        writer, reader = Codec(f"{api}Request", version), Codec(f"{api}Response", version)
        frame = struct.pack(">hhih6s", writer.definition["apiKey"], version, 0, 6, b"compat")
        frame += bytes(writer.flexible) + writer.write_struct(writer.definition, request)
        reply = io.BytesIO(self.exchange(frame))
        if not reply.read(5 if reader.flexible and api != "ApiVersions" else 4):
            return {"Closed": True}
        response = reader.read_struct(reader.definition, reply)
        if rest := reply.read():
            raise ValueError(f"{api} v{version}: {len(rest)} bytes after the response")
        return response

    def exchange(self, frame: bytes) -> bytes:
        with socket.create_connection(self.address, TIMEOUT) as connection:
            return exchange(connection, frame)

    def ask(self, api: str, case: str, /, **request: Any) -> Message:
        response = self.send(api, request, self.version(api))
        if (
            api == "JoinGroup"
            and (member := response.get("MemberId"))
            and not request.get("MemberId")
        ):
            self.aliases[member] = f"member{len(self.aliases)}"
        self.note(api, case, response)
        return response

    def note(self, api: str, case: str, answer: Message) -> None:
        assert (api, case) not in self.answers, f"{api} has two cases named {case!r}"
        self.answers[api, case] = self.normalised("", answer)

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For preparations that are made of questions."""
        kept, self.answers = self.answers, {}
        yield
        self.answers = kept

    def await_answer(
        self,
        api: str,
        request: Message,
        ready: Callable[[Message], object],
        version: int | None = None,
    ) -> Message:
        """Kafka's broker learns of a change a moment after its controller has confirmed it."""
        deadline = time.monotonic() + TIMEOUT
        while not ready(response := self.send(api, request, version)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{api} still answers {response!r:.500}")
            time.sleep(0.005)
        return response

    def normalised(self, field: str, value: Any) -> Any:
        if isinstance(value, dict):
            value = readable(value) if value.get("Records") else value
            return {key: self.normalised(key, it) for key, it in value.items() if key not in PROSE}
        if field in OWN_VALUES:
            return "none" if value in (None, "", -1, bytes(16)) else "some"
        if field == "ProducerId":
            return self.producers.setdefault(value, f"producer{len(self.producers)}")
        if field in EPOCHS and value > 0:
            return self.epochs.setdefault(value, f"epoch{len(self.epochs)}")
        if isinstance(value, list):
            return by_identity([self.normalised("", it) for it in value])
        if isinstance(value, str):
            return self.aliases.get(value, value).replace(self.name, "$")
        return value.hex() if isinstance(value, bytes) else value


class Connected(Session):
    """Keeps one connection. Its answers are among those of the session that it comes from."""

    def __init__(self, s: Session, ports_after: int = 0) -> None:
        host, port = s.address
        super().__init__(f"{host}:{port + ports_after}", s.versions, s.age, s.name)
        self.answers, self.aliases, self.producers = s.answers, s.aliases, s.producers
        self.connection = socket.create_connection(self.address, TIMEOUT)

    def exchange(self, frame: bytes) -> bytes:
        return exchange(self.connection, frame)

    def close(self) -> None:
        self.connection.close()


def exchange(connection: socket.socket, frame: bytes) -> bytes:
    """Empty if the broker closes the connection."""
    try:
        connection.sendall(struct.pack(">i", len(frame)) + frame)
        with connection.makefile("rb") as replies:
            return replies.read(int.from_bytes(replies.read(4)))
    except ConnectionError:
        return b""


def by_identity(items: list[Any]) -> Any:
    if not all(isinstance(it, dict) for it in items):
        return sorted(items)
    keyed: Message = {}
    for item in sorted(items, key=json.dumps):
        identity = str(next((item[it] for it in IDENTITIES if it in item), ""))
        while identity in keyed:
            identity += "+"
        keyed[identity] = item
    return {f"[{identity}]": item for identity, item in keyed.items()}


def advertised(address: str) -> Versions:
    names = {
        it["apiKey"]: name.removesuffix("Request")
        for name, it in definitions().items()
        if it["type"] == "request"
    }
    apis = Session(address, {}, 0, "").send("ApiVersions", {}, 0)["ApiKeys"]
    versions = {names[it["ApiKey"]]: (it["MinVersion"], it["MaxVersion"]) for it in apis}
    # Both brokers advertise Produce from 0, and serve it from 3.
    return versions | {"Produce": (3, versions["Produce"][1])}
