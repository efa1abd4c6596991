"""A transactional producer that makes one request at a time, right or wrong."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from itertools import count
from typing import Any

from ..batches import TRANSACTIONAL
from ..codec import Message
from ..groups import Group
from ..records import NOW, Topic, batch
from ..session import Session

# A coordinator that loads or is not there yet, and CONCURRENT_TRANSACTIONS. Clients ask again.
PASSING = {14, 15, 16, 51}
TIMEOUT_MS = 600_000
RECORDS = 2
READ_COMMITTED = {"IsolationLevel": 1}


def errors(answer: Any) -> Iterator[int]:
    """Every error code in it, at any depth."""
    if isinstance(answer, list):
        for it in answer:
            yield from errors(it)
    elif isinstance(answer, dict):
        for key, it in answer.items():
            yield from [it] if key.endswith("ErrorCode") else errors(it)


def persist(s: Session, api: str, request: Message) -> Message:
    return s.await_answer(api, request, lambda it: PASSING.isdisjoint(errors(it)), s.version(api))


class Setup(Topic):
    """A topic of two partitions and a group, for a scenario's producers to share."""

    def __init__(self, s: Session) -> None:
        self.group = Group(s)
        super().__init__(s, s.name, self.group.topic_id)
        # Kafka creates the coordinators' topic on first use.
        persist(s, "FindCoordinator", {"Key": s.name, "CoordinatorKeys": [s.name], "KeyType": 1})

    def offset(self, timestamp: int, isolation: int, index: int = 0) -> Message:
        wanted = {
            "Name": self.name,
            "Partitions": [{"PartitionIndex": index, "Timestamp": timestamp}],
        }
        return {"ReplicaId": -1, "IsolationLevel": isolation, "Topics": [wanted]}

    def look(self, case: str, index: int = 0) -> None:
        """Reads a partition at both levels of isolation."""
        for level, name in enumerate(["uncommitted", "committed"]):
            self.fetch(f"{case}, {name}", {"IsolationLevel": level}, Partition=index)
            self.s.ask("ListOffsets", f"{case}, {name}", **self.offset(-1, level, index))

    def committed(self, case: str) -> None:
        """Asks for the group's offsets, with and without `require_stable`."""
        some = [{"Name": self.name, "PartitionIndexes": [0, 1]}]
        for scope, topics in ("some", some), ("all", None):
            for stable in False, True:
                self.group.ask(
                    "OffsetFetch",
                    f"{case}, {scope}{', stable' * stable}",
                    Topics=topics,
                    Groups=[{"GroupId": self.name, "Topics": topics}],
                    RequireStable=stable,
                )

    def producers(self, case: str) -> None:
        topics = [{"Name": self.name, "PartitionIndexes": [0, 1]}]
        self.s.ask("DescribeProducers", case, Topics=topics)


class Producer:
    """Every answer is compared. A request without a case is numbered."""

    def __init__(self, setup: Setup, label: str = "a") -> None:
        self.setup, self.s, self.label = setup, setup.s, label
        self.name = f"{setup.name}-{label}"
        self.id = self.epoch = -1
        self.announces = self.s.version("EndTxn") < 5
        # The next for each epoch and partition.
        self.sequences: Counter[tuple[int, int]] = Counter()
        self.steps = count(1)

    def clone(self, **changes: Any) -> "Producer":
        """One that stays behind when this one moves on."""
        other = copy(self)
        vars(other).update(changes, sequences=self.sequences.copy())
        return other

    def ask(self, api: str, case: str, request: Message) -> Message:
        answer = persist(self.s, api, request)
        self.s.note(api, f"{self.label}, {case or f'step {next(self.steps)}'}", answer)
        return answer

    def identity(self) -> Message:
        return {"TransactionalId": self.name, "ProducerId": self.id, "ProducerEpoch": self.epoch}

    def adopt(self, answer: Message) -> None:
        if answer.get("ErrorCode") == 0 and "ProducerId" in answer:
            self.id, self.epoch = answer["ProducerId"], answer["ProducerEpoch"]

    def start(self, case: str = "", **more: Any) -> "Producer":
        request = {"TransactionalId": self.name, "TransactionTimeoutMs": TIMEOUT_MS, **more}
        self.adopt(self.ask("InitProducerId", case, request))
        return self

    def renew(self, case: str = "") -> None:
        """Asks for the next epoch, naming the present one."""
        self.start(case, **self.identity())

    def add_topics(self, case: str, topics: dict[str, list[int]]) -> None:
        listed = [{"Name": name, "Partitions": it} for name, it in topics.items()]
        request = self.identity() | {"Topics": listed}
        self.ask("AddPartitionsToTxn", case, {f"V3AndBelow{key}": request[key] for key in request})

    def add_partition(self, case: str = "", index: int = 0) -> None:
        self.add_topics(case, {self.setup.name: [index]})

    def add_group(self, case: str = "", **more: Any) -> None:
        self.ask("AddOffsetsToTxn", case, self.identity() | {"GroupId": self.setup.name, **more})

    def writing(
        self, index: int = 0, skip: int = 0, at: int = NOW, flags: int = TRANSACTIONAL
    ) -> Message:
        producer = self.id, self.epoch, self.sequences[self.epoch, index] + skip
        records = batch(RECORDS, at, producer, attributes=flags)
        return self.setup.writing(records, index) | {"TransactionalId": self.name}

    def produce(self, case: str = "", index: int = 0, **more: int) -> None:
        answer = self.ask("Produce", case, self.writing(index, **more))
        if not any(errors(answer)) and not more.get("skip"):
            self.sequences[self.epoch, index] += RECORDS

    def commit_offset(
        self, case: str = "", offset: int = 5, partition: Message | None = None, **more: Any
    ) -> None:
        offsets = [{"CommittedOffset": offset, **(partition or {})}]
        topics = [{"Name": self.setup.name, "TopicId": self.setup.id, "Partitions": offsets}]
        request = {"GroupId": self.setup.name, "Topics": topics, **more}
        self.ask("TxnOffsetCommit", case, self.identity() | request)

    def write(self, *indexes: int, at: int = NOW) -> "Producer":
        """As a client of its generation does."""
        for index in indexes:
            if self.announces:
                self.add_partition(index=index)
            self.produce(index=index, at=at)
        return self

    def send_offset(self, offset: int, index: int = 0) -> "Producer":
        """As a client of its generation does."""
        if self.announces:
            self.add_group()
        self.commit_offset(offset=offset, partition={"PartitionIndex": index})
        return self

    def commit(self, case: str = "") -> None:
        self.end(case, True)

    def abort(self, case: str = "") -> None:
        self.end(case, False)

    def end(self, case: str, commits: bool) -> None:
        """Returns when the markers are written, which is after the answer."""
        self.adopt(self.ask("EndTxn", case, self.identity() | {"Committed": commits}))
        self.outlast("Prepare")

    def outlast(self, *states: str) -> None:
        self.s.await_answer(
            "DescribeTransactions",
            {"TransactionalIds": [self.name]},
            lambda it: not it["TransactionStates"][0]["TransactionState"].startswith(states),
        )

    def describe(self, case: str = "") -> None:
        self.ask("DescribeTransactions", case, {"TransactionalIds": [self.name]})
