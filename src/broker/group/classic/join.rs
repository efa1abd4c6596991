//! JoinGroup: who may join, and whether that takes a new round.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{ClassicGroup, Join, Joined, Member, Profile, State};
use crate::broker::coordinator::Reply;
use crate::broker::group::budget::MEMBER_BYTES;
use crate::broker::group::{Answer, Config, Context};

const FIRST_VERSION_THAT_SKIPS_ASSIGNMENT: i16 = 9;
/// The most ids that one group has issued and not seen again.
const MAX_PENDING: usize = 10_000;

impl ClassicGroup {
    pub fn join(&mut self, join: Join, reply: Reply<Joined>, config: &Config, cx: &mut Context) {
        if let Err(error) = self.admit(&join, config, cx) {
            let keeps_id = error != ResponseError::GroupMaxSizeReached;
            let id = if keeps_id { join.member_id } else { String::new() };
            return cx.reply(reply, Joined::refused(id, error));
        }
        if self.members.contains_key(&join.member_id) {
            return self.rejoin(join, reply, config, cx);
        }
        if self.pending.remove(&join.member_id).is_some() {
            return self.add(join, reply, config, cx);
        }
        let Profile { instance_id, session_timeout, .. } = &join.profile;
        let id = join.new_member_id(cx);
        if self.members.id_of_instance(instance_id.as_deref()).is_some() {
            self.replace(Join { member_id: id, ..join }, reply, config, cx);
        } else if join.needs_an_id_first() {
            self.pending.insert(id.clone(), cx.now + *session_timeout);
            cx.reply(reply, Joined::refused(id, ResponseError::MemberIdRequired));
        } else {
            self.add(Join { member_id: id, ..join }, reply, config, cx);
        }
    }

    fn admit(&mut self, join: &Join, config: &Config, cx: &mut Context) -> Answer<()> {
        let Join { member_id, protocol_type, profile, .. } = join;
        if !self.has_capacity_for(join, config, cx) {
            self.pending.remove(member_id);
            let removed = self.members.remove(member_id, ResponseError::GroupMaxSizeReached, cx);
            self.on_departures(removed.is_some(), config, cx);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let fits = join.is_well_formed()
            && (self.members.is_empty() || *protocol_type == self.protocol_type)
            && profile.protocols.iter().any(|protocol| self.members.all_support(&protocol.name));
        if !fits {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let is_pending = self.pending.contains_key(member_id) && profile.instance_id.is_none();
        if member_id.is_empty() || is_pending {
            return Ok(());
        }
        self.members.confirm(member_id, profile.instance_id.as_deref()).map(drop)
    }

    /// The memory that the group needs to take `join`.
    pub(super) fn growth(&self, join: &Join) -> usize {
        let instance = self.members.id_of_instance(join.profile.instance_id.as_deref());
        match self.members.get(instance.unwrap_or(&join.member_id)) {
            Some(member) => join.profile.bytes().saturating_sub(member.profile.bytes()),
            None => MEMBER_BYTES + join.protocol_type.len() + join.profile.bytes(),
        }
    }

    fn has_capacity_for(&self, join: &Join, config: &Config, cx: &Context) -> bool {
        let instance = self.members.id_of_instance(join.profile.instance_id.as_deref());
        let own_id = instance.unwrap_or(&join.member_id);
        let others = self.members.iter().filter(|(id, _)| *id != own_id).map(|(_, it)| it);
        let bytes: usize = others.clone().map(|member| member.profile.bytes()).sum();
        // In a round the places go to those who come first, so a lowered limit takes effect.
        let taken = match self.is_preparing() {
            true => others.filter(|member| member.joining.is_some()).count(),
            false if self.members.contains_key(own_id) => 0,
            false => self.members.len(),
        };
        taken < config.max_size
            && bytes + join.profile.bytes() <= cx.max_write_bytes
            && (self.pending.len() < MAX_PENDING || !own_id.is_empty())
    }

    fn add(&mut self, join: Join, reply: Reply<Joined>, config: &Config, cx: &mut Context) {
        self.protocol_type = join.protocol_type;
        self.members.leader.get_or_insert_with(|| join.member_id.clone());
        let mut member = Member::new(join.profile, Bytes::new());
        member.joining = Some(reply);
        self.members.insert(join.member_id, member);
        if let State::Preparing { has_newcomer, .. } = &mut self.state {
            *has_newcomer = true;
        }
        self.rebalance(config, cx);
    }

    fn rejoin(&mut self, join: Join, reply: Reply<Joined>, config: &Config, cx: &mut Context) {
        let (id, mut profile) = (join.member_id, join.profile);
        // A leader joins again when it wants to assign again, as when a topic has grown.
        let settled = self.state == State::Completing
            || (self.state == State::Stable && !self.members.is_leader(&id));
        let member = self.members.get_mut(&id).expect("it was admitted");
        if settled && member.profile.protocols == profile.protocols {
            member.heard_at(cx.now);
            return cx.reply(reply, self.joined(&id));
        }
        member.reject_waiting(&id, ResponseError::RebalanceInProgress, cx);
        profile.instance_id = member.profile.instance_id.take();
        (member.profile, member.joining) = (profile, Some(reply));
        self.rebalance(config, cx);
    }

    /// Gives a static member's place to its new process, and fences the old one.
    fn replace(&mut self, join: Join, reply: Reply<Joined>, config: &Config, cx: &mut Context) {
        let holder = self.members.id_of_instance(join.profile.instance_id.as_deref());
        let (old, id) = (holder.expect("the caller has found it").clone(), join.member_id);
        let leads = self.members.is_leader(&old);
        let before = self.members.remove(&old, ResponseError::FencedInstanceId, cx);
        let assignment = before.map(|member| member.assignment).unwrap_or_default();
        let mut member = Member::new(join.profile, assignment);
        member.heard_at(cx.now);
        self.members.insert(id.clone(), member);
        if leads {
            self.members.leader = Some(id.clone());
        }
        if self.state == State::Stable && self.members.vote() == self.protocol && self.record(cx) {
            let mut joined = self.joined(&id);
            if leads && join.version >= FIRST_VERSION_THAT_SKIPS_ASSIGNMENT {
                joined.skip_assignment = true;
            } else if leads {
                // An older client that is told it leads would assign, and be ignored.
                (joined.leader, joined.members) = (old, Vec::new());
            }
            return cx.reply(reply, joined);
        }
        self.members.get_mut(&id).expect("it was just added").joining = Some(reply);
        self.rebalance(config, cx);
    }

    /// This generation, as one member is told it.
    pub(super) fn joined(&self, id: &str) -> Joined {
        let describe = |(id, it): (&String, &Member)| (it.identity(id), self.metadata_of(it));
        let members =
            self.members.is_leader(id).then(|| self.members.iter().map(describe).collect());
        Joined {
            member_id: id.to_owned(),
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol: self.protocol.clone(),
            leader: self.members.leader.clone().unwrap_or_default(),
            members: members.unwrap_or_default(),
            ..Joined::default()
        }
    }
}
