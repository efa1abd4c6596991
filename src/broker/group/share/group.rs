//! One share group: its members, and its stored queues.

use std::collections::HashMap;

use kafka_protocol::ResponseError;

use super::Change;
use super::queues::StoredQueues;
use crate::base::types::PartitionId;
use crate::broker::group::consumer::{ConsumerGroup, Limits};
use crate::broker::group::{Answer, Config, Context, GroupId, Listing, Record};

pub struct ShareGroup {
    pub membership: ConsumerGroup,
    queues: StoredQueues,
    /// How many members each partition has, at a revision of the members.
    sharers: (u64, HashMap<PartitionId, usize>),
}

impl ShareGroup {
    pub(super) fn new(id: GroupId) -> Box<ShareGroup> {
        let membership = ConsumerGroup::new(id);
        ShareGroup { membership, queues: StoredQueues::default(), sharers: Default::default() }
            .into()
    }

    pub(super) fn queues(&self) -> &StoredQueues {
        &self.queues
    }

    pub(super) fn replay(&mut self, change: Change) {
        self.queues.apply(change);
    }

    pub fn bytes(&self) -> usize {
        self.membership.bytes() + self.queues.bytes()
    }

    pub fn listing(&self) -> Listing {
        let (id, is_empty) = (self.membership.id.clone(), self.membership.members().is_empty());
        let state = if is_empty { "Empty" } else { "Stable" };
        Listing { id, protocol_type: "share".into(), state, kind: "share" }
    }

    pub(super) fn limits(&self, config: &Config, context: &Context) -> Limits {
        let config = config.with_own(context.topics.group_settings(&self.membership.id));
        Limits { session_timeout: config.share.session_timeout, max_size: config.share.max_size }
    }

    pub fn resume(&mut self, config: &Config, context: &Context) {
        self.membership.resume(self.limits(config, context), context.now);
    }

    pub(super) fn write(
        &mut self,
        changes: impl IntoIterator<Item = Change>,
        context: &mut Context,
    ) {
        for change in changes {
            self.queues.apply(change.clone());
            context.write(Record::Share { group: self.membership.id.clone(), change });
        }
    }

    /// Deletes the queues that are `unwanted`, and says whether any are left.
    pub(super) fn delete_queues(
        &mut self,
        unwanted: impl Fn(PartitionId) -> bool,
        context: &mut Context,
    ) -> bool {
        for id in Vec::from_iter(self.queues.ids().filter(|id| unwanted(*id))) {
            self.write(self.queues.reset(id, None, context.topics), context);
        }
        self.queues.ids().next().is_some()
    }

    pub fn write_tombstones(&mut self, context: &mut Context) {
        self.delete_queues(|_| true, context);
        self.membership.write_tombstones(context);
        self.write([Change::Exists(false)], context);
    }

    pub(super) fn sharers_of(&mut self, partition: PartitionId) -> usize {
        let ((revision, counts), latest) = (&mut self.sharers, self.membership.revision());
        if std::mem::replace(revision, latest) != latest {
            counts.clear();
            let assigned = self.membership.members().values().flat_map(|it| &it.target);
            assigned.for_each(|id| *counts.entry(*id).or_default() += 1);
        }
        counts.get(&partition).copied().unwrap_or(0)
    }

    pub(super) fn check_empty(&self) -> Answer<()> {
        self.membership.members().is_empty().then_some(()).ok_or(ResponseError::NonEmptyGroup)
    }
}
