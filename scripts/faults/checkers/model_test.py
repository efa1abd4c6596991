"""The checker of replicas passes a sound view, and names what is wrong with each of these."""

import unittest

from .model import NO_OFFSET, Model, View, Write, check, removals

PUT, OTHER, DELETE = Write("a", "1"), Write("b", "2"), Write("a", None)
TABLE = {"b": "2"}
COMPACTED = Model({PUT: 0, OTHER: 1, DELETE: 2}, TABLE, markers=3)


def kinds(model: Model, view: View) -> set[str]:
    return {it.split(":")[0] for it in check(model, view)}


class Checker(unittest.TestCase):
    def test_a_table_is_right_at_each_stage_of_compaction(self) -> None:
        for records in {0: PUT, 1: OTHER, 2: DELETE}, {1: OTHER, 2: DELETE}, {1: OTHER}:
            self.assertEqual(kinds(COMPACTED, View(0, records, table=TABLE)), set())

    def test_a_deleted_key_may_be_neither_in_the_log_nor_in_a_scan(self) -> None:
        for view in (
            View(0, {0: PUT, 1: OTHER}, table=TABLE),
            View(0, {1: OTHER}, table=TABLE | {"a": "1"}),
        ):
            self.assertEqual(kinds(COMPACTED, view), {"differing"})

    def test_a_key_that_is_gone_differs(self) -> None:
        self.assertEqual(kinds(COMPACTED, View(table={})), {"differing"})

    def test_an_aborted_record_is_revived_even_if_it_was_overwritten(self) -> None:
        view = View(0, {0: Write("b", "aborted"), 1: OTHER}, table=TABLE)
        self.assertEqual(kinds(COMPACTED, view), {"revived"})

    def test_a_record_is_once_in_the_log_and_at_its_acknowledged_offset(self) -> None:
        self.assertEqual(kinds(Model({PUT: 0}), View(0, {1: PUT})), {"misplaced"})
        self.assertEqual(kinds(Model({PUT: NO_OFFSET}), View(0, {1: PUT})), set())
        self.assertEqual(kinds(Model({PUT: NO_OFFSET}), View(0, {1: PUT, 2: PUT})), {"misplaced"})

    def test_only_retention_removes_records_and_only_before_the_start(self) -> None:
        writes = {PUT: 0, OTHER: 1}
        self.assertEqual(kinds(Model(writes, has_retention=True), View(1, {1: OTHER})), set())
        self.assertEqual(kinds(Model(writes, has_retention=True), View(1)), {"lost"})
        self.assertEqual(kinds(Model(writes), View(1, {1: OTHER})), {"lost"})

    def test_a_start_that_goes_back_is_revived(self) -> None:
        model = Model({PUT: 0}, has_retention=True, start=1)
        self.assertEqual(kinds(model, View(0, {0: PUT})), {"revived"})

    def test_removals_are_what_the_view_lacks(self) -> None:
        found = removals(COMPACTED, View(0, {1: OTHER}, markers=1))
        self.assertEqual(found, {"removed tombstones": 1, "removed markers": 2})
