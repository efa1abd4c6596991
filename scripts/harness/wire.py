"""A few Kafka requests, one at a time, for when starting a JVM tool would take too long."""

import socket
import ssl
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

PRODUCE, FETCH, METADATA, CREATE_TOPICS, DELETE_TOPICS = 0, 1, 3, 19, 20
INCREMENTAL_ALTER_CONFIGS = 44
TIMEOUT_MS = 120_000
# The codes of a partition whose leader or followers are not ready yet.
NOT_READY = (3, 5, 6, 19)


class Refused(Exception):
    def __init__(self, action: str, code: int) -> None:
        super().__init__(f"cannot {action}: Kafka error code {code}; see the broker's log")
        self.code = code


@dataclass(frozen=True)
class Partition:
    topic: str
    index: int
    leader: int
    epoch: int
    replicas: list[int]
    in_sync: list[int]


class Fields(BytesIO):
    def number(self, size: int = 4) -> int:
        return int.from_bytes(self.read(size), signed=True)

    def string(self) -> str:
        return self.read(max(0, self.number(2))).decode()

    def numbers(self) -> list[int]:
        return [self.number() for _ in range(self.number())]


def numbers(items: Sequence[int]) -> bytes:
    return array([struct.pack(">i", it) for it in items])


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def compact(items: Sequence[bytes]) -> bytes:
    """An array of a flexible version."""
    return unsigned_varint(len(items) + 1) + b"".join(items)


def varint(number: int) -> bytes:
    return unsigned_varint((number << 1) ^ (number >> 63))


def unsigned_varint(rest: int) -> bytes:
    encoded = bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF


def batch(records: int, size: int) -> bytes:
    return batch_of([bytes(size)] * records)


def batch_of(values: Sequence[bytes]) -> bytes:
    body, records, now = b"", len(values), int(time.time() * 1000)
    for index, value in enumerate(values):
        fields = b"\0\0" + varint(index) + varint(-1) + varint(len(value)) + value + b"\0"
        body += varint(len(fields)) + fields
    checked = struct.pack(">hiqqqhii", 0, records - 1, now, now, -1, -1, -1, records) + body
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def frame(key: int, version: int, body: bytes) -> bytes:
    header = struct.pack(">hhi", key, version, 0) + string("benchmarks")
    return struct.pack(">i", len(header) + len(body)) + header + body


def fetch_request(topic: str, partitions: int, offset: int, max_bytes: int) -> bytes:
    """The body of a Fetch of version 4."""
    each = [struct.pack(">iqi", index, offset, max_bytes) for index in range(partitions)]
    return struct.pack(">iiiib", -1, 0, 1, 1 << 30, 0) + array([string(topic) + array(each)])


class Connection:
    def __init__(
        self,
        port: int,
        host: str = "127.0.0.1",
        timeout: float = TIMEOUT_MS / 1000,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.socket = socket.create_connection((host, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.responses = self.socket.makefile("rb")

    def close(self) -> None:
        self.responses.close()
        self.socket.close()

    def create_topic(
        self, name: str, partitions: int, settings: Mapping[str, str], replicas: int = 1
    ) -> None:
        self.create(name, struct.pack(">ih", partitions, replicas) + array([]), settings)

    def place_topic(
        self, name: str, replicas: Sequence[Sequence[int]], settings: Mapping[str, str]
    ) -> None:
        """Creates a topic, given the nodes of each partition with its leader first."""
        each = [struct.pack(">i", index) + numbers(it) for index, it in enumerate(replicas)]
        self.create(name, struct.pack(">ih", -1, -1) + array(each), settings)

    def create_topics(self, names: Sequence[str]) -> None:
        """Creates topics of one partition, in one request."""
        layout = struct.pack(">ih", 1, 1) + array([]) + array([])
        request = array([string(it) + layout for it in names]) + struct.pack(">ib", TIMEOUT_MS, 0)
        it = Fields(self.call(CREATE_TOPICS, 2, request))
        _throttle = it.number()
        for _ in range(it.number()):
            name, code, _message = it.string(), it.number(2), it.string()
            if code:
                raise Refused(f"create {name}", code)

    def create(self, name: str, layout: bytes, settings: Mapping[str, str]) -> None:
        configs = array([string(key) + string(value) for key, value in settings.items()])
        topic = string(name) + layout + configs
        response = self.call(CREATE_TOPICS, 2, array([topic]) + struct.pack(">ib", TIMEOUT_MS, 0))
        check(f"create {name}", response, 8 + len(string(name)))

    def delete_topic(self, name: str) -> None:
        request = array([string(name)]) + struct.pack(">i", TIMEOUT_MS)
        check(f"delete {name}", self.call(DELETE_TOPICS, 1, request), 8 + len(string(name)))

    def set_on_brokers(self, settings: Mapping[str, int]) -> None:
        self.alter(b"\4" + string(""), settings)

    def set_on_topic(self, name: str, settings: Mapping[str, object]) -> None:
        self.alter(b"\2" + string(name), settings)

    def set_on_group(self, name: str, settings: Mapping[str, object]) -> None:
        self.alter(b"\x20" + string(name), settings)

    def alter(self, resource: bytes, settings: Mapping[str, object]) -> None:
        each = [string(key) + b"\0" + string(str(value)) for key, value in settings.items()]
        request = array([resource + array(each)]) + b"\0"
        check(f"set {', '.join(settings)}", self.call(INCREMENTAL_ALTER_CONFIGS, 0, request), 8)

    def partitions(self, topic: str | None = None) -> list[Partition]:
        """Those of one topic, or of all."""
        topics = array([string(topic)]) if topic else struct.pack(">i", -1)
        it = Fields(self.call(METADATA, 7, topics + b"\0"))
        _throttle = it.number()
        for _ in range(it.number()):
            _broker = it.number(), it.string(), it.number(), it.string()
        _cluster, _controller = it.string(), it.number()
        found = []
        for _ in range(it.number()):
            _error, name, _internal = it.number(2), it.string(), it.number(1)
            for _ in range(it.number()):
                _error, index, leader, epoch = it.number(2), it.number(), it.number(), it.number()
                found.append(Partition(name, index, leader, epoch, it.numbers(), it.numbers()))
                _offline = it.numbers()
        return found

    def produce(self, topic: str, partitions: int, records: bytes) -> None:
        """Appends `records` to each of the first partitions, with acks=all."""
        self.produce_to(topic, range(partitions), records)

    def produce_to(self, topic: str, partitions: Sequence[int], records: bytes) -> None:
        each = [struct.pack(">ii", index, len(records)) + records for index in partitions]
        request = struct.pack(">hhi", -1, -1, TIMEOUT_MS) + array([string(topic) + array(each)])
        response = self.call(PRODUCE, 4, request)
        for index in range(len(partitions)):
            check(f"write to {topic}", response, 12 + len(string(topic)) + 22 * index)

    def fetch(self, topic: str, partitions: int, offset: int, max_bytes: int) -> int:
        """Reads up to `max_bytes` of each of the first partitions. Returns the response's size."""
        response = self.call(FETCH, 4, fetch_request(topic, partitions, offset, max_bytes))
        check(f"read {topic}", response, 16 + len(string(topic)))
        return len(response)

    def call(self, key: int, version: int, body: bytes) -> bytes:
        self.socket.sendall(frame(key, version, body))
        length = int.from_bytes(self.responses.read(4))
        response = self.responses.read(length)
        if not length or len(response) < length:
            raise ConnectionError("the broker closed the connection; see its log")
        return response[4:]


def check(action: str, response: bytes, at: int) -> None:
    if code := struct.unpack_from(">h", response, at)[0]:
        raise Refused(action, code)
