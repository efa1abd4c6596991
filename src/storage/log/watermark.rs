//! What a replica stores of its place in the cluster: its high watermark, and the last leader that
//! its log agreed with.
//!
//! It follows each state in the journal, and is journaled once a second while it changes and the
//! partition is awake. It may therefore be behind after a crash, but it is never ahead.

use std::rc::Rc;

use bytes::BufMut;

use super::codec::Fields;
use super::partition::{Partition, Staged};
use crate::base::types::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Watermark {
    /// The records before this offset are committed.
    pub committed: Offset,
    /// The last epoch in which the log was known to be the leader's, or a part of it.
    pub agreed: LeaderEpoch,
}

impl Watermark {
    pub(super) const LEN: usize = 12;

    pub(super) fn to_bytes(self) -> [u8; Watermark::LEN] {
        let mut bytes = [0; Watermark::LEN];
        let mut out = &mut bytes[..];
        out.put_i64(self.committed.0);
        out.put_i32(self.agreed.0);
        bytes
    }

    pub(super) fn decode(fields: &mut Fields) -> Option<Watermark> {
        Some(Watermark { committed: fields.offset()?, agreed: LeaderEpoch(fields.i32()?) })
    }
}

impl Partition {
    /// Has the next journal frame carry the watermark, if that has changed.
    pub(super) fn save_watermark(self: &Rc<Self>) {
        let inner = &mut *self.inner.borrow_mut();
        let is_due = self.store().limits.replicated
            && inner.retired.is_none()
            && inner.replica.stored_form() != inner.state.watermark
            && !inner.staged.iter().any(|staged| matches!(staged, Staged::Watermark));
        if is_due {
            inner.staged.push_back(Staged::Watermark);
            self.offer(inner);
        }
    }
}
