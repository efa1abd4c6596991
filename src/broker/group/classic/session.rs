//! Staying in a group, and leaving it: by choice, or by a time-out.

use std::time::Instant;

use kafka_protocol::ResponseError;

use super::{ClassicGroup, Identity, Member, State};
use crate::broker::group::{Answer, Committer, Config, Context};

impl ClassicGroup {
    /// The member that a request names, if `generation` is the group's.
    pub(super) fn current_member(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Answer<&mut Member> {
        let is_current = generation == self.generation;
        let member = self.members.confirm(id, instance_id)?;
        if is_current { Ok(member) } else { Err(ResponseError::IllegalGeneration) }
    }

    pub fn heartbeat(&mut self, from: &Identity, generation: i32, now: Instant) -> Answer<()> {
        self.current_member(&from.member_id, from.instance_id.as_deref(), generation)?
            .heard_at(now);
        if self.is_preparing() { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// A member may commit during a round, for the partitions that it is about to give up.
    pub fn admit_commit(&mut self, by: &Committer, context: &Context) -> Answer<()> {
        if by.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let is_completing = self.state == State::Completing;
        let member =
            self.current_member(&by.member_id, by.instance_id.as_deref(), by.generation)?;
        if by.transaction.is_some() {
            return Ok(());
        }
        if is_completing {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.heard_at(context.now);
        Ok(())
    }

    /// Answers for each of `leavers`. An operator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        leavers: &[Identity],
        config: &Config,
        context: &mut Context,
    ) -> Vec<Answer<()>> {
        let before = self.members.len();
        let leave = |Identity { member_id, instance_id }: &Identity| {
            if self.pending.remove(member_id).is_some() {
                return Ok(());
            }
            let holder = self.members.id_of_instance(instance_id.as_deref());
            let id = holder.filter(|_| member_id.is_empty()).unwrap_or(member_id).clone();
            self.members.confirm(&id, instance_id.as_deref())?;
            self.members.remove(&id, ResponseError::UnknownMemberId, context);
            Ok(())
        };
        let answers = leavers.iter().map(leave).collect();
        self.on_departures(self.members.len() < before, config, context);
        answers
    }

    /// Gives every member a whole session in which to find its coordinator again.
    pub fn on_loaded(&mut self, config: &Config, context: &mut Context) {
        self.members.iter_mut().for_each(|(_, member)| member.heard_at(context.now));
        if std::mem::take(&mut self.is_unassigned) {
            self.rebalance(config, context);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let round = match self.state {
            State::Preparing { deadline, .. } => Some(deadline),
            State::Empty | State::Completing | State::Stable => self.sync_deadline,
        };
        let sessions = self.members.values().filter_map(Member::session_end);
        sessions.chain(self.pending.values().copied()).chain(round).min()
    }

    pub fn on_deadline(&mut self, config: &Config, context: &mut Context) {
        let now = context.now;
        self.pending.retain(|_, lapses| *lapses > now);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_gone = |member: &Member| {
            (sync_is_over && member.awaits_sync)
                || member.session_end().is_some_and(|end| end <= now)
        };
        let removed = self.members.remove_where(is_gone, context);
        self.on_departures(removed, config, context);
        self.on_round_deadline(config, context);
    }
}
