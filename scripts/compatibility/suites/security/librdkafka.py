"""confluent-kafka with each login, and in a transaction."""

import logging
import time
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from compatibility.clients.client import TIMEOUT
from compatibility.clients.confluent import Confluent
from compatibility.support.report import Report, expect

from .checks import PROMPTLY, missing_acls, refused, round_trip
from .deployment import Deployment
from .login import TOKEN, WAYS, Login

# The library would print every refusal that the checks ask for.
SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)


def settings(login: Login) -> dict[str, Any]:
    token = {"oauth_cb": lambda _: (login.secret, time.time() + 3600)} if login.way == TOKEN else {}
    return {**login.librdkafka(), **token, "logger": SILENT}


def connect(login: Login) -> Confluent:
    return Confluent(login.address, settings(login))


def run(deployment: Deployment, report: Report) -> None:
    for way in WAYS:
        with report.check(f"librdkafka: {way}"):
            round_trip(deployment, connect(deployment.login(way)))
    for case, login in deployment.wrong_logins().items():
        with report.check(f"librdkafka: {case}"):
            expect("the error", first_error(login), "_AUTHENTICATION")
    with report.check("librdkafka: missing ACLs"):
        client = connect(deployment.login(TOKEN))
        missing_acls(deployment, client, "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED")
    with report.check("librdkafka: a transaction, with only the ACLs that it needs"):
        transact(deployment)


def first_error(login: Login) -> str | None:
    errors: list[KafkaError] = []
    producer = Producer(settings(login) | {"error_cb": errors.append})
    deadline = time.monotonic() + PROMPTLY
    while not errors and time.monotonic() < deadline:
        producer.poll(0.02)
    return errors[0].name() if errors else None


def transact(deployment: Deployment) -> None:
    name, own = deployment.topic("closed-"), settings(deployment.with_token("di"))
    with refused("TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(own | {"transactional.id": name}).init_transactions(TIMEOUT)
    deployment.administer(f"acl add di --operation write --topic {name} --transactional-id {name}")
    deployment.administer(f"acl add di --operation read --topic {name} --group {name}")

    producer = Producer(own | {"transactional.id": name})
    producer.init_transactions(TIMEOUT)
    with closing(Consumer(own | {"group.id": name})) as consumer:
        producer.begin_transaction()
        producer.produce(name, b"once")
        offsets = [TopicPartition(name, 0, 1)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), TIMEOUT)
        producer.commit_transaction(TIMEOUT)
        expect("the offset", consumer.committed(offsets, TIMEOUT)[0].offset, 1)
        consumer.assign([TopicPartition(name, 0, 0)])
        expect("values", [it.value() for it in consumer.consume(1, TIMEOUT)], [b"once"])
