"""Each kind of left-over file is found, and the broker's own records are not taken for one."""

import unittest

from harness import wire

from .objects import left_over
from .views import HEADER, PREFIX

NAME, PAGE_NAME = "000000000003-0000000000000005", "000000000004-0000000000000009"
PAGE = b"corelog page 1\n00000000\n" + bytes([0, 4, 9, 1, 0, 3, 5])
CLIENT = wire.batch_of([b"value"])
# One record, whose key is a type.
INTERNAL = CLIENT[: PREFIX.size + HEADER.size] + bytes([16, 0, 0, 0, 4, 0, 1, 1, 0])


class LeftOver(unittest.TestCase):
    def test_an_internal_topic_keeps_its_objects_and_pages(self) -> None:
        self.assertEqual(list(left_over({NAME: INTERNAL, PAGE_NAME: PAGE}, len(INTERNAL))), [])

    def test_each_kind_is_found(self) -> None:
        for files, named_bytes, due in [
            ({NAME: CLIENT}, len(CLIENT), "records of a deleted topic"),
            ({NAME: INTERNAL}, 0, "the manifest names 0"),
            ({f"{NAME}#1": b""}, 0, "an interrupted write"),
            ({PAGE_NAME: PAGE}, 0, "an object that has gone"),
        ]:
            (found,) = left_over(files, named_bytes)
            self.assertIn(due, found)
