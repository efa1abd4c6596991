"""Offloading excuses a missing prefix, and no other difference between replicas."""

import unittest

from harness import wire

from .files import Copy, agree

# Made once, as each has the time.
BATCHES = {it: wire.batch_of([it.encode()]) for it in "abcdx"}


def copy(start: int, values: str) -> Copy:
    batches = (BATCHES[it] for it in values)
    return Copy(start, b"".join(at.to_bytes(8) + it[8:] for at, it in enumerate(batches, start)))


class Agree(unittest.TestCase):
    def test_only_an_offloaded_replica_may_start_later(self) -> None:
        for other in copy(1, "bc"), copy(3, ""):
            self.assertTrue(agree([other, copy(0, "abc")], may_be_offloaded=True))
            self.assertFalse(agree([other, copy(0, "abc")], may_be_offloaded=False))

    def test_other_bytes_or_another_end_never_agree(self) -> None:
        for other in copy(1, "xc"), copy(0, "ab"), copy(1, "bcd"), copy(2, ""), copy(0, ""):
            self.assertFalse(agree([copy(0, "abc"), other], may_be_offloaded=True), other)
