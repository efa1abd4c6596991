"""Any Kafka message as a dictionary, by the definitions in the jar of Kafka's own client.

Fields have Kafka's names. Those that a version lacks are ignored, so one dictionary serves all
versions of a request.
"""

import io
import json
import re
import struct
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from harness.kafka_peer import class_path

Message = dict[str, Any]

NUMBERS = {
    "bool": ">?",
    "int8": ">b",
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "int64": ">q",
    "float64": ">d",
}


@cache
def definitions() -> dict[str, Message]:
    jars = class_path()
    with zipfile.ZipFile(next(Path(jars).parent.glob("kafka-clients-*.jar"))) as jar:
        return {
            Path(name).stem: json.loads(re.sub(r"(?m)^\s*//.*", "", jar.read(name).decode()))
            for name in jar.namelist()
            if re.fullmatch(r"common/message/\w+(Request|Response)\.json", name)
        }


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def read_varint(source: io.BytesIO) -> int:
    (byte,) = source.read(1)
    return byte if byte < 0x80 else byte & 0x7F | read_varint(source) << 7


def default(field: Message) -> Any:
    kind, text = field["type"], str(field.get("default", ""))
    if text == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind in NUMBERS:
        return int(text or "0", 0)
    return {"string": text, "uuid": bytes(16), "bytes": b"", "records": None}.get(kind, [])


class Codec:
    def __init__(self, name: str, version: int) -> None:
        self.definition = definitions()[name]
        self.version = version
        self.flexible = self.within(self.definition["flexibleVersions"])
        self.shared = {it["name"]: it for it in self.definition.get("commonStructs", [])}

    def within(self, versions: str) -> bool:
        if versions.endswith("+"):
            return self.version >= int(versions[:-1])
        bounds = versions.split("-")
        return versions != "none" and int(bounds[0]) <= self.version <= int(bounds[-1])

    def declared(self, owner: Message) -> list[Message]:
        """The fields of all versions."""
        source = owner if "fields" in owner else self.shared[owner["type"].removeprefix("[]")]
        return list(source["fields"])

    def fields(self, owner: Message) -> list[Message]:
        return [it for it in self.declared(owner) if self.within(it["versions"])]

    def write_struct(self, owner: Message, message: Message) -> bytes:
        if unknown := message.keys() - {it["name"] for it in self.declared(owner)}:
            raise KeyError(f"{owner['name']} has no {unknown}")
        return b"".join(
            self.write(it, it["type"], message.get(it["name"], default(it)))
            for it in self.fields(owner)
            if "tag" not in it
        ) + bytes(self.flexible)

    def write(self, field: Message, kind: str, value: Any) -> bytes:
        if kind in NUMBERS:
            return struct.pack(NUMBERS[kind], value)
        if kind == "uuid":
            return bytes(value)
        if kind[0].isupper():
            if kind == field["type"] and "nullableVersions" in field:
                return b"\xff" if value is None else b"\1" + self.write_struct(field, value)
            return self.write_struct(field, value)
        if isinstance(value, str):
            value = value.encode()
        length = -1 if value is None else len(value)
        fixed = ">h" if kind == "string" else ">i"
        prefix = varint(length + 1) if self.flexible else struct.pack(fixed, length)
        if kind.startswith("[]"):
            return prefix + b"".join(self.write(field, kind[2:], it) for it in value or [])
        return prefix + bytes(value or b"")

    def read_struct(self, owner: Message, source: io.BytesIO) -> Message:
        fields = self.fields(owner)
        found = {it["name"]: self.read(it, it["type"], source) for it in fields if "tag" not in it}
        for _ in range(read_varint(source) if self.flexible else 0):
            tag, data = read_varint(source), io.BytesIO(source.read(read_varint(source)))
            field = next(it for it in fields if int(it.get("tag", -1)) == tag)
            found[field["name"]] = self.read(field, field["type"], data)
        return found

    def read(self, field: Message, kind: str, source: io.BytesIO) -> Any:
        if kind in NUMBERS:
            return struct.unpack(NUMBERS[kind], source.read(struct.calcsize(NUMBERS[kind])))[0]
        if kind == "uuid":
            return source.read(16)
        if kind[0].isupper():
            nullable = kind == field["type"] and "nullableVersions" in field
            return (
                None if nullable and source.read(1) == b"\xff" else self.read_struct(field, source)
            )
        fixed = "int16" if kind == "string" else "int32"
        length = read_varint(source) - 1 if self.flexible else self.read(field, fixed, source)
        if length < 0:
            return None
        if kind.startswith("[]"):
            return [self.read(field, kind[2:], source) for _ in range(length)]
        return source.read(length).decode() if kind == "string" else source.read(length)
