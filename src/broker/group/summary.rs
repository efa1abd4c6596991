//! What can be said of a group under either protocol.

use std::collections::HashSet;

/// Any text of up to 32,767 bytes.
pub type GroupId = std::sync::Arc<str>;

/// A group, as ListGroups shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: GroupId,
    pub protocol_type: String,
    pub state: &'static str,
    pub kind: &'static str,
}

/// The topics whose offsets a group's members are using.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscribed {
    Topics(HashSet<String>),
    /// The members are consumers whose subscriptions cannot be read, so any topic may be in use.
    Unknown,
    /// The members are not consumers.
    Opaque,
}

impl Subscribed {
    pub fn may_include(&self, topic: &str) -> bool {
        let Subscribed::Topics(topics) = self else { return true };
        topics.contains(topic)
    }
}
