//! SyncGroup: the leader submits the assignment, and each member collects its part.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{ClassicGroup, State, Sync, Synced};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Config, Context};

impl ClassicGroup {
    /// The assignments may grow by `available` bytes.
    pub fn sync(
        &mut self,
        sync: Sync,
        reply: Reply<Answer<Synced>>,
        available: usize,
        config: &Config,
        context: &mut Context,
    ) {
        if let Err(error) = self.admit_sync(&sync) {
            return context.reply(reply, Err(error));
        }
        let id = &sync.from.member_id;
        let member = self.members.get_mut(id).expect("it was admitted");
        member.reject_waiting(id, ResponseError::RebalanceInProgress, context);
        (member.syncing, member.awaits_sync) = (Some(reply), false);
        if self.state == State::Completing && self.members.is_leader(id) {
            self.assign(sync.assignments, available, config, context);
        }
        if self.state != State::Stable {
            return;
        }
        for (_, member) in self.members.iter_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.heard_at(context.now);
            let synced = Synced {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment.clone(),
            };
            context.reply(reply, Ok(synced));
        }
    }

    fn admit_sync(&mut self, sync: &Sync) -> Answer<()> {
        let Sync { from, generation, protocol_type, protocol, .. } = sync;
        self.current_member(&from.member_id, from.instance_id.as_deref(), *generation)?;
        if protocol_type.as_ref().is_some_and(|kind| *kind != self.protocol_type)
            || (protocol.is_some() && *protocol != self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.is_preparing() { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    fn assign(
        &mut self,
        mut parts: HashMap<String, Bytes>,
        available: usize,
        config: &Config,
        cx: &mut Context,
    ) {
        let most = self.bytes().saturating_add(available);
        for (id, member) in self.members.iter_mut() {
            member.assignment = parts.remove(id).unwrap_or_default();
        }
        self.enter(State::Stable, cx.wall_time);
        if self.bytes() > most || !self.record(cx) {
            for (id, member) in self.members.iter_mut() {
                member.assignment = Bytes::new();
                member.reject_waiting(id, ResponseError::UnknownServerError, cx);
            }
            self.rebalance(config, cx);
        }
    }
}
