"""A consumer for the churn suite. It prints what it reads and what it has committed.

Arguments: the broker, the topic, the group and its protocol.
It leaves the group on SIGTERM.
"""

import json
import signal
import sys
import threading
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaException

COMMIT_EVERY = 20


def say(*event: object) -> None:
    # One write, so that a kill leaves no half line.
    sys.stdout.write(json.dumps(event) + "\n")
    sys.stdout.flush()


def main(bootstrap: str, topic: str, group: str, protocol: str) -> None:
    leaving = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: leaving.set())
    classic = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "group.protocol": protocol,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "reconnect.backoff.max.ms": 500,
        **(classic if protocol == "classic" else {}),
    }
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        uncommitted = 0
        while not leaving.is_set():
            message = consumer.poll(0.2)
            if message is not None and not message.error():
                say("read", message.partition(), message.offset(), int(message.value() or -1))
                uncommitted += 1
            if uncommitted >= (1 if message is None else COMMIT_EVERY):
                # A refused commit is tried again; only those that succeed are promises.
                with suppress(KafkaException):
                    for it in consumer.commit(asynchronous=False):
                        if it.error is None and it.offset >= 0:
                            say("committed", it.partition, it.offset)
                    uncommitted = 0


if __name__ == "__main__":
    main(*sys.argv[1:])
