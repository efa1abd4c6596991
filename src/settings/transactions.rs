//! The settings of transactions.

use std::time::Duration;

use super::kind::Kind;
use super::table::{Fallback, INT32, Setting};
use crate::base::types::units::{KIB, MIB, TIB};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransactionSettings {
    pub max_timeout: Duration,
    pub id_expiration: Duration,
    /// The memory of all transactional ids, or `None` to derive it from the broker's.
    pub max_bytes: Option<u64>,
    /// These two hold when the transactions' topic is created.
    pub topic_partitions: u32,
    pub topic_segment_bytes: u64,
}

pub(super) static ROWS: &[Setting] = &[
    Setting {
        key: "transaction.max.timeout.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.transactions.max_timeout),
        default: Fallback::Value("15m"),
        help: "The longest time-out that a producer may ask for its transactions.",
    },
    Setting {
        key: "transactional.id.expiration.ms",
        flag: None,
        kind: Kind::Millis(1..=INT32, |s| &mut s.transactions.id_expiration),
        default: Fallback::Value("7d"),
        help: "How long a transactional id is kept after its last transaction.",
    },
    Setting {
        key: "corelog.transactions.max.bytes",
        flag: None,
        kind: Kind::Size(64 * KIB..=TIB, |s, bytes| s.transactions.max_bytes = Some(bytes)),
        default: Fallback::Derived("a tenth of the memory"),
        help: "The memory that all transactional ids may take. Past it, new ones are refused.",
    },
    Setting {
        key: "transaction.state.log.num.partitions",
        flag: None,
        kind: Kind::Integer(1..=10_000, |s, count| s.transactions.topic_partitions = count as u32),
        default: Fallback::Value("50"),
        help: "The partitions that `__transaction_state` is created with.",
    },
    Setting {
        key: "transaction.state.log.segment.bytes",
        flag: None,
        kind: Kind::Size(MIB..=INT32, |s, bytes| s.transactions.topic_segment_bytes = bytes),
        default: Fallback::Value("16MiB"),
        help: "The segment size that `__transaction_state` is created with.",
    },
];
