//! The sticky assignor: even shares of the active tasks, and standbys in other processes.
//!
//! A task stays where it is if it can. One that has lost its member goes to a process that has its
//! state, as a standby or on its disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::tasks::{Role, in_role, parts_of, task};
use super::{TaskOffsets, Topology};
use crate::base::types::PartitionId;
use crate::broker::group::consumer::{
    Assignor, Member, Partitions, Planner, Subscriber, TopicSizes,
};

pub struct Sticky<'a> {
    pub version: u64,
    pub topology: &'a Topology,
    /// How many tasks each subtopology has.
    pub tasks: &'a [u32],
    pub standbys: usize,
    /// What each member has said of the state on its disk.
    pub reported: &'a BTreeMap<String, [TaskOffsets; 2]>,
}

fn process_of(member: &Member) -> &str {
    member.kind.process().map_or("", |process| &process.id)
}

impl Planner for Sticky<'_> {
    fn version(&self) -> u64 {
        self.version
    }

    fn new_targets(
        &self,
        members: &BTreeMap<String, Member>,
        is_current: bool,
    ) -> Option<Vec<(String, Partitions)>> {
        let processes: BTreeSet<_> = members.values().map(process_of).collect();
        let standbys = self.standbys.min(processes.len().saturating_sub(1));
        if is_current && self.is_met(members, standbys) {
            return None;
        }
        let with_state = self.holders_of_state(members);
        let mut shares = self.assign_active(members, &with_state);
        self.assign_standbys(&Vec::from_iter(members.values()), standbys, &with_state, &mut shares);
        let changed = members.iter().zip(shares).filter(|((_, it), share)| it.target != *share);
        Some(changed.map(|((id, _), share)| (id.clone(), share)).collect())
    }

    fn withhold(&self, free: &mut Partitions, member: &Member, other: &Member) {
        let is_sibling = process_of(member) == process_of(other);
        for held in other.held() {
            if is_sibling {
                free.remove(&in_role(Role::Standby, held));
            }
            if is_sibling || parts_of(held.topic).0 == Role::Active {
                free.remove(&in_role(Role::Active, held));
            }
        }
    }
}

/// For each active task, the places of the members that have its state, the best first.
type Holders = HashMap<PartitionId, Vec<usize>>;

impl Sticky<'_> {
    fn active_tasks(&self) -> impl Iterator<Item = PartitionId> {
        let counts = self.tasks.iter().enumerate();
        counts.flat_map(|(place, count)| (0..*count).map(move |it| task(Role::Active, place, it)))
    }

    fn stateful_tasks(&self) -> impl Iterator<Item = PartitionId> {
        let parts = &self.topology.parts;
        self.active_tasks().filter(|id| !parts[parts_of(id.topic).1].changelogs.is_empty())
    }

    fn is_met(&self, members: &BTreeMap<String, Member>, standbys: usize) -> bool {
        let copies = |id| std::iter::repeat_n(in_role(Role::Standby, &id), standbys);
        let wanted = self.active_tasks().chain(self.stateful_tasks().flat_map(copies));
        let mut present = Vec::from_iter(members.values().flat_map(|it| it.target.iter().copied()));
        present.sort_unstable();
        wanted.eq(present)
    }

    fn holders_of_state(&self, members: &BTreeMap<String, Member>) -> Holders {
        let mut holders = Holders::new();
        for (at, member) in members.values().enumerate() {
            let tasks = member.target.iter().map(|id| in_role(Role::Active, id));
            tasks.for_each(|id| holders.entry(id).or_default().push(at));
        }
        for (at, id) in members.keys().enumerate() {
            for (part, index) in self.reported.get(id).into_iter().flat_map(|it| it[0].keys()) {
                let id =
                    self.topology.place_of(part).map(|it| task(Role::Active, it, *index as u32));
                id.into_iter().for_each(|id| holders.entry(id).or_default().push(at));
            }
        }
        holders
    }

    fn assign_active(
        &self,
        members: &BTreeMap<String, Member>,
        holders: &Holders,
    ) -> Vec<Partitions> {
        let is_active = |id: &&PartitionId| parts_of(id.topic).0 == Role::Active;
        let mut kept: Vec<Partitions> = members
            .values()
            .map(|it| it.target.iter().filter(is_active).copied().collect())
            .collect();
        let taken: BTreeSet<_> = kept.iter().flatten().copied().collect();
        let quota = self.active_tasks().count().div_ceil(members.len().max(1));
        for id in self.active_tasks().filter(|id| !taken.contains(id)) {
            let heirs = holders.get(&id).into_iter().flatten();
            let heir =
                heirs.filter(|at| kept[**at].len() < quota).min_by_key(|at| kept[**at].len());
            heir.into_iter().for_each(|at| _ = kept[*at].insert(id));
        }
        let counts = self.tasks.iter().enumerate();
        let sizes: TopicSizes =
            counts.map(|(place, n)| (task(Role::Active, place, 0).topic, *n)).collect();
        let subscribers =
            Vec::from_iter(kept.iter().map(|previous| Subscriber { subscription: 0, previous }));
        Assignor::Uniform.assign(&[sizes], &subscribers)
    }

    fn assign_standbys(
        &self,
        members: &[&Member],
        standbys: usize,
        holders: &Holders,
        shares: &mut [Partitions],
    ) {
        let owners: HashMap<_, _> = shares
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.iter().map(move |id| (*id, at)))
            .collect();
        let mut by_load: BTreeSet<_> = shares.iter().map(Partitions::len).zip(0..).collect();
        let total = owners.len() + standbys * self.stateful_tasks().count();
        let quota = total.div_ceil(members.len().max(1));
        for id in self.stateful_tasks() {
            let mut used = Vec::from_iter(owners.get(&id).map(|at| process_of(members[*at])));
            for _ in 0..standbys {
                let warm =
                    holders.get(&id).into_iter().flatten().filter(|at| shares[**at].len() < quota);
                let mut candidates = warm.chain(by_load.iter().map(|(_, at)| at)).copied();
                let Some(at) = candidates.find(|at| !used.contains(&process_of(members[*at])))
                else {
                    break;
                };
                used.push(process_of(members[at]));
                by_load.remove(&(shares[at].len(), at));
                shares[at].insert(in_role(Role::Standby, &id));
                by_load.insert((shares[at].len(), at));
            }
        }
    }
}
