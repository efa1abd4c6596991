//! What a replica stores of its place in the cluster: its high watermark, and the last leader that
//! its log agreed with.
//!
//! It follows each state in the journal, and is journaled once a second while it changes and the
//! partition is active. It may therefore be behind after a crash, but it is never ahead.

use bytes::BufMut;

use super::codec::Fields;
use crate::base::types::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Watermark {
    /// The records before this offset are committed.
    pub committed: Offset,
    /// The last epoch in which the log was known to be the leader's, or a part of it.
    pub agreed: LeaderEpoch,
}

impl Watermark {
    pub const LEN: usize = 12;

    pub fn to_bytes(self) -> [u8; Watermark::LEN] {
        let mut bytes = [0; Watermark::LEN];
        let mut out = &mut bytes[..];
        out.put_i64(self.committed.0);
        out.put_i32(self.agreed.0);
        bytes
    }

    pub fn decode(fields: &mut Fields) -> Option<Watermark> {
        Some(Watermark { committed: fields.offset()?, agreed: LeaderEpoch(fields.i32()?) })
    }
}
