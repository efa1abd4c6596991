//! SyncGroup: the leader hands in the assignment, and each member collects its part.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{ClassicGroup, Identity, State};
use crate::broker::coordinator::Reply;
use crate::broker::group::{Answer, Config, Context};

#[derive(Clone, Debug, Default)]
pub struct Sync {
    pub from: Identity,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id. Only the leader's count.
    pub assignments: HashMap<String, Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

impl ClassicGroup {
    /// The assignments may grow by `room` bytes.
    pub fn sync(
        &mut self,
        sync: Sync,
        reply: Reply<Answer<Synced>>,
        room: usize,
        config: &Config,
        context: &mut Context,
    ) {
        if let Err(error) = self.admit_sync(&sync) {
            return context.reply(reply, Err(error));
        }
        let id = &sync.from.member_id;
        let member = self.members.get_mut(id).expect("it was admitted");
        member.turn_away(id, ResponseError::RebalanceInProgress, context);
        (member.syncing, member.owes_sync) = (Some(reply), false);
        if self.state == State::Completing && self.is_leader(id) {
            self.assign(sync.assignments, room, config, context);
        }
        if self.state != State::Stable {
            return;
        }
        for member in self.members.values_mut() {
            let Some(reply) = member.syncing.take() else { continue };
            member.hear(context.now);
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
        room: usize,
        config: &Config,
        cx: &mut Context,
    ) {
        let most = self.bytes().saturating_add(room);
        for (id, member) in &mut self.members {
            member.assignment = parts.remove(id).unwrap_or_default();
        }
        self.enter(State::Stable, cx.wall_time);
        if self.bytes() > most || !self.record(cx) {
            for (id, member) in &mut self.members {
                member.assignment = Bytes::new();
                member.turn_away(id, ResponseError::UnknownServerError, cx);
            }
            self.rebalance(config, cx);
        }
    }
}
