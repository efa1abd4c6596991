//! How Produce and Fetch refer to a topic.

use kafka_protocol::protocol::StrBytes;

use crate::base::types::TopicId;

/// A topic's name, or from version 13 of both APIs its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    /// A decoded name is a slice of its request, and keeps all of it in memory.
    Name(StrBytes),
    Id(TopicId),
}

impl TopicRef {
    /// The first version of Produce and of Fetch that has ids.
    pub const FIRST_VERSION_WITH_IDS: i16 = 13;
}
