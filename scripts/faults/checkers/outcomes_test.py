"""The checker of transactions passes a sound ledger, and names what is wrong with each of these."""

import unittest
from collections.abc import Sequence

from .history import Entry, History, Value
from .outcomes import NO_OFFSET, Ledger, Lookup, Outcome, Transaction, check

COMMITTED, ABORTED, UNKNOWN = Outcome
# Two transactions, each with a record and then a marker in two partitions.
FIRST = [Entry(0, 0, Value(1, 0)), Entry(1, 0, Value(1, 1))]
SECOND = [Entry(0, 2, Value(1, 2)), Entry(1, 2, Value(1, 3))]
ASKED_AT = 10


def kinds(
    second: Outcome,
    log: list[Entry],
    reads: Sequence[Entry] = (),
    read_at: float = ASKED_AT + 1,
    lookups: Sequence[Lookup] = (),
) -> set[str]:
    """The first transaction is committed."""
    transactions = [
        Transaction("a", 1, [it.value for it in FIRST], COMMITTED, ASKED_AT),
        Transaction("a", 2, [it.value for it in SECOND], second, ASKED_AT),
    ]
    records = History(sent={1: 4}, reads={"r": list(reads)}, log=log)
    sightings = [(read_at, it.value) for it in reads]
    return {it.kind for it in check(Ledger(transactions, records, sightings, list(lookups)))}


class Checker(unittest.TestCase):
    def test_a_committed_transaction_is_kept_and_an_aborted_one_is_not(self) -> None:
        self.assertEqual(kinds(COMMITTED, FIRST + SECOND, reads=FIRST + SECOND), set())
        self.assertEqual(kinds(ABORTED, FIRST, reads=FIRST), set())

    def test_an_unknown_outcome_may_be_either(self) -> None:
        for log in FIRST, FIRST + SECOND:
            self.assertEqual(kinds(UNKNOWN, log), set())

    def test_a_committed_transaction_that_is_gone_is_undone(self) -> None:
        self.assertEqual(kinds(COMMITTED, FIRST), {"undone"})

    def test_a_transaction_that_is_kept_in_part_is_torn(self) -> None:
        for outcome in COMMITTED, UNKNOWN:
            self.assertEqual(kinds(outcome, FIRST + SECOND[:1]), {"torn"})

    def test_a_committed_record_that_is_kept_twice_is_repeated(self) -> None:
        again = Entry(0, 3, SECOND[0].value)
        self.assertEqual(kinds(COMMITTED, [*FIRST, *SECOND, again]), {"repeated"})

    def test_an_aborted_record_that_anyone_reads_is_exposed(self) -> None:
        self.assertEqual(kinds(ABORTED, FIRST + SECOND), {"exposed"})
        self.assertEqual(kinds(ABORTED, FIRST, reads=FIRST + SECOND), {"exposed", "lost"})

    def test_an_unknown_outcome_cannot_change_once_it_was_read(self) -> None:
        self.assertEqual(kinds(UNKNOWN, FIRST, reads=FIRST + SECOND), {"lost"})

    def test_a_record_that_is_read_before_its_commit_is_premature(self) -> None:
        self.assertEqual(kinds(ABORTED, FIRST, reads=FIRST, read_at=ASKED_AT - 1), {"premature"})

    def test_a_reader_that_leaves_out_a_committed_record_has_skipped(self) -> None:
        self.assertEqual(kinds(COMMITTED, FIRST + SECOND, reads=SECOND), {"skipped"})

    def test_an_offset_is_that_of_the_last_transaction_that_took_effect(self) -> None:
        for outcome, log, due in [
            (COMMITTED, FIRST + SECOND, 2),
            (ABORTED, FIRST, 1),
            (UNKNOWN, FIRST + SECOND, 2),
            (UNKNOWN, FIRST, 1),
        ]:
            for offset in NO_OFFSET, 1, 2:
                found = kinds(outcome, log, lookups=[Lookup("a", 2, 0, offset)])
                self.assertEqual(found, set() if offset == due else {"disagreeing"})

    def test_a_look_up_knows_neither_later_transactions_nor_other_owners(self) -> None:
        lookups = [Lookup("a", 0, 0, NO_OFFSET), Lookup("a", 1, 0, 1), Lookup("b", 2, 0, NO_OFFSET)]
        self.assertEqual(kinds(COMMITTED, FIRST + SECOND, lookups=lookups), set())
