"""kafka-transactions, on transactions that librdkafka producers hold open."""

from confluent_kafka import KafkaError, KafkaException, Producer

from compatibility.clients.client import TIMEOUT
from compatibility.clients.kafka_tool import tool
from compatibility.support.report import Report, eventually, expect

from .ecosystem.topics import QUIET, Topics

TOPIC = "ledger"
TIMEOUT_MS = 600_000


def begin(bootstrap: str, name: str, partition: int, topic: str = TOPIC) -> Producer:
    """Leaves a transaction open, with one record that holds its transactional id."""
    settings = {"transactional.id": name, "transaction.timeout.ms": TIMEOUT_MS, **QUIET}
    producer = Producer({"bootstrap.servers": bootstrap, **settings})
    producer.init_transactions(TIMEOUT)
    producer.begin_transaction()
    producer.produce(topic, name, partition=partition)
    expect("records without an answer", producer.flush(TIMEOUT), 0)
    return producer


def commit_error(producer: Producer) -> int | None:
    try:
        producer.commit_transaction(TIMEOUT)
    except KafkaException as error:
        return int(error.args[0].code())
    return None


def run(bootstrap: str, report: Report) -> None:
    """The checks build on each other."""

    def ask(line: str, *columns: str) -> list[list[str]]:
        """These columns of the table that the tool prints, in the order of the first."""
        output = tool("transactions", "--bootstrap-server", bootstrap, *line.split())
        head, *rows = [it.split() for it in output.splitlines()] or [[]]
        return sorted([row[head.index(it)] for it in columns] for row in rows)

    topics = Topics(bootstrap)
    topics.create(TOPIC, 2)
    begin(bootstrap, "done", 0).commit_transaction(TIMEOUT)
    # A commit may be answered before its marker has taken an offset.
    eventually("stable offsets", lambda: topics.ends(TOPIC, stable=True), [2, 0])
    producers = {"stuck": begin(bootstrap, "stuck", 0), "zombie": begin(bootstrap, "zombie", 1)}
    ids = dict(ask("list", "TransactionalId", "ProducerId"))

    with report.check("transactions: list"):
        states = [["done", "CompleteCommit"], ["stuck", "Ongoing"], ["zombie", "Ongoing"]]
        expect("states", ask("list", "TransactionalId", "TransactionState"), states)
        listed = ask("list --transactional-id-pattern z.*", "TransactionalId")
        expect("by a pattern", listed, [["zombie"]])
        expect("older than an hour", ask("list --duration-filter 3600000", "TransactionalId"), [])

    with report.check("transactions: describe"):
        columns = ["ProducerId", "TransactionState", "TransactionTimeoutMs", "TopicPartitions"]
        described = ask("describe --transactional-id stuck", *columns)
        expect("stuck", described, [[ids["stuck"], "Ongoing", str(TIMEOUT_MS), f"{TOPIC}-0"]])

    with report.check("transactions: describe-producers"):
        columns = ["CurrentTransactionStartOffset", "ProducerId", "LastSequence"]
        described = ask(f"describe-producers --topic {TOPIC} --partition 0", *columns)
        expect("producers", described, [["2", ids["stuck"], "0"], ["None", ids["done"], "0"]])

    with report.check("transactions: find-hanging passes over what a coordinator knows"):
        for scope in (f"--topic {TOPIC}", "--broker-id 1"):
            expect(scope, ask(f"find-hanging --max-transaction-timeout 0 {scope}", "Topic"), [])

    with report.check("transactions: abort"):
        expect("stable offsets", topics.ends(TOPIC, stable=True), [2, 0])
        ask(f"abort --topic {TOPIC} --partition 0 --start-offset 2")
        eventually("stable offsets", lambda: topics.ends(TOPIC, stable=True), [4, 0])

    with report.check("transactions: forceTerminateTransaction"):
        ask("forceTerminateTransaction --transactionalId zombie")
        eventually("stable offsets", lambda: topics.ends(TOPIC, stable=True), [4, 2])
        expect("the producer's commit", commit_error(producers["zombie"]), KafkaError._FENCED)
        expect("committed", [it.value() for it in topics.read(TOPIC)], [b"done"])
