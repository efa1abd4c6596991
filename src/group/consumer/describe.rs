//! What operators, and the rules for offsets, see of a group.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::ResponseError;

use super::{Assignor, ConsumerGroup, Epochs, Member, Refusal, subscription, target};
use crate::coordinator::Topics;
use crate::group::kind::Subscribed;
use crate::group::{Answer, Committer, Group, Groups, Listing};

pub struct Description {
    pub state: &'static str,
    pub epochs: Epochs,
    pub assignor: Assignor,
    pub members: BTreeMap<String, Member>,
}

impl Groups {
    pub fn describe_consumers(&self, id: &str) -> Result<Description, Refusal> {
        match self.get(id) {
            Some(Group::Consumer(group)) => Ok(Description {
                state: group.state(),
                epochs: group.epochs(),
                assignor: target::preferred_assignor(group.members()),
                members: group.members().clone(),
            }),
            Some(Group::Classic(_)) => Err(Refusal::DescribedElsewhere(id.into())),
            None => Err(Refusal::UnknownGroup(id.into())),
        }
    }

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
    /// Kafka's name for the state.
    pub fn state(&self) -> &'static str {
        let Epochs { group, assignment } = self.epochs();
        if self.members().is_empty() {
            "Empty"
        } else if group != assignment {
            "Assigning"
        } else if self.members().values().all(|member| member.has_reached(assignment)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn listing(&self) -> Listing {
        let (id, state) = (self.id.clone(), self.state());
        Listing { id, protocol_type: "consumer".into(), state, kind: "consumer" }
    }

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
