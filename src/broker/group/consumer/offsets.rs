//! Who may commit and fetch a group's offsets, and which of them are in use.

use std::collections::HashSet;

use kafka_protocol::ResponseError;

use super::{ConsumerGroup, Member, subscription};
use crate::broker::coordinator::Topics;
use crate::broker::group::{Answer, Committer, Group, Groups, Subscribed};

impl Groups {
    /// Whether offsets may be fetched. Anyone may who does not claim to be a member.
    pub fn admit_fetch(&self, id: &str, member_id: Option<&str>, epoch: i32) -> Answer<()> {
        let member_id = member_id.unwrap_or_default();
        match self.get(id) {
            Some(Group::Consumer(group)) if !member_id.is_empty() || epoch >= 0 => {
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

    /// A member may commit in its present epoch, and anyone may while there are no members.
    pub fn admit_commit(&self, by: &Committer) -> Answer<()> {
        if by.generation < 0 && self.members().is_empty() {
            return Ok(());
        }
        let member = self.member(&by.member_id)?;
        if by.transaction.is_some() {
            return check_epoch(member, by.generation).or(Err(ResponseError::IllegalGeneration));
        }
        if !by.knows_member_epochs {
            return Err(ResponseError::UnsupportedVersion);
        }
        check_epoch(member, by.generation)
    }

    fn member(&self, id: &str) -> Answer<&Member> {
        self.members().get(id).ok_or(ResponseError::UnknownMemberId)
    }
}

fn check_epoch(member: &Member, epoch: i32) -> Answer<()> {
    if member.epoch.0 == epoch { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
}
