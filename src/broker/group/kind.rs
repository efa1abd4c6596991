//! A group's membership, under whichever protocol it uses, and what the table asks of each.

use std::time::Instant;

use kafka_protocol::ResponseError;

use super::classic::ClassicGroup;
use super::consumer::{ConsumerGroup, Limits, downgrade};
use super::share::ShareGroup;
use super::streams::StreamsGroup;
use super::{Answer, Commit, Committer, Config, Context, Listing, Subscribed};
use crate::base::types::{PartitionId, Timestamp};
use crate::broker::coordinator::Topics;

pub enum Group {
    /// Also a group that only stores offsets: it is empty, and has no protocol type.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Streams(Box<StreamsGroup>),
    Share(Box<ShareGroup>),
}

impl Group {
    pub(super) fn as_classic(&self) -> Option<&ClassicGroup> {
        if let Group::Classic(group) = self { Some(group) } else { None }
    }

    /// The members, unless one of them assigns.
    pub(super) fn assigned_by_broker(&self) -> Option<&ConsumerGroup> {
        match self {
            Group::Classic(_) => None,
            Group::Consumer(group) => Some(group),
            Group::Streams(group) => Some(&group.membership),
            Group::Share(group) => Some(&group.membership),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.as_classic().is_none_or(ClassicGroup::is_empty)
            && self.assigned_by_broker().is_none_or(|group| group.members().is_empty())
    }

    /// Whether a member of another protocol may take it over.
    pub(super) fn is_replaceable(&self) -> bool {
        self.is_empty() && !self.is_shared()
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Group::Share(_))
    }

    /// Whether there is nothing to it, in memory or in the log.
    pub(super) fn is_blank(&self) -> bool {
        self.as_classic().is_some_and(ClassicGroup::is_blank)
    }

    /// About the memory that its members take.
    pub(super) fn bytes(&self) -> usize {
        match self {
            Group::Classic(group) => group.bytes(),
            Group::Consumer(group) => group.bytes(),
            Group::Streams(group) => group.bytes(),
            Group::Share(group) => group.bytes(),
        }
    }

    pub(super) fn listing(&self) -> Listing {
        match self {
            Group::Classic(group) => group.listing(),
            Group::Consumer(group) => group.listing(),
            Group::Streams(group) => group.listing(),
            Group::Share(group) => group.listing(),
        }
    }

    pub(super) fn subscribed(&self, topics: &dyn Topics) -> Subscribed {
        match self {
            Group::Classic(group) => group.subscribed(),
            Group::Consumer(group) => group.subscribed(topics),
            Group::Streams(group) => group.subscribed(),
            Group::Share(_) => Subscribed::Opaque,
        }
    }

    /// The time from which its offsets age, if that is not the time of their commit.
    pub(super) fn idle_since(&self) -> Option<Timestamp> {
        self.as_classic()?.idle_since()
    }

    pub(super) fn admit_commit(
        &mut self,
        by: &Committer,
        commits: &[Commit],
        context: &Context,
    ) -> Answer<()> {
        let partitions = commits.iter().map(|commit| &commit.partition);
        match self {
            Group::Classic(group) => group.admit_commit(by, context),
            Group::Consumer(group) => {
                let ids = partitions.map(|it| {
                    Some(PartitionId {
                        topic: context.topics.named(&it.topic)?.id,
                        index: it.index as u32,
                    })
                });
                group.admit_commit(by, ids)
            }
            Group::Share(_) => Err(ResponseError::GroupIdNotFound),
            Group::Streams(group) => {
                group.membership.admit_commit(by, partitions.map(|it| group.task_of(it)))
            }
        }
    }

    /// Writes a tombstone for each of its records, before it is deleted or changes its protocol.
    pub(super) fn retire(&mut self, context: &mut Context) {
        match self {
            Group::Classic(group) => group.retire(context),
            Group::Consumer(group) => group.write_tombstones(context),
            Group::Streams(group) => group.write_tombstones(context),
            Group::Share(group) => group.write_tombstones(context),
        }
    }

    pub(super) fn on_loaded(&mut self, config: &Config, context: &mut Context) {
        match self {
            Group::Classic(group) => group.on_loaded(config, context),
            Group::Consumer(group) => {
                group.resume(Limits::of_consumers(&group.id, config, context), context.now)
            }
            Group::Streams(group) => group.resume(config, context),
            Group::Share(group) => group.resume(config, context),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self {
            Group::Classic(group) => group.next_deadline(),
            Group::Consumer(group) => group.next_deadline(),
            Group::Streams(group) => group.membership.next_deadline(),
            Group::Share(group) => group.membership.next_deadline(),
        }
    }

    pub(super) fn on_deadline(&mut self, config: &Config, context: &mut Context) {
        match self {
            Group::Classic(group) => group.on_deadline(config, context),
            Group::Consumer(group) => {
                group.on_deadline(context);
                downgrade(self, config, context);
            }
            Group::Streams(group) => group.on_deadline(context),
            Group::Share(group) => group.membership.on_deadline(context),
        }
    }
}
