"""confluent-kafka with each login, and in a transaction."""

import logging
import time
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from ..client import PATIENCE
from ..confluent import Confluent
from ..report import Report, expect
from .checks import PROMPTLY, missing_acls, refused, round_trip
from .login import TOKEN, WAYS, Login
from .site import Site

# The library would print every refusal that the checks ask for.
SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)


def settings(login: Login) -> dict[str, Any]:
    token = {"oauth_cb": lambda _: (login.secret, time.time() + 3600)} if login.way == TOKEN else {}
    return {**login.librdkafka(), **token, "logger": SILENT}


def connect(login: Login) -> Confluent:
    return Confluent(login.address, settings(login))


def run(site: Site, report: Report) -> None:
    for way in WAYS:
        with report.check(f"librdkafka: {way}"):
            round_trip(site, connect(site.login(way)))
    for case, login in site.wrong_logins().items():
        with report.check(f"librdkafka: {case}"):
            expect("the error", first_error(login), "_AUTHENTICATION")
    with report.check("librdkafka: missing ACLs"):
        client = connect(site.login(TOKEN))
        missing_acls(site, client, "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED")
    with report.check("librdkafka: a transaction, with only the ACLs that it needs"):
        transact(site)


def first_error(login: Login) -> str | None:
    errors: list[KafkaError] = []
    producer = Producer(settings(login) | {"error_cb": errors.append})
    deadline = time.monotonic() + PROMPTLY
    while not errors and time.monotonic() < deadline:
        producer.poll(0.02)
    return errors[0].name() if errors else None


def transact(site: Site) -> None:
    name, own = site.topic("closed-"), settings(site.with_token("di"))
    with refused("TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(own | {"transactional.id": name}).init_transactions(PATIENCE)
    site.administer(f"acl add di --operation write --topic {name} --transactional-id {name}")
    site.administer(f"acl add di --operation read --topic {name} --group {name}")

    producer = Producer(own | {"transactional.id": name})
    producer.init_transactions(PATIENCE)
    with closing(Consumer(own | {"group.id": name})) as consumer:
        producer.begin_transaction()
        producer.produce(name, b"once")
        offsets = [TopicPartition(name, 0, 1)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE)
        producer.commit_transaction(PATIENCE)
        expect("the offset", consumer.committed(offsets, PATIENCE)[0].offset, 1)
        consumer.assign([TopicPartition(name, 0, 0)])
        expect("values", [it.value() for it in consumer.consume(1, PATIENCE)], [b"once"])
