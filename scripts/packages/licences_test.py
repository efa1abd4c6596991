"""Which licence expressions pass."""

import unittest

from .licences import is_allowed


class Expressions(unittest.TestCase):
    def test_one_permissive_choice_is_enough(self) -> None:
        for expression in [
            "MIT",
            "MIT/Apache-2.0",
            "ISC AND (GPL-2.0-only OR MIT)",
            "Apache-2.0 WITH LLVM-exception",
        ]:
            self.assertTrue(is_allowed(expression), expression)

    def test_an_unavoidable_or_unknown_licence_is_refused(self) -> None:
        for expression in ["GPL-3.0-only", "MIT AND MPL-2.0", "(MIT OR", "", None]:
            self.assertFalse(is_allowed(expression), expression)
