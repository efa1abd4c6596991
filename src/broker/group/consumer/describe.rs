//! What operators see of a group.

use std::collections::BTreeMap;

use super::{Assignor, ConsumerGroup, Epochs, GroupError, Member, target};
use crate::broker::group::{Group, Groups, Listing};

pub struct Description {
    pub state: &'static str,
    pub epochs: Epochs,
    pub assignor: Assignor,
    pub members: BTreeMap<String, Member>,
}

impl Groups {
    pub fn describe_consumers(&self, id: &str) -> Result<Description, GroupError> {
        match self.get(id) {
            Some(Group::Consumer(group)) => Ok(group.describe()),
            Some(_) => Err(GroupError::DescribedElsewhere(id.into())),
            None => Err(GroupError::UnknownGroup(id.into())),
        }
    }
}

impl ConsumerGroup {
    pub fn describe(&self) -> Description {
        Description {
            state: self.state(),
            epochs: self.described_epochs(),
            assignor: target::preferred_assignor(self.members()),
            members: self.members().clone(),
        }
    }

    /// An empty group needs no assignment, so it counts as having the latest.
    pub fn described_epochs(&self) -> Epochs {
        let epochs = self.epochs();
        if self.members().is_empty() {
            Epochs { assignment: epochs.group, ..epochs }
        } else {
            epochs
        }
    }

    /// Kafka's name for the state.
    pub fn state(&self) -> &'static str {
        let Epochs { group, assignment } = self.epochs();
        if self.members().is_empty() {
            "Empty"
        } else if group != assignment {
            "Assigning"
        } else if self.members().values().all(|member| member.has_reached(assignment)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn listing(&self) -> Listing {
        let (id, state) = (self.id.clone(), self.state());
        Listing { id, protocol_type: "consumer".into(), state, kind: "consumer" }
    }
}
