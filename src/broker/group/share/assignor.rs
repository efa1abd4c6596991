//! Gives every partition a member, and every member a partition of each topic that it wants.
//!
//! Members keep what they have as far as that leaves the topic evenly spread.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::types::PartitionId;
use crate::broker::coordinator::{TopicInfo, Topics};
use crate::broker::group::consumer::{Member, Partitions, Planner};

pub struct Sharing<'a>(pub &'a dyn Topics);

impl Planner for Sharing<'_> {
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn new_targets(
        &self,
        members: &BTreeMap<String, Member>,
        is_current: bool,
    ) -> Option<Vec<(String, Partitions)>> {
        let mut subscribers = BTreeMap::<_, Vec<_>>::new();
        for (place, member) in members.values().enumerate() {
            for name in &member.subscription.names {
                subscribers.entry(name).or_default().push((place, &member.target));
            }
        }
        let mut targets = vec![Partitions::new(); members.len()];
        for (name, subscribers) in subscribers {
            let Some(topic) = self.0.named(name) else { continue };
            let shares = spread(topic, subscribers.iter().map(|(_, previous)| *previous));
            for ((place, _), share) in subscribers.iter().zip(shares) {
                let ids = share.into_iter().map(|index| PartitionId { topic: topic.id, index });
                targets[*place].extend(ids);
            }
        }
        let changed = members.iter().zip(targets).filter(|((_, it), target)| it.target != *target);
        let changed = Vec::from_iter(changed.map(|((id, _), target)| (id.clone(), target)));
        (!(is_current && changed.is_empty())).then_some(changed)
    }

    fn withhold(&self, _: &mut Partitions, _: &Member, _: &Member) {}
}

/// The pairs that one side of an assignment may still have, so that they differ by one at most.
struct Quotas {
    taken: Vec<usize>,
    even: usize,
    /// How many may still have one more than that.
    odd: usize,
}

impl Quotas {
    fn new(pairs: usize, among: usize) -> Quotas {
        Quotas { taken: vec![0; among], even: pairs / among, odd: pairs % among }
    }

    fn has_room(&self, at: usize) -> bool {
        self.taken[at] < self.even + usize::from(self.odd > 0)
    }

    fn take(&mut self, at: usize) {
        self.taken[at] += 1;
        self.odd -= usize::from(self.taken[at] > self.even);
    }
}

/// Each subscriber's partitions of one topic.
fn spread<'a>(
    topic: TopicInfo,
    previous: impl ExactSizeIterator<Item = &'a Partitions>,
) -> Vec<BTreeSet<u32>> {
    let (count, id) = (previous.len(), |index| PartitionId { topic: topic.id, index });
    let pairs = count.max(topic.partitions as usize);
    let (mut members, mut partitions) =
        (Quotas::new(pairs, count), Quotas::new(pairs, topic.partitions as usize));
    let mut shares = vec![BTreeSet::new(); count];
    let mut pair = |member: usize, index: u32| {
        let room = (members.has_room(member), partitions.has_room(index as usize));
        if room == (true, true) {
            members.take(member);
            partitions.take(index as usize);
            shares[member].insert(index);
        }
        room
    };
    for (member, had) in previous.enumerate() {
        had.range(id(0)..id(topic.partitions)).for_each(|it| _ = pair(member, it.index));
    }
    let (mut member, mut index) = (0, 0);
    while member < count && index < topic.partitions {
        let (member_had_room, partition_had_room) = pair(member, index);
        member += usize::from(!member_had_room);
        index += u32::from(!partition_had_room);
    }
    shares
}

#[test]
fn a_topic_stays_evenly_spread_as_members_come_and_go() {
    use crate::base::types::TopicId;
    let (mut random, id) = (fastrand::Rng::with_seed(3), TopicId(uuid::Uuid::nil()));
    let (mut members, mut partitions) = (vec![Partitions::new()], 1);
    for _ in 0..2000 {
        match random.u8(..20) {
            0 => partitions = random.u32(1..12),
            1..10 if members.len() > 1 => drop(members.remove(random.usize(..members.len()))),
            _ if members.len() < 20 => members.push(Partitions::new()),
            _ => {}
        }
        let topic = TopicInfo { id, name: "jobs", partitions };
        let shares = spread(topic, members.iter());
        let ids =
            |it: &BTreeSet<u32>| it.iter().map(|&index| PartitionId { topic: id, index }).collect();
        members = shares.iter().map(ids).collect();

        let readers = |index| shares.iter().filter(|it| it.contains(&index)).count();
        let loads = [
            shares.iter().map(BTreeSet::len).collect(),
            Vec::from_iter((0..partitions).map(readers)),
        ];
        for load in loads {
            let (least, most) = (load.iter().min().unwrap(), load.iter().max().unwrap());
            assert!(*least >= 1 && most - least <= 1, "{shares:?}");
        }
        assert_eq!(spread(topic, members.iter()), shares);
    }
}
