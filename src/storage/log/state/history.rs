//! What a log can no longer say about its past, for tables, which answer as of earlier points.

use bytes::BufMut;

use super::{Fields, LogState};
use crate::base::types::{Offset, Timestamp};

/// Before this, compaction may have removed what a key once held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Horizon {
    pub offset: Offset,
    /// No record before it was later.
    pub time: Timestamp,
}

impl Default for Horizon {
    fn default() -> Horizon {
        Horizon { offset: Offset(0), time: Timestamp::NONE }
    }
}

/// The changes that can leave an index of a log wrong, and not just behind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rewrites {
    /// Counts the times that records were truncated, and has where the last truncation was.
    pub truncations: u32,
    pub last_truncation: Offset,
    /// Tombstones before this may be gone.
    pub swept: Offset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    horizon: Horizon,
    /// Whether a leader has sent compacted batches, and not yet said how far it has compacted.
    pub has_holes: bool,
    pub rewrites: Rewrites,
}

impl History {
    fn raise(&mut self, Horizon { offset, time }: Horizon) {
        self.horizon =
            Horizon { offset: offset.max(self.horizon.offset), time: time.max(self.horizon.time) };
    }

    /// Takes in a horizon that is past all holes.
    #[cfg(feature = "broker")]
    pub fn close_holes(&mut self, horizon: Horizon) {
        if std::mem::take(&mut self.has_holes) {
            self.raise(horizon);
        }
    }

    pub fn on_truncated(&mut self, end: Offset) {
        (self.rewrites.truncations, self.rewrites.last_truncation) =
            (self.rewrites.truncations.wrapping_add(1), end);
        self.horizon.offset = self.horizon.offset.min(end);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let Rewrites { truncations, last_truncation, swept } = self.rewrites;
        [self.horizon.offset.0, self.horizon.time.0, last_truncation.0, swept.0]
            .into_iter()
            .for_each(|it| out.put_i64(it));
        out.put_u32(truncations);
        out.put_u32(self.has_holes.into());
    }

    pub fn decode(f: &mut Fields) -> Option<History> {
        let horizon = Horizon { offset: f.offset()?, time: f.timestamp()? };
        let rewrites =
            Rewrites { last_truncation: f.offset()?, swept: f.offset()?, truncations: f.u32()? };
        Some(History { horizon, rewrites, has_holes: f.u32()? != 0 })
    }
}

impl LogState {
    pub fn horizon(&self) -> Horizon {
        match self.history.has_holes {
            true => self.horizon_at(self.next),
            false => self.history.horizon,
        }
    }

    fn horizon_at(&self, offset: Offset) -> Horizon {
        let earlier = self.spans().take_while(|(segment, _)| segment.base < offset);
        let time = earlier
            .map(|(segment, _)| segment.max_timestamp)
            .fold(self.history.horizon.time, Ord::max);
        Horizon { offset, time }
    }

    /// Notes that any record before `end` may be gone.
    pub fn pass(&mut self, end: Offset) {
        self.history.raise(self.horizon_at(end));
    }

    /// Notes that this replica has become the leader, so its log is now the one that counts.
    #[cfg(feature = "broker")]
    pub fn on_elected(&mut self) {
        self.has_gaps = false;
        // A forced leader may be a copy that was not finished.
        self.history.rewrites.swept = self.history.rewrites.swept.min(self.next);
        self.history.close_holes(self.horizon());
    }

    /// Notes that a backup is complete. No leader will say how far its original was compacted.
    #[cfg(feature = "broker")]
    pub fn on_copied(&mut self) {
        self.history.close_holes(self.horizon_at(self.next));
    }

    /// Notes that an offline repair has given up records anywhere.
    #[cfg(feature = "broker")]
    pub fn on_repair(&mut self) {
        self.history.on_truncated(Offset(0));
        self.history.rewrites.truncations = fastrand::u32(..);
        self.pass(self.next);
    }
}
