"""While the store is away producers go on, and consumers of old records wait by themselves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from compatibility.support.report import Report, eventually, expect
from compatibility.support.tier import tier_metric

from . import history
from .site import Site

OLD, NEW = range(500), range(500, 600)
LAG_SECONDS = 2


def is_behind(site: Site) -> bool:
    return tier_metric(site.metrics_port, "lag_seconds") > LAG_SECONDS


def read_across(
    site: Site, topic: str, leave: Callable[[], None], back: Callable[[], object]
) -> None:
    # No client has read it, so the broker has none of it in memory.
    history.offload(site, topic, OLD)
    with ThreadPoolExecutor(len(site.clients)) as threads:
        leave()
        try:
            reads = [
                threads.submit(it.consume, topic, 0, 0, NEW.stop) for it in site.clients.values()
            ]
            history.send(site, topic, NEW)
            history.expect_events(site.confluent.consume(topic, 0, NEW.start, len(NEW)), NEW)
            eventually("the lag shows the outage", lambda: is_behind(site), True)
            early = [name for name, it in zip(site.clients, reads, strict=True) if it.done()]
        finally:
            back()
        for it in reads:
            history.expect_events(it.result(), range(NEW.stop))
    expect("consumers that did not wait", early, [])


def check_paused(site: Site, report: Report) -> None:
    with report.check("producers, consumers and uploads outlast a pause of the store"):
        read_across(site, "paused", site.store.pause, site.store.resume)
        site.await_offload("paused")


def check_stopped(site: Site, report: Report) -> None:
    with report.check("producers and consumers outlast a restart of the store"):
        read_across(site, "stopped", site.store.stop, site.store.launch)
