//! Turns a group's subscriptions into each member's share.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::partitions::{Subscriber, TopicSizes};
use super::{Assignor, Member, Partitions, subscription};
use crate::broker::coordinator::Topics;

/// Decides what each member of a group should have.
pub trait Planner {
    /// It changes whenever the plan may, apart from changes of the members.
    fn version(&self) -> u64;

    /// The targets that differ from the present ones. It is `None` if the present ones were made
    /// for these members, as `is_current` says, and still fit.
    fn new_targets(
        &self,
        members: &BTreeMap<String, Member>,
        is_current: bool,
    ) -> Option<Vec<(String, Partitions)>>;

    /// Removes from `free` what a member cannot have until `other` has let go.
    fn withhold(&self, free: &mut Partitions, _member: &Member, other: &Member) {
        other.held().for_each(|held| _ = free.remove(held));
    }
}

/// The planner of consumers.
pub struct BySubscription<'a>(pub &'a dyn Topics);

impl Planner for BySubscription<'_> {
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn new_targets(
        &self,
        members: &BTreeMap<String, Member>,
        is_current: bool,
    ) -> Option<Vec<(String, Partitions)>> {
        let demand = Demand::of(members, self.0);
        (!(is_current && demand.is_met())).then(|| demand.new_targets())
    }
}

/// The assignor that most members ask for. A tie goes to the default.
pub fn preferred_assignor(members: &BTreeMap<String, Member>) -> Assignor {
    let votes = |assignor| members.values().filter(|it| it.assignor == Some(assignor)).count();
    let prefers_range = votes(Assignor::Range) > votes(Assignor::Uniform);
    if prefers_range { Assignor::Range } else { Assignor::default() }
}

/// Which partitions each member could be given.
struct Demand<'a> {
    assignor: Assignor,
    /// The topics of each distinct subscription.
    subscriptions: Vec<TopicSizes>,
    ids: Vec<&'a String>,
    subscribers: Vec<Subscriber<'a>>,
}

impl<'a> Demand<'a> {
    fn of(members: &'a BTreeMap<String, Member>, topics: &dyn Topics) -> Demand<'a> {
        // By instance id, so that a static member keeps its range when its member id changes.
        let mut ordered = Vec::from_iter(members);
        ordered.sort_by_key(|(_, member)| (member.instance_id.is_none(), &member.instance_id));
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let (mut ids, mut subscribers) = (Vec::new(), Vec::new());
        for (id, member) in ordered {
            let subscription = *places.entry(&member.subscription).or_insert_with(|| {
                distinct.push(&member.subscription);
                distinct.len() - 1
            });
            ids.push(id);
            subscribers.push(Subscriber { subscription, previous: &member.target });
        }
        let subscriptions = subscription::resolve(&distinct, topics);
        Demand { assignor: preferred_assignor(members), subscriptions, ids, subscribers }
    }

    /// Whether the present targets hold exactly the partitions that are subscribed to.
    fn is_met(&self) -> bool {
        let topics: BTreeMap<_, _> = self.subscriptions.iter().flatten().collect();
        let wanted: usize = topics.into_values().map(|&count| count as usize).sum();
        let mut seen = HashSet::new();
        let is_valid = self.subscribers.iter().all(|subscriber| {
            let topics = &self.subscriptions[subscriber.subscription];
            (subscriber.previous.iter())
                .all(|id| topics.get(&id.topic).is_some_and(|&n| id.index < n) && seen.insert(id))
        });
        is_valid && seen.len() == wanted
    }

    /// Runs the assignor, and returns the targets that differ from the present ones.
    fn new_targets(self) -> Vec<(String, Partitions)> {
        let shares = self.assignor.assign(&self.subscriptions, &self.subscribers);
        (self.ids.into_iter().zip(&self.subscribers).zip(shares))
            .filter(|((_, subscriber), share)| subscriber.previous != share)
            .map(|((id, _), share)| (id.clone(), share))
            .collect()
    }
}
