"""The checker passes a sound history, and names what is wrong with each of these."""

import unittest

from .history import Entry, History, Position, Value, check

A, B, C = Value(1, 0), Value(1, 1), Value(1, 2)


def entries(*values: Value) -> list[Entry]:
    return [Entry(0, offset, it) for offset, it in enumerate(values)]


def kinds(history: History) -> set[str]:
    history.sent = {1: 3}
    return {it.kind for it in check(history)}


class Checker(unittest.TestCase):
    def test_unanswered_records_may_be_kept_or_not_and_a_new_assignment_may_read_again(
        self,
    ) -> None:
        reads = {"first": entries(A, B), "second": entries(A, B)[1:]}
        history = History(acknowledged=entries(A), reads=reads, log=entries(A, B))
        self.assertEqual(kinds(history), set())

    def test_an_acknowledged_record_that_is_gone_is_lost(self) -> None:
        self.assertEqual(kinds(History(acknowledged=entries(A, B), log=entries(A))), {"lost"})

    def test_a_record_that_was_read_and_is_gone_is_lost(self) -> None:
        self.assertEqual(kinds(History(reads={"r": entries(A, B)}, log=entries(A))), {"lost"})

    def test_a_record_acknowledged_without_an_offset_must_be_somewhere(self) -> None:
        acknowledged = [Entry(0, -1, A), Entry(0, 1, B)]
        self.assertEqual(kinds(History(acknowledged=acknowledged, log=entries(A, B))), set())
        self.assertEqual(kinds(History(acknowledged=acknowledged, log=entries(A, B)[1:])), {"lost"})

    def test_only_a_later_record_with_an_offset_allows_one_without(self) -> None:
        acknowledged = [Entry(0, 0, A), Entry(0, -1, B)]
        self.assertEqual(kinds(History(acknowledged=acknowledged, log=entries(A, B))), {"unplaced"})

    def test_an_acknowledged_offset_must_hold_its_record(self) -> None:
        history = History(acknowledged=[Entry(0, 0, B)], log=entries(A, B))
        self.assertEqual(kinds(history), {"contested", "lost"})

    def test_a_record_stored_twice_is_repeated(self) -> None:
        self.assertEqual(kinds(History(log=entries(A, B, B))), {"repeated"})

    def test_a_record_that_nobody_sent_is_invented(self) -> None:
        self.assertEqual(kinds(History(log=entries(A, Value(1, 3)))), {"invented"})

    def test_one_producers_records_out_of_order_are_reordered(self) -> None:
        self.assertEqual(kinds(History(log=entries(A, C, B))), {"reordered"})

    def test_an_offset_with_two_records_is_contested(self) -> None:
        history = History(reads={"r": entries(A, C)}, log=entries(A, B, C))
        self.assertEqual(kinds(history), {"contested", "lost"})

    def test_a_consumer_that_skips_or_goes_back_has_jumped(self) -> None:
        log = entries(A, B, C)
        for reads in log[::2], [*log, log[1]]:
            self.assertEqual(kinds(History(reads={"r": reads}, log=log)), {"jumped"})

    def test_an_offset_below_an_earlier_commit_is_rewound(self) -> None:
        commits = [Position(1, "g", 0, 5), Position(3, "g", 0, 9)]
        for lookup, expected in [
            (Position(2, "g", 0, 5), set()),
            (Position(4, "other", 0, 5), set()),
            (Position(4, "g", 0, 5), {"rewound"}),
            (Position(2, "g", 0, -1001), {"rewound"}),
        ]:
            self.assertEqual(kinds(History(commits=commits, lookups=[lookup])), expected)
