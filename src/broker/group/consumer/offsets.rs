//! Who may commit and fetch a group's offsets, and which of them are in use.

use std::collections::HashSet;

use kafka_protocol::ResponseError;

use super::{ConsumerGroup, Epoch, Member, subscription};
use crate::base::types::PartitionId;
use crate::broker::coordinator::Topics;
use crate::broker::group::{Answer, Committer, Group, Groups, Subscribed};

impl Groups {
    /// Whether offsets may be fetched. Anyone may who does not claim to be a member.
    pub fn admit_fetch(&self, id: &str, member_id: Option<&str>, epoch: i32) -> Answer<()> {
        let member_id = member_id.unwrap_or_default();
        match self.get(id).and_then(Group::assigned_by_broker) {
            Some(group) if !member_id.is_empty() || epoch >= 0 => {
                check_epoch(group.member(member_id)?, epoch)
            }
            _ => Ok(()),
        }
    }
}

impl ConsumerGroup {
    pub fn subscribed(&self, topics: &dyn Topics) -> Subscribed {
        let subscriptions = || self.members().values().map(|member| &member.subscription);
        let patterns: HashSet<_> = subscriptions().map(|it| &it.pattern).collect();
        let matched = patterns.into_iter().flat_map(|it| subscription::matching(it, topics));
        let named = subscriptions().flat_map(|it| &it.names).map(String::as_str);
        let names: HashSet<_> = named.chain(matched.map(|topic| topic.name)).collect();
        Subscribed::Topics(names.into_iter().map(str::to_owned).collect())
    }

    /// Anyone may commit while there are no members. A member may in its present epoch, and in an
    /// earlier one if it has had all the `partitions` since then: its commit may have crossed the
    /// answer to a heartbeat.
    pub fn admit_commit(
        &self,
        by: &Committer,
        mut partitions: impl Iterator<Item = Option<PartitionId>>,
    ) -> Answer<()> {
        if by.generation < 0 && self.members().is_empty() {
            return Ok(());
        }
        let (member, epoch) = (self.member(&by.member_id)?, Epoch(by.generation));
        let knows_epochs = by.knows_member_epochs && !member.kind.is_classic();
        if !knows_epochs && !member.kind.is_classic() && by.transaction.is_none() {
            return Err(ResponseError::UnsupportedVersion);
        }
        let has_held =
            |id: Option<_>| id.is_some_and(|id| self.has_held(&by.member_id, &id, epoch));
        if epoch == member.epoch || (epoch < member.epoch && partitions.all(has_held)) {
            return Ok(());
        }
        Err(if knows_epochs {
            ResponseError::StaleMemberEpoch
        } else {
            ResponseError::IllegalGeneration
        })
    }

    fn member(&self, id: &str) -> Answer<&Member> {
        self.members().get(id).ok_or(ResponseError::UnknownMemberId)
    }
}

fn check_epoch(member: &Member, epoch: i32) -> Answer<()> {
    if member.epoch.0 == epoch { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
}
