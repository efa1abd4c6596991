//! The classic protocol's requests, in a group whose partitions the broker assigns.
//!
//! A join counts as a heartbeat, and is answered at once. No classic member is the leader, so each
//! only collects its assignment. When that should change, its own heartbeat tells it to join again.

use kafka_protocol::ResponseError;

use super::target::BySubscription;
use super::{ConsumerGroup, Epoch, GroupError, Heartbeat, Kind, Limits, Member, migration};
use crate::broker::group::classic::{CONSUMER, Identity, Join, Joined, Protocol, Sync, Synced};
use crate::broker::group::{Answer, Config, Context, Group};

/// A consumer group during one request of a classic member.
pub struct ClassicMembers<'a, 'c> {
    group: &'a mut ConsumerGroup,
    limits: Limits,
    context: &'a mut Context<'c>,
}

impl Group {
    /// Serves a request, stores what it has changed, and makes the group classic if it is time.
    pub fn with_classic_members<T>(
        &mut self,
        config: &Config,
        context: &mut Context,
        serve: impl FnOnce(ClassicMembers) -> T,
    ) -> T {
        let Group::Consumer(group) = self else {
            unreachable!("the caller has checked the protocol")
        };
        let limits = Limits::of_consumers(&group.id, config, context);
        let answer = serve(ClassicMembers { group, limits, context });
        group.store(context);
        migration::downgrade(self, config, context);
        answer
    }
}

fn protocols(member: &Member) -> Option<&[Protocol]> {
    if let Kind::Classic { protocols, .. } = &member.kind { Some(protocols) } else { None }
}

impl ClassicMembers<'_, '_> {
    /// The member's record may grow by `available` bytes.
    pub fn join(mut self, join: Join, available: usize) -> Joined {
        let id = join.member_id.clone();
        self.try_join(join, available).unwrap_or_else(|error| Joined::refused(id, error))
    }

    fn try_join(&mut self, join: Join, available: usize) -> Answer<Joined> {
        let (profile, members) = (&join.profile, self.group.members());
        let is_shared = |offered: &Protocol| {
            members
                .values()
                .filter_map(protocols)
                .all(|it| it.iter().any(|it| it.name == offered.name))
        };
        let read = migration::member_of(profile, self.context.topics);
        let is_fit = join.is_well_formed()
            && join.protocol_type == CONSUMER
            && profile.protocols.iter().any(is_shared);
        let (member, owned) =
            read.filter(|_| is_fit).ok_or(ResponseError::InconsistentGroupProtocol)?;

        let is_new = join.member_id.is_empty();
        let member_id =
            if is_new { join.new_member_id(self.context) } else { join.member_id.clone() };
        if is_new && join.needs_an_id_first() {
            return Ok(Joined::refused(member_id, ResponseError::MemberIdRequired));
        } else if !is_new && (profile.instance_id.is_some() || members.contains_key(&member_id)) {
            self.find(&Identity {
                member_id: member_id.clone(),
                instance_id: profile.instance_id.clone(),
            })?;
        }
        let beat = Heartbeat {
            member_id,
            epoch: Epoch::JOIN,
            must_not_mix: false,
            kind: Some(member.kind),
            instance_id: member.instance_id,
            rack_id: member.rack_id,
            client_id: member.client_id,
            client_host: member.client_host,
            rebalance_timeout_ms: Some(member.rebalance_timeout_ms),
            names: Some(member.subscription.names),
            pattern: Some(String::new()),
            assignor: None,
            owned: Some(owned),
        };
        if members.get(&beat.member_id).unwrap_or(&Member::default()).growth(&beat) > available {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let (planner, now) = (BySubscription(self.context.topics), self.context.now);
        let outcome = self.group.heartbeat(&beat, &planner, self.limits, now);
        let outcome = outcome.and_then(|it| self.group.store_and_answer(&beat, it, self.context));
        Ok(Joined {
            generation: outcome.as_ref().map_err(GroupError::code)?.epoch.0,
            member_id: beat.member_id,
            protocol: Some(profile.protocols[0].name.clone()),
            protocol_type: Some(join.protocol_type),
            ..Joined::default()
        })
    }

    pub fn sync(self, sync: &Sync) -> Answer<Synced> {
        let (member, protocols) = self.current(&sync.from, sync.generation)?;
        let is_other =
            |given: &Option<String>, own: &str| given.as_ref().is_some_and(|it| it != own);
        if is_other(&sync.protocol_type, CONSUMER) || is_other(&sync.protocol, &protocols[0].name) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if member.epoch != self.group.epochs().group && member.revoking.is_empty() {
            return Err(ResponseError::RebalanceInProgress);
        }
        Ok(Synced {
            protocol_type: CONSUMER.into(),
            protocol: Some(protocols[0].name.clone()),
            assignment: migration::encode_assignment(
                &member.assigned,
                protocols,
                self.context.topics,
            ),
        })
    }

    pub fn heartbeat(self, from: &Identity, generation: i32) -> Answer<()> {
        self.current(from, generation)?;
        let planner = BySubscription(self.context.topics);
        match self.group.must_rejoin(&from.member_id, &planner, self.limits, self.context.now) {
            true => Err(ResponseError::RebalanceInProgress),
            false => Ok(()),
        }
    }

    /// An operator may also remove members of the other protocol, and name one by its instance id.
    pub fn leave(self, leavers: &[Identity]) -> Vec<Answer<()>> {
        let leave = |Identity { member_id, instance_id }: &Identity| {
            let id = match instance_id.as_ref().map(|it| self.group.holder_of(it)) {
                Some(Some((holder, _))) if member_id.is_empty() || holder == member_id => {
                    holder.clone()
                }
                Some(Some(_)) => return Err(ResponseError::FencedInstanceId),
                None if self.group.members().contains_key(member_id) => member_id.clone(),
                _ => return Err(ResponseError::UnknownMemberId),
            };
            self.group.evict(&id);
            Ok(())
        };
        leavers.iter().map(leave).collect()
    }

    fn find(
        &self,
        Identity { member_id, instance_id }: &Identity,
    ) -> Answer<(&Member, &[Protocol])> {
        let member = match instance_id.as_ref().map(|it| self.group.holder_of(it)) {
            Some(Some((holder, _))) if holder != member_id => {
                return Err(ResponseError::FencedInstanceId);
            }
            Some(None) => None,
            _ => self.group.members().get(member_id),
        };
        member.zip(member.and_then(protocols)).ok_or(ResponseError::UnknownMemberId)
    }

    fn current(&self, from: &Identity, generation: i32) -> Answer<(&Member, &[Protocol])> {
        let found = self.find(from)?;
        if found.0.epoch.0 == generation {
            Ok(found)
        } else {
            Err(ResponseError::IllegalGeneration)
        }
    }
}
