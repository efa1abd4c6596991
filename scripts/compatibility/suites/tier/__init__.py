"""The object tier on SeaweedFS: old records, outages, restores, read replicas and mistakes."""

from contextlib import ExitStack, closing

from compatibility.clients import driver
from compatibility.support.broker import Corelog
from compatibility.support.report import Report
from harness.seaweedfs import SeaweedFS

from . import history, mistakes, outages, reading, recovery
from .site import Site


def run(broker: Corelog, report: Report) -> None:
    with ExitStack() as stack:
        store = stack.enter_context(SeaweedFS(broker.folder))
        java = stack.enter_context(closing(driver.java(broker.address)))
        franz = stack.enter_context(closing(driver.franz_go(broker.address)))
        site = Site(broker, store, java, franz)

        # SeaweedFS takes no writes at first, and these need none.
        mistakes.check_addresses(site, report)
        history.write_past(site)
        java.offset_range(history.EVENTS, 0)

        site.add_tier()
        history.write_present(site)
        reading.check_all(site, report)
        reading.check_tier_offsets(site, report)
        reading.check_deletion(site, report)
        mistakes.check_other_cluster(site, report)
        outages.check_paused(site, report)
        recovery.check_replica(site, report)
        mistakes.check_secrets(site, report)
        recovery.check_restore(site, report)
        outages.check_stopped(site, report)
        mistakes.check_token(site, report)
