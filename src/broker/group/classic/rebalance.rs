//! A round of joining: its start, its end, and the choice of a leader and a protocol.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{ClassicGroup, Member, State};
use crate::broker::group::{Config, Context};

/// A round that no member has joined is looked at again no sooner than this.
const SHORTEST_EXTENSION: Duration = Duration::from_secs(1);

impl ClassicGroup {
    pub(super) fn is_preparing(&self) -> bool {
        matches!(self.state, State::Preparing { .. })
    }

    /// Starts a round unless one is under way, and ends it if nobody is missing.
    pub(super) fn rebalance(&mut self, config: &Config, context: &mut Context) {
        if !self.is_preparing() {
            for (id, member) in self.members.iter_mut().filter(|(_, it)| it.syncing.is_some()) {
                member.reject_waiting(id, ResponseError::RebalanceInProgress, context);
            }
            let (limit, delay) = (self.round_limit(context), config.initial_rebalance_delay);
            let initial_delay_until = (self.is_empty() && !delay.is_zero()).then_some(limit);
            let deadline = initial_delay_until.map_or(limit, |_| limit.min(context.now + delay));
            let state = State::Preparing { deadline, initial_delay_until, has_newcomer: false };
            self.enter(state, context.wall_time);
            self.sync_deadline = None;
        }
        self.end_round_if_complete(context);
    }

    /// Starts a round if members have gone. If only pending ids have, the round may be complete.
    pub(super) fn on_departures(&mut self, of_members: bool, config: &Config, cx: &mut Context) {
        if of_members { self.rebalance(config, cx) } else { self.end_round_if_complete(cx) }
    }

    fn end_round_if_complete(&mut self, context: &mut Context) {
        if let State::Preparing { initial_delay_until, .. } = self.state
            && (initial_delay_until.is_none() || self.members.is_empty())
            && self.pending.is_empty()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.end_round(context);
        }
    }

    pub(super) fn on_round_deadline(&mut self, config: &Config, context: &mut Context) {
        match &mut self.state {
            State::Preparing { deadline, .. } if *deadline > context.now => {}
            State::Preparing { deadline, initial_delay_until: Some(limit), has_newcomer }
                if *has_newcomer && *limit > context.now =>
            {
                *deadline = (context.now + config.initial_rebalance_delay).min(*limit);
                *has_newcomer = false;
            }
            State::Preparing { .. } => self.end_round(context),
            State::Empty | State::Completing | State::Stable => {}
        }
    }

    fn end_round(&mut self, context: &mut Context) {
        // A static member keeps its place until its session ends.
        self.members
            .remove_where(|it| it.joining.is_none() && it.profile.instance_id.is_none(), context);
        let mut present = self.members.iter().filter(|(_, it)| it.joining.is_some()).map(|it| it.0);
        let leader =
            present.clone().find(|id| self.members.is_leader(id)).or_else(|| present.next());
        if leader.is_none() && !self.members.is_empty() {
            let deadline = self.round_limit(context).max(context.now + SHORTEST_EXTENSION);
            self.state =
                State::Preparing { deadline, initial_delay_until: None, has_newcomer: false };
            return;
        }
        self.members.leader = leader.cloned();
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.vote();
        if self.members.is_empty() {
            self.enter(State::Empty, context.wall_time);
            self.record(context);
            return;
        }
        self.enter(State::Completing, context.wall_time);
        self.sync_deadline = Some(self.round_limit(context));
        let mut waiting = Vec::new();
        for (id, member) in self.members.iter_mut() {
            (member.awaits_sync, member.assignment) = (true, Bytes::new());
            if let Some(reply) = member.joining.take() {
                member.heard_at(context.now);
                waiting.push((id.clone(), reply));
            }
        }
        waiting.into_iter().for_each(|(id, reply)| context.reply(reply, self.joined(&id)));
    }

    /// The end of the longest rebalance time-out, counted from now.
    fn round_limit(&self, context: &Context) -> Instant {
        let timeouts = self.members.values().map(|member| member.profile.rebalance_timeout);
        context.now + timeouts.max().unwrap_or_default()
    }

    /// A member's metadata for the group's protocol.
    pub(super) fn metadata_of(&self, member: &Member) -> Bytes {
        let metadata = self.protocol.as_ref().and_then(|name| member.profile.metadata(name));
        metadata.cloned().unwrap_or_default()
    }
}
