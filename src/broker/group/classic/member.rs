//! One member of a classic group, and the group's roll of them.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{ClassicGroup, Joined, Synced};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Context};

/// Who a request says that it is from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub member_id: String,
    pub instance_id: Option<String>,
}

/// A way to assign that a member supports, and what the leader needs to know for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The preferred one first.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }

    /// About what it takes, with its member's id.
    pub(super) fn bytes(&self) -> usize {
        let protocols = self.protocols.iter().map(|it| 64 + it.name.len() + it.metadata.len());
        let names = self.client_id.len() + self.instance_id.as_ref().map_or(0, String::len);
        128 + 2 * names + protocols.sum::<usize>()
    }
}

pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    /// `None` only while the log is replayed.
    last_heard: Option<Instant>,
    pub joining: Option<Reply<Joined>>,
    pub syncing: Option<Reply<Answer<Synced>>>,
    /// Whether it has yet to ask for this generation's assignment.
    pub owes_sync: bool,
    /// Restored from the log, and not heard from since. A static member may have been replaced in
    /// a round that the log never saw.
    pub unconfirmed: bool,
}

impl Member {
    pub fn new(profile: Profile, assignment: Bytes) -> Member {
        let (last_heard, joining, syncing, owes_sync, unconfirmed) = Default::default();
        Member { profile, assignment, last_heard, joining, syncing, owes_sync, unconfirmed }
    }

    pub fn hear(&mut self, now: Instant) {
        self.last_heard = Some(now);
    }

    /// A member cannot send heartbeats while it waits for an answer, so it needs none.
    pub fn session_end(&self) -> Option<Instant> {
        let heard = self.last_heard.filter(|_| self.joining.is_none() && self.syncing.is_none());
        heard.map(|heard| heard + self.profile.session_timeout)
    }

    /// Answers whatever it waits for with `error`.
    pub fn turn_away(&mut self, id: &str, error: ResponseError, context: &mut Context) {
        if let Some(reply) = self.joining.take() {
            context.reply(reply, Joined::refused(id.to_owned(), error));
        }
        if let Some(reply) = self.syncing.take() {
            context.reply(reply, Err(error));
            self.hear(context.now);
        }
    }
}

impl ClassicGroup {
    /// The member, unless it is unknown or a newer one has taken its instance id. A request
    /// that names a member confirms it.
    pub(super) fn member(&mut self, id: &str, instance_id: Option<&str>) -> Answer<&mut Member> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(match self.members[holder].unconfirmed {
                // The caller may be the newer one, so it must rejoin. Fencing is fatal.
                true => ResponseError::UnknownMemberId,
                false => ResponseError::FencedInstanceId,
            }),
            _ => {
                let member = self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
                member.unconfirmed = false;
                Ok(member)
            }
        }
    }

    /// As [`Self::member`], if `generation` is the group's.
    pub(super) fn current_member(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Answer<&mut Member> {
        let is_current = generation == self.generation;
        let member = self.member(id, instance_id)?;
        if is_current { Ok(member) } else { Err(ResponseError::IllegalGeneration) }
    }

    pub(super) fn insert(&mut self, id: String, member: Member) {
        self.instances.extend(member.profile.instance_id.clone().map(|it| (it, id.clone())));
        self.members.insert(id, member);
    }

    /// Removes a member, and gives `error` to any request of its that waits.
    pub(super) fn remove(
        &mut self,
        id: &str,
        error: ResponseError,
        context: &mut Context,
    ) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.turn_away(id, error, context);
        member.profile.instance_id.as_ref().map(|instance| self.instances.remove(instance));
        self.leader.take_if(|leader| leader == id);
        Some(member)
    }

    pub(super) fn remove_where(
        &mut self,
        is_gone: impl Fn(&Member) -> bool,
        context: &mut Context,
    ) -> bool {
        let gone = self.members.iter().filter(|(_, member)| is_gone(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        for id in &gone {
            self.remove(id, ResponseError::UnknownMemberId, context);
        }
        !gone.is_empty()
    }
}
