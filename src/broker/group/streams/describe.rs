//! What operators see of a Streams group.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{StreamsGroup, TaskOffsets, Topology};
use crate::broker::group::consumer::{Epochs, GroupError, Member};
use crate::broker::group::{Group, Groups, Listing};

pub struct Description {
    pub state: &'static str,
    pub epochs: Epochs,
    pub topology: Arc<Topology>,
    /// The partitions of each internal topic, once they are known.
    pub sizes: BTreeMap<String, u32>,
    pub members: BTreeMap<String, Member>,
    pub reported: BTreeMap<String, [TaskOffsets; 2]>,
}

impl Groups {
    pub fn describe_streams(&self, id: &str) -> Result<Description, GroupError> {
        match self.get(id) {
            Some(Group::Streams(group)) => Ok(Description {
                state: group.state(),
                epochs: group.membership.described_epochs(),
                topology: group.topology().clone(),
                sizes: group.layout().map(|layout| layout.sizes.clone()).unwrap_or_default(),
                members: group.membership.members().clone(),
                reported: group.reported().clone(),
            }),
            Some(_) => Err(GroupError::DescribedElsewhere(id.into())),
            None => Err(GroupError::UnknownGroup(id.into())),
        }
    }
}

impl StreamsGroup {
    /// Kafka's name for the state.
    fn state(&self) -> &'static str {
        if self.membership.members().is_empty() {
            "Empty"
        } else if self.layout().is_none_or(|layout| layout.problem.is_some()) {
            "NotReady"
        } else if self.is_delayed() {
            "Assigning"
        } else {
            self.membership.state()
        }
    }

    pub fn listing(&self) -> Listing {
        let (id, state) = (self.membership.id.clone(), self.state());
        Listing { id, protocol_type: "streams".into(), state, kind: "streams" }
    }
}
