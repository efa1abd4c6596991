"""Every seed's plan meets its minimums and stays inside the guarantee."""

import unittest
from collections import Counter
from itertools import chain, product
from random import Random

from .schedule import ACTION_WEIGHTS, NEED_HEALTHY_CLUSTER, WEIGHTS, minimums, plan, shortfalls

KINDS = list(WEIGHTS)


class Schedule(unittest.TestCase):
    def test_every_plan_meets_its_minimums(self) -> None:
        for seed, count in product(range(20), range(1, 100)):
            tally = Counter(chain(*plan(Random(seed), count, KINDS)))
            self.assertEqual(tally.total(), count)
            self.assertEqual(shortfalls(tally, minimums(count, KINDS)), [])

    def test_a_kind_that_stops_firing_falls_short(self) -> None:
        for kind in KINDS:
            tally = Counter(it for it in chain(*plan(Random(1), 100, KINDS)) if it != kind)
            (found,) = shortfalls(tally, minimums(100, KINDS))
            self.assertIn(f"of {kind} is 0", found)

    def test_files_are_lost_only_at_the_start_of_an_episode_with_one_action_at_most(self) -> None:
        for episode in plan(Random(1), 5000, KINDS):
            self.assertEqual(NEED_HEALTHY_CLUSTER.intersection(episode[1:]), set())
            self.assertLessEqual(sum(it in ACTION_WEIGHTS for it in episode), 1)
