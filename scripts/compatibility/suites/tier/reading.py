"""Clients read records that are only in the store, until those are deleted."""

from compatibility.clients.client import Client
from compatibility.clients.driver import Driven
from compatibility.support.report import Report, eventually, expect

from . import history
from .history import COMMITTED, END, EVENTS, OFFLOADED, PAST, PAYMENTS, event, expect_events
from .site import PREFIX, Site


def by_offset(client: Client) -> None:
    expect("the range", client.offset_range(EVENTS, 0), (0, END))
    # These begin inside a batch, and go on into another object or onto the drive.
    for start, end in ((PAST - 13, PAST + 600), (OFFLOADED - 13, END), (0, END)):
        expect_events(client.consume(EVENTS, 0, start, end - start), range(start, end))


def by_time(client: Client) -> None:
    offsets = [0, 1_234, PAST, OFFLOADED - 1, OFFLOADED + 50, END]
    found = [client.offset_for_time(EVENTS, 0, event(it).timestamp - 5) for it in offsets]
    expect("offsets by time", found, [*offsets[:-1], None])


def committed(client: Client) -> None:
    # The second begins inside an aborted transaction.
    for start in (0, 7):
        wanted = [(it, "committed") for it in COMMITTED if it >= start]
        if isinstance(client, Driven):
            found = client.consume(PAYMENTS, 0, start, len(wanted), committed=True)
        else:
            found = client.consume(PAYMENTS, 0, start, len(wanted))
        expect("committed records", [(it.offset, it.record.value) for it in found], wanted)


CHECKS = {"from any offset": by_offset, "by time": by_time, "with read_committed": committed}


def check_all(site: Site, report: Report) -> None:
    def read(name: str, client: Client) -> None:
        for way, check in CHECKS.items():
            with report.check(f"{name} reads offloaded records {way}"):
                check(client)

    site.with_each_client(read)


def check_tier_offsets(site: Site, report: Report) -> None:
    with report.check("Java's admin client sees earliest-local and latest-tiered"):
        wanted = {"earliest": 0, "earliest-local": OFFLOADED, "latest-tiered": END - 1}
        expect("offsets", site.tier_offsets(EVENTS), wanted)


def check_deletion(site: Site, report: Report) -> None:
    def objects() -> set[str]:
        return set(site.store.objects(f"{PREFIX}/data/"))

    with report.check("a deleted topic and deleted records leave the bucket"):
        kept = objects()
        for topic in ("deleted", "trimmed"):
            history.offload(site, topic, range(100))
        expect("the bucket has more objects", objects() > kept, True)
        site.confluent.delete_topic("deleted")
        site.confluent.delete_records("trimmed", 0, 100)
        eventually("objects that differ from before", lambda: objects() ^ kept, set())
