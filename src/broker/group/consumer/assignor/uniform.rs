//! The uniform assignor: even shares, with few partitions moved.
//!
//! Members keep what they had, the rest goes to those who have least, and then partitions move from
//! the fullest members until none could go to a subscriber that has two fewer. When all subscribe
//! alike, shares differ by at most one and no assignment that even moves fewer partitions.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Partitions, Subscriber, TopicSizes};
use crate::base::types::PartitionId;

/// Equal subscriptions need one pass, and mixed ones a few. The result is valid after any number.
const MAX_PASSES: usize = 32;

pub fn assign(subscriptions: &[TopicSizes], members: &[Subscriber]) -> Vec<Partitions> {
    let mut shares = Shares {
        subscriptions,
        members,
        held: vec![Vec::new(); members.len()],
        by_load: vec![BTreeSet::new(); subscriptions.len()],
    };
    let kept = shares.keep_previous();
    shares.hand_out_all_but(&kept);
    for _ in 0..MAX_PASSES {
        if !shares.level() {
            break;
        }
    }
    shares.held.into_iter().map(Partitions::from_iter).collect()
}

struct Shares<'a> {
    subscriptions: &'a [TopicSizes],
    members: &'a [Subscriber<'a>],
    /// Each member's partitions. It gives up the last ones first.
    held: Vec<Vec<PartitionId>>,
    /// For each subscription, its members as `(number of partitions, member)`.
    by_load: Vec<BTreeSet<(usize, usize)>>,
}

impl Shares<'_> {
    fn keep_previous(&mut self) -> HashSet<PartitionId> {
        let mut kept = HashSet::new();
        for (place, member) in self.members.iter().enumerate() {
            let topics = &self.subscriptions[member.subscription];
            let exists = |id: &PartitionId| topics.get(&id.topic).is_some_and(|&n| id.index < n);
            let held = &mut self.held[place];
            held.extend(member.previous.iter().filter(|id| exists(id) && kept.insert(**id)));
            // So that it gives up some of each topic, rather than all of one.
            held.sort_by_key(|id| (id.index, id.topic));
            self.by_load[member.subscription].insert((held.len(), place));
        }
        kept
    }

    fn hand_out_all_but(&mut self, kept: &HashSet<PartitionId>) {
        let mut wanted_by = BTreeMap::<_, Vec<usize>>::new();
        for (subscription, topics) in self.subscriptions.iter().enumerate() {
            for (&topic, &count) in topics {
                wanted_by.entry((topic, count)).or_default().push(subscription);
            }
        }
        // The topics with the least choice go first, and the others fill the gaps.
        let mut topics = Vec::from_iter(wanted_by);
        topics.sort_by_cached_key(|(_, wanting)| {
            wanting.iter().map(|&it| self.by_load[it].len()).sum::<usize>()
        });
        for ((topic, count), wanting) in topics {
            let all = (0..count).map(|index| PartitionId { topic, index });
            for id in all.filter(|id| !kept.contains(id)) {
                let lightest = wanting.iter().filter_map(|&it| self.by_load[it].first()).min();
                if let Some(&(_, member)) = lightest {
                    self.change(member, |held| held.push(id));
                }
            }
        }
    }

    /// Moves partitions from full members to light ones, and says whether any moved.
    fn level(&mut self) -> bool {
        let mut givers: BTreeSet<_> = self.by_load.iter().flatten().copied().collect();
        let mut useless = HashSet::new();
        let mut moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            let Some((position, taker)) = self.find_move(giver, &mut useless) else { continue };
            let id = self.change(giver, |held| held.remove(position));
            givers.insert((load - 1, giver));
            let taker_load = self.held[taker].len();
            self.change(taker, |held| held.push(id));
            givers.remove(&(taker_load, taker));
            givers.insert((taker_load + 1, taker));
            moved = true;
        }
        moved
    }

    /// Which of the giver's partitions should go to whom. `useless` remembers the pairs of a giver
    /// and a subscription that wants nothing of its.
    fn find_move(
        &self,
        giver: usize,
        useless: &mut HashSet<(usize, usize)>,
    ) -> Option<(usize, usize)> {
        let held = &self.held[giver];
        let lightest = self.by_load.iter().filter_map(BTreeSet::first);
        let mut takers: Vec<_> = lightest.filter(|(load, _)| load + 2 <= held.len()).collect();
        takers.sort_unstable();
        takers.into_iter().find_map(|&(_, taker)| {
            let subscription = self.members[taker].subscription;
            if useless.contains(&(giver, subscription)) {
                return None;
            }
            let topics = &self.subscriptions[subscription];
            let position = held.iter().rposition(|id| topics.contains_key(&id.topic));
            if position.is_none() {
                useless.insert((giver, subscription));
            }
            Some((position?, taker))
        })
    }

    fn change<T>(&mut self, member: usize, edit: impl FnOnce(&mut Vec<PartitionId>) -> T) -> T {
        let peers = &mut self.by_load[self.members[member].subscription];
        let held = &mut self.held[member];
        peers.remove(&(held.len(), member));
        let result = edit(held);
        peers.insert((held.len(), member));
        result
    }
}
