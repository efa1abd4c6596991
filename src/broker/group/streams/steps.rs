//! A Streams group as a part of the table: how it begins, and how it is restored.
//!
//! A group takes another topology, or another protocol, only while it has no members.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::{Beat, Outcome, StreamsGroup, Topology};
use crate::broker::coordinator::codec::Stored;
use crate::broker::group::consumer::{ConsumerGroup, GroupError};
use crate::broker::group::{Context, Group, GroupId, Groups};

const OTHER_TOPOLOGY: &str = "the group's members run another topology; stop them all, and start \
    this one once they have left the group";

impl Groups {
    pub fn streams_heartbeat(
        &mut self,
        id: &str,
        mut beat: Beat,
        context: &mut Context,
    ) -> Result<Outcome, GroupError> {
        if let Some(Group::Streams(group)) = self.get(id) {
            beat.topology.take_if(|topology| topology == group.topology());
        }
        // A topology stays for as long as the group's offsets do.
        let (topology, process) = (beat.topology_bytes(), beat.process_bytes());
        if topology > self.budget.available_long_term() {
            return Err(GroupError::OutOfMemory(ResponseError::GroupMaxSizeReached));
        }
        self.admit_heartbeat(id, &beat.common, topology + process)?;
        // The report only guides the assignor, so the member goes on without it.
        if topology + process + beat.report_bytes() > self.budget.available() {
            beat.offsets = Default::default();
        }
        self.update(id, |group, config| match (&mut *group, beat.topology.clone()) {
            (Group::Streams(streams), None) => streams.heartbeat(beat, config, context, |_| ()),
            (old, Some(topology)) if old.is_replaceable() => {
                let mut new = StreamsGroup::new(ConsumerGroup::new(id.into()), topology);
                let record = new.record();
                if record.stored_len() > context.max_write_bytes {
                    return Err(GroupError::InvalidTopology("it is too large to store".into()));
                }
                let mut is_accepted = false;
                let outcome = new.heartbeat(beat, config, context, |context| {
                    old.retire(context);
                    context.write(record);
                    is_accepted = true;
                });
                if is_accepted {
                    *group = Group::Streams(new.into());
                }
                outcome
            }
            (Group::Streams(_), Some(_)) => Err(GroupError::InvalidRequest(OTHER_TOPOLOGY)),
            _ => Err(GroupError::OtherKind(id.into())),
        })
    }
}

impl Group {
    /// After compaction, the topology may come before or after the group's other records.
    pub fn replay_topology(&mut self, id: GroupId, topology: Option<Arc<Topology>>) {
        let membership = match self {
            Group::Streams(group) => std::mem::take(&mut group.membership),
            _ if topology.is_none() => return,
            Group::Consumer(group) => std::mem::take(group),
            Group::Classic(_) | Group::Share(_) => ConsumerGroup::new(id),
        };
        *self = match topology {
            Some(topology) => Group::Streams(StreamsGroup::new(membership, topology).into()),
            None => Group::Consumer(membership),
        };
    }
}
