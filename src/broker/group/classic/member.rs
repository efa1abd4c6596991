//! The members of a classic group.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Identity, Joined, Profile, Synced};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Context};

pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    /// `None` only while the log is replayed.
    last_heard: Option<Instant>,
    pub joining: Option<Reply<Joined>>,
    pub syncing: Option<Reply<Answer<Synced>>>,
    /// Whether it has yet to ask for this generation's assignment.
    pub awaits_sync: bool,
    /// Restored from the log, and not heard from since. A static member may have been replaced in
    /// a round that the log never saw.
    pub unconfirmed: bool,
}

impl Member {
    pub fn new(profile: Profile, assignment: Bytes) -> Member {
        let (last_heard, joining, syncing, awaits_sync, unconfirmed) = Default::default();
        Member { profile, assignment, last_heard, joining, syncing, awaits_sync, unconfirmed }
    }

    pub fn heard_at(&mut self, now: Instant) {
        self.last_heard = Some(now);
    }

    /// A member cannot send heartbeats while it waits for an answer, so it needs none.
    pub fn session_end(&self) -> Option<Instant> {
        let heard = self.last_heard.filter(|_| self.joining.is_none() && self.syncing.is_none());
        heard.map(|heard| heard + self.profile.session_timeout)
    }

    pub fn identity(&self, id: &str) -> Identity {
        Identity { member_id: id.to_owned(), instance_id: self.profile.instance_id.clone() }
    }

    /// Answers its waiting JoinGroup or SyncGroup with `error`.
    pub fn reject_waiting(&mut self, id: &str, error: ResponseError, context: &mut Context) {
        if let Some(reply) = self.joining.take() {
            context.reply(reply, Joined::refused(id.to_owned(), error));
        }
        if let Some(reply) = self.syncing.take() {
            context.reply(reply, Err(error));
            self.heard_at(context.now);
        }
    }
}

/// A group's members. It dereferences to their map, for reading.
#[derive(Default)]
pub(super) struct Members {
    /// Bounded by `group.max.size`, and by what one record can hold.
    by_id: BTreeMap<String, Member>,
    /// The member id of each static member in `by_id`, by its instance id.
    instances: HashMap<String, String>,
    /// It is cleared when that member is removed.
    pub leader: Option<String>,
}

impl Deref for Members {
    type Target = BTreeMap<String, Member>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl Members {
    pub fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub fn id_of_instance(&self, instance_id: Option<&str>) -> Option<&String> {
        self.instances.get(instance_id?)
    }

    pub fn is_leader(&self, id: &str) -> bool {
        self.leader.as_deref() == Some(id)
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.by_id.values().all(|member| member.profile.metadata(protocol).is_some())
    }

    /// Of the protocols that all members support, the one that most prefer.
    pub fn vote(&self) -> Option<String> {
        let offered = self.by_id.values().next()?.profile.protocols.iter();
        let mut tally: Vec<_> =
            offered.filter(|it| self.all_support(&it.name)).map(|it| (&it.name, 0)).collect();
        for member in self.by_id.values() {
            let mut preferences = member.profile.protocols.iter();
            let choice = preferences.find_map(|it| tally.iter().position(|c| *c.0 == it.name));
            choice.into_iter().for_each(|choice| tally[choice].1 += 1);
        }
        tally.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name.clone())
    }

    /// The member, unless it is unknown or a newer one has taken its instance id. A request
    /// that names a member confirms it.
    pub fn confirm(&mut self, id: &str, instance_id: Option<&str>) -> Answer<&mut Member> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(match self.by_id[holder].unconfirmed {
                // The caller may be the newer one, so it must rejoin. Fencing is fatal.
                true => ResponseError::UnknownMemberId,
                false => ResponseError::FencedInstanceId,
            }),
            _ => {
                let member = self.by_id.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
                member.unconfirmed = false;
                Ok(member)
            }
        }
    }

    pub fn insert(&mut self, id: String, member: Member) {
        self.instances.extend(member.profile.instance_id.clone().map(|it| (it, id.clone())));
        self.by_id.insert(id, member);
    }

    /// Removes a member, and gives `error` to any request of its that waits.
    pub fn remove(
        &mut self,
        id: &str,
        error: ResponseError,
        context: &mut Context,
    ) -> Option<Member> {
        let mut member = self.by_id.remove(id)?;
        member.reject_waiting(id, error, context);
        member.profile.instance_id.as_ref().map(|instance| self.instances.remove(instance));
        self.leader.take_if(|leader| leader == id);
        Some(member)
    }

    pub fn remove_where(
        &mut self,
        is_gone: impl Fn(&Member) -> bool,
        context: &mut Context,
    ) -> bool {
        let gone = self.by_id.iter().filter(|(_, member)| is_gone(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        for id in &gone {
            self.remove(id, ResponseError::UnknownMemberId, context);
        }
        !gone.is_empty()
    }
}
