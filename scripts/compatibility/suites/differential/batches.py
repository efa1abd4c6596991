"""Fetched batches field by field, so that what each broker chooses for itself can be left out."""

import struct

from harness.wire import crc32c

from .codec import Message

TRANSACTIONAL, CONTROL = 0x10, 0x20

HEADER = struct.Struct(">qiibIhiqqqhii")
FIELDS = [
    *("BaseOffset", "Length", "LeaderEpoch", "Magic", "Checksum", "Attributes", "LastOffsetDelta"),
    *("BaseTimestamp", "MaxTimestamp", "ProducerId", "ProducerEpoch", "BaseSequence", "Count"),
]
# The length counts from the first of these positions, and the checksum from the second.
AFTER_LENGTH, AFTER_CHECKSUM = 12, 21


def decoded(data: bytes) -> list[Message]:
    batches = []
    while len(data) >= HEADER.size:
        batch: Message = dict(zip(FIELDS, HEADER.unpack_from(data), strict=True))
        end = AFTER_LENGTH + batch["Length"]
        batch["Checksum"] = batch["Checksum"] == crc32c(data[AFTER_CHECKSUM:end])
        batch["Body"] = data[HEADER.size : end]
        batches.append(as_marker(batch) if batch["Attributes"] & CONTROL else batch)
        data = data[end:]
    return [*batches, {"Rest": data}] if data else batches


def readable(partition: Message) -> Message:
    """Kafka also lists aborted transactions that have no batch in the answer, to no effect."""
    batches, aborted = decoded(partition["Records"]), partition.get("AbortedTransactions")
    last = {it["ProducerId"]: it["BaseOffset"] for it in batches if "ProducerId" in it}
    bearing = aborted and [
        it for it in aborted if it["FirstOffset"] <= last.get(it["ProducerId"], -1)
    ]
    listed = {"AbortedTransactions": bearing} if aborted else {}
    return partition | {"Records": batches} | listed


def as_marker(batch: Message) -> Message:
    """Its one record ends with the coordinator's epoch and a count of no headers."""
    body = batch.pop("Body")
    marker = {
        "Body": body[:-5] + body[-1:],
        "MarkerCoordinatorEpoch": int.from_bytes(body[-5:-1], signed=True),
        "MarkerSequence": batch.pop("BaseSequence"),
        "MarkerTimestamp": batch["MaxTimestamp"],
        "TimestampSpan": batch.pop("MaxTimestamp") - batch.pop("BaseTimestamp"),
    }
    return batch | marker
