//! A group's membership, under whichever protocol it uses, and what the table asks of each.

use std::time::Instant;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::{Answer, Committer, Config, Context, Listing, Subscribed};
use crate::base::types::Timestamp;
use crate::broker::coordinator::Topics;

pub enum Group {
    /// Also a group that only stores offsets: it is empty, and has no protocol type.
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Group {
    pub(super) fn as_classic(&self) -> Option<&ClassicGroup> {
        if let Group::Classic(group) = self { Some(group) } else { None }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Group::Classic(group) => group.is_empty(),
            Group::Consumer(group) => group.members().is_empty(),
        }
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
        }
    }

    pub(super) fn listing(&self) -> Listing {
        match self {
            Group::Classic(group) => group.listing(),
            Group::Consumer(group) => group.listing(),
        }
    }

    pub(super) fn subscribed(&self, topics: &dyn Topics) -> Subscribed {
        match self {
            Group::Classic(group) => group.subscribed(),
            Group::Consumer(group) => group.subscribed(topics),
        }
    }

    /// The time from which its offsets age, if that is not the time of their commit.
    pub(super) fn idle_since(&self) -> Option<Timestamp> {
        self.as_classic()?.idle_since()
    }

    pub(super) fn admit_commit(&mut self, by: &Committer, context: &Context) -> Answer<()> {
        match self {
            Group::Classic(group) => group.admit_commit(by, context),
            Group::Consumer(group) => group.admit_commit(by),
        }
    }

    /// Writes a tombstone for each record of an empty group.
    pub(super) fn write_tombstones(&self, context: &mut Context) {
        match self {
            Group::Classic(group) => group.write_tombstone(context),
            Group::Consumer(group) => group.write_tombstone(context),
        }
    }

    pub(super) fn on_loaded(&mut self, config: &Config, context: &mut Context) {
        match self {
            Group::Classic(group) => group.on_loaded(context),
            Group::Consumer(group) => group.resume(config, context.now),
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self {
            Group::Classic(group) => group.next_deadline(),
            Group::Consumer(group) => group.next_deadline(),
        }
    }

    pub(super) fn on_deadline(&mut self, config: &Config, context: &mut Context) {
        match self {
            Group::Classic(group) => group.on_deadline(config, context),
            Group::Consumer(group) => group.on_deadline(context),
        }
    }
}
