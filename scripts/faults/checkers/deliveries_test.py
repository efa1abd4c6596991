"""The checker of share groups passes a sound history, and names what is wrong with the others."""

import unittest
from collections.abc import Sequence
from dataclasses import replace

from harness.shares import Verdict

from .deliveries import MAX_DELIVERIES, DeadLetter, Delivery, Group, Job, check, tally

ACCEPT, RELEASE, REJECT = Verdict
EXHAUSTED = DeadLetter(0, 0, 0, MAX_DELIVERIES)


def delivery(job: int, at: float, verdict: Verdict | None, count: int = 1) -> Delivery:
    """Its fetch begins at `at`, and its verdict is confirmed 0.03 s later."""
    it = Delivery(job, "member", 0, job, count, at, at + 0.01)
    return replace(it, verdict=verdict, sent=at + 0.02, confirmed=at + 0.03) if verdict else it


def in_doubt(it: Delivery) -> Delivery:
    return replace(it, confirmed=None)


def group(
    *deliveries: Delivery, dead: Sequence[DeadLetter] = (), due: float = 0, ordered: bool = False
) -> Group:
    """With `ordered` there are two jobs of one key, and otherwise one job."""
    jobs = [Job(it, "key", 0, 0, due, True, it) for it in range(1 + ordered)]
    return Group("group", ordered, jobs, list(deliveries), list(dead))


class Checker(unittest.TestCase):
    def expect(self, it: Group, *kinds: str) -> None:
        self.assertEqual({anomaly.kind for anomaly in check(it)}, set(kinds))

    def test_a_job_ends_accepted_or_as_one_or_more_dead_letters(self) -> None:
        self.expect(group(delivery(0, 1, None), delivery(0, 3, ACCEPT, 2)))
        self.expect(group(dead=[EXHAUSTED, EXHAUSTED]))
        self.expect(group(delivery(0, 1, RELEASE)), "dropped")
        self.expect(group(delivery(0, 1, REJECT)), "dropped")

    def test_an_accept_in_doubt_may_or_may_not_have_counted(self) -> None:
        first = in_doubt(delivery(0, 1, ACCEPT))
        self.expect(group(first))
        self.expect(group(first, delivery(0, 2, ACCEPT)))
        self.expect(group(first, dead=[EXHAUSTED]))

    def test_a_job_that_ends_twice_is_doubled(self) -> None:
        self.expect(group(delivery(0, 1, ACCEPT), delivery(0, 1, ACCEPT)), "doubled")
        self.expect(group(delivery(0, 1, ACCEPT), dead=[EXHAUSTED]), "doubled")

    def test_only_a_fetch_that_began_before_the_confirmation_may_bring_a_job_again(self) -> None:
        self.expect(group(delivery(0, 1, ACCEPT), delivery(0, 1.025, None)))
        self.expect(group(delivery(0, 1, ACCEPT), delivery(0, 1.035, None)), "revived")

    def test_a_job_that_arrives_before_its_time_is_early(self) -> None:
        self.expect(group(delivery(0, 1, ACCEPT), due=1.005))
        self.expect(group(delivery(0, 1, ACCEPT), due=1.015), "early")

    def test_the_backoff_doubles(self) -> None:
        self.expect(group(delivery(0, 1, RELEASE), delivery(0, 1.2, ACCEPT, 2)))
        self.expect(group(delivery(0, 1, RELEASE, 2), delivery(0, 1.2, ACCEPT, 3)), "hurried")

    def test_a_job_waits_for_the_end_of_the_last_of_its_key(self) -> None:
        second = delivery(1, 2, ACCEPT)
        self.expect(group(in_doubt(delivery(0, 1, ACCEPT)), second, ordered=True))
        self.expect(group(delivery(0, 1, None), second, dead=[EXHAUSTED], ordered=True))
        self.expect(group(delivery(0, 3, ACCEPT), second, ordered=True), "overtaking")
        late = delivery(0, 3, None)
        self.expect(group(late, second, dead=[EXHAUSTED], ordered=True), "overtaking")
        held = replace(delivery(0, 1, RELEASE), sent=3, confirmed=4)
        self.expect(group(held, second, dead=[EXHAUSTED], ordered=True), "overtaking")

    def test_a_dead_letter_was_rejected_or_had_all_its_attempts(self) -> None:
        letter = EXHAUSTED._replace(deliveries=1)
        self.expect(group(delivery(0, 1, REJECT), dead=[letter]))
        self.expect(group(delivery(0, 1, RELEASE), dead=[letter]), "condemned")

    def test_attempts_are_counted_and_bounded(self) -> None:
        self.expect(group(delivery(0, 1, ACCEPT, MAX_DELIVERIES + 1)), "overtried")
        self.expect(group(delivery(0, 1, RELEASE), delivery(0, 2, ACCEPT)), "overtried")

    def test_a_job_has_one_offset(self) -> None:
        self.expect(group(dead=[EXHAUSTED._replace(offset=7)]), "misplaced")

    def test_the_tally_counts_a_job_that_waited_for_its_key(self) -> None:
        history = delivery(0, 1, RELEASE), delivery(0, 2, ACCEPT, 2), delivery(1, 3, ACCEPT)
        expected = {"accepted": 2, "backed off": 1, "held behind their key": 1}
        self.assertEqual(+tally(group(*history, ordered=True)), expected)
