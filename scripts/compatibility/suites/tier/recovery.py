"""The store alone is enough for a read replica, and for a restore."""

import shutil
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from compatibility.clients.client import Record
from compatibility.clients.confluent import Confluent
from compatibility.support.report import Report, eventually, expect
from compatibility.support.tier import read_replica
from harness.seaweedfs import READER

from . import mistakes, reading
from .history import END, EVENTS, PAYMENTS, event
from .site import PREFIX, Site

USER, PASSWORD, GROUP = "ada", "her password", "compat"
POSITION = 4_321


def check_replica(site: Site, report: Report) -> None:
    check = report.check("a read replica serves with keys that may only list and read")
    with (
        check,
        read_replica(site.broker, site.store, PREFIX) as replica,
        closing(Confluent(replica.address)) as client,
    ):
        expect("a write with those keys", site.store.request("PUT", "a", keys=READER)[0], 403)
        eventually("it has the topic", lambda: EVENTS in client.partition_counts(), True)
        for each in reading.CHECKS.values():
            each(client)
        values = client.consume_in_group(EVENTS, "replicas", "consumer", 10)
        expect("a group's values", values, [event(it).record.value for it in range(10)])
        try:
            client.produce(EVENTS, [Record("key", "value")])
        except KafkaException as error:
            expect("the refusal", error.args[0].code(), KafkaError.POLICY_VIOLATION)
        else:
            raise AssertionError("it took a record")
        mistakes.expect_no_secret(
            replica.log.read_text() + mistakes.described(client), READER.secret
        )


def check_restore(site: Site, report: Report) -> None:
    broker = site.broker
    site.administer(f"user add {USER} --password-stdin", PASSWORD)
    site.administer(f"acl add {USER} --consumer --topic {EVENTS} --group {GROUP}")
    with site.confluent.consumer() as consumer:
        consumer.commit(offsets=[TopicPartition(EVENTS, 0, POSITION)], asynchronous=False)
    site.await_manifest()
    broker.kill()
    shutil.rmtree(broker.folder / "data")

    with report.check("a restore replaces a destroyed broker, with all records"):
        output = site.administer(f"restore {site.url} --data-dir data --take-over")
        mistakes.expect_no_secret(output, site.variables["AWS_SECRET_ACCESS_KEY"])
        # The directory remembers the store.
        broker.settings.remove(f"corelog.tier={site.url}")
        broker.start()
        for each in reading.CHECKS.values():
            each(site.clients["franz-go"])

    check = report.check("it has the users, ACLs, group offsets and topic settings")
    with check, site.log_in(USER, PASSWORD) as client:
        expect("the topics that the user may see", list(client.partition_counts()), [EVENTS])
        values = client.consume_in_group(EVENTS, GROUP, "consumer", END - POSITION)
        expect("values", values, [event(it).record.value for it in range(POSITION, END)])
        expect("the setting", site.confluent.settings(PAYMENTS)["local.retention.ms"], "0")
