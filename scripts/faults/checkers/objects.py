"""What may be left under a store's `data/` when all topics but the internal ones are deleted.

No I/O. The formats are those of src/broker/tier/bucket.
"""

import re
from collections.abc import Iterator, Mapping

from harness import wire

from .views import CODEC, HEADER, PREFIX, records, unsigned_varint

NAME = re.compile(r"\d{12}-[0-9a-f]{16}")
PAGE = b"corelog page "
# The key of a marker or of an internal record starts with a 16-bit type, from 0 or from 10,000 on.
INTERNAL_KEYS = (b"\x00", b"\x27")


def starts_with_client_record(contents: bytes) -> bool:
    """The broker's own records are never compressed."""
    attributes, _last, _producer, count = HEADER.unpack_from(contents, PREFIX.size)
    first = records(wire.Fields(contents[PREFIX.size + HEADER.size :]), min(count, 1))
    return bool(attributes & CODEC) or any(not key.startswith(INTERNAL_KEYS) for _, key, _ in first)


def first_object_of(page: bytes) -> str:
    it = wire.Fields(page.split(b"\n", 2)[2])
    *_own_name, _count, _depth, round, id = (unsigned_varint(it) for _ in range(7))
    return f"{round:012}-{id:016x}"


def left_over(files: Mapping[str, bytes], named_bytes: int) -> Iterator[str]:
    """`named_bytes` is the size of the objects that the latest manifest names."""
    stored_bytes = 0
    for name, contents in files.items():
        if not NAME.fullmatch(name):
            yield f"{name} is from an interrupted write"
        elif contents.startswith(PAGE):
            if first_object_of(contents) not in files:
                yield f"the page {name} describes an object that has gone"
        else:
            stored_bytes += len(contents)
            if starts_with_client_record(contents):
                yield f"{name} has records of a deleted topic"
    if stored_bytes != named_bytes:
        yield f"the objects have {stored_bytes} bytes, and the manifest names {named_bytes}"
