//! Kafka's quotas.

use serde::{Deserialize, Serialize};

/// Whom a quota is for. At least one part is there.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Name>,
    pub client: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Name {
    /// Each one that has no quota of its own.
    Default,
    Is(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    Produce,
    Fetch,
    Request,
}

impl Rate {
    pub const ALL: [Rate; 3] = [Rate::Produce, Rate::Fetch, Rate::Request];

    pub fn key(self) -> &'static str {
        match self {
            Rate::Produce => "producer_byte_rate",
            Rate::Fetch => "consumer_byte_rate",
            Rate::Request => "request_percentage",
        }
    }
}

/// Bytes a second, or hundredths of a core. It is positive and finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit(pub f64);

impl Eq for Limit {}
