"""What every client must be able to do. Each check gets a topic name that is not yet in use."""

from collections.abc import Callable
from functools import partial

from compatibility.clients.client import Client, Record
from compatibility.support.report import expect
from compatibility.support.stored import CODECS, stored_codecs


def numbered(count: int) -> list[Record]:
    return [Record(f"key-{index}", f"värde {index} " * 20) for index in range(count)]


def round_trip(client: Client, topic: str, codec: str) -> None:
    """The topic is created by its first use."""
    records = numbered(500)
    headers = [("trace", "abc"), ("trace", "def"), ("origin", "compat")]

    client.produce(topic, records, headers, codec)

    consumed = client.consume(topic, 0, 0, len(records))
    expect("records", [it.record for it in consumed], records)
    expect("offsets", [it.offset for it in consumed], list(range(len(records))))
    expect("headers", [list(it.headers) for it in consumed], [headers] * len(records))
    # A client may leave a batch plain if compression does not shrink it.
    expect("stored codecs", stored_codecs(client.bootstrap, topic) - {"none"}, {codec} - {"none"})


def keys_over_partitions(client: Client, topic: str) -> None:
    records = [Record(f"key-{index % 30}", f"{index:03}") for index in range(300)]
    client.create_topic(topic, 3)

    client.produce(topic, records)

    total = 0
    for partition in range(3):
        start, end = client.offset_range(topic, partition)
        expect("start, and whether there are records", (start, end > 0), (0, True))
        found = [it.record for it in client.consume(topic, partition, 0, end)]
        keys = {record.key for record in found}
        expect(f"partition {partition}", found, [it for it in records if it.key in keys])
        total += end
    expect("records in all", total, len(records))


def nulls_and_large_values(client: Client, topic: str) -> None:
    records = [Record(None, "no key"), Record("no value", None), Record("large", "x" * 900_000)]

    client.produce(topic, records)

    expect("records", [it.record for it in client.consume(topic, 0, 0, 3)], records)


def seek_by_offset_and_time(client: Client, topic: str) -> None:
    records = numbered(30)
    for first, codec in [(0, "none"), (10, "zstd"), (20, "gzip")]:
        client.produce(topic, records[first : first + 10], codec=codec)

    expect("offset range", client.offset_range(topic, 0), (0, 30))
    expect("from 15", [it.record for it in client.consume(topic, 0, 15, 10)], records[15:25])
    times = [it.timestamp for it in client.consume(topic, 0, 0, 30)]
    for time in [1, times[9] + 1, times[15], times[29], times[29] + 1]:
        first_at = next((offset for offset, it in enumerate(times) if it >= time), None)
        expect(f"offset for time {time}", client.offset_for_time(topic, 0, time), first_at)


CHECKS: dict[str, Callable[[Client, str], None]] = {
    **{f"round trip, {codec}": partial(round_trip, codec=codec) for codec in CODECS},
    "keys over partitions": keys_over_partitions,
    "nulls and large values": nulls_and_large_values,
    "seek by offset and time": seek_by_offset_and_time,
}
