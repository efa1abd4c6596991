//! The topics of every simulated cluster.

use crate::testing::simulation::compacted::SETTINGS;

/// The table that holds a counter.
pub const COUNTED: &str = "counted";
/// The topics that transactions write to. The first is a table, and the second is compacted.
pub const TRANSACTIONAL: [&str; 2] = ["booked", "balances"];
const TABLE: (&str, &str) = ("corelog.table", "true");

pub type Settings = &'static [(&'static str, &'static str)];

pub const TOPICS: [(&str, u32, Settings); 7] = [
    ("plain", 2, &[("segment.bytes", "30000")]),
    ("expiring", 1, &[("segment.bytes", "8000"), ("retention.bytes", "16000")]),
    ("compacted", 1, &SETTINGS),
    ("passing", 1, &[]),
    (COUNTED, 1, &[TABLE, ("cleanup.policy", "compact"), ("segment.bytes", "2000")]),
    (TRANSACTIONAL[0], 3, &[("segment.bytes", "8000"), TABLE]),
    (TRANSACTIONAL[1], 1, &SETTINGS),
];
