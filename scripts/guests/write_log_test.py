import unittest
from random import Random

from .write_log import ENTRY, FLUSH, HEADER, MAGIC, Write, mark_durable, parse, survivors


class WriteLog(unittest.TestCase):
    def test_a_log_is_read_in_order_and_gets_its_flags_from_the_guest(self):
        write, flush = ENTRY.pack(2, 1, 0, 0), ENTRY.pack(0, 0, FLUSH, 0)
        sectors = [HEADER.pack(MAGIC, 1, 0, 512), write, b"a" * 512, flush, write, b"b" * 512]
        entries = parse(b"".join(it.ljust(512, b"\0") for it in sectors))

        marked = mark_durable(entries, [(1024, 512, False), (1024, 512, True)])

        self.assertEqual(marked, [Write(1024, b"a" * 512), None, Write(1024, b"b" * 512, True)])
        self.assertRaises(ValueError, mark_durable, entries, [(0, 512, True)])

    def test_only_a_completed_durable_write_always_survives(self):
        entries = [Write(0, b"f"), None, Write(1, b"ab"), Write(3, b"d", True)]
        entries += [Write(4, b"x", True), Write(5, b"z")]

        def image(seed):
            return b"".join(it.data for it in survivors(entries, 4, 1, Random(seed)))

        cached, last = [b"", b"a", b"b", b"ab"], [b"", b"x"]
        expected = {first + b"d" + second for first in cached for second in last}
        self.assertEqual(set(map(image, range(1000))), expected)
