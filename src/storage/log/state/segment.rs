//! What is known of one segment, and points in a log.

use bytes::BufMut;

use super::codec::Fields;
use crate::base::types::{FilePosition, Offset, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub base: Offset,
    pub end: FilePosition,
    pub max_timestamp: Timestamp,
    /// The broker's time at the first and the last append.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// How often it has been compacted.
    pub rewrites: u32,
}

impl Segment {
    pub fn empty(base: Offset) -> Segment {
        let none = Timestamp::NONE;
        let end = FilePosition(0);
        Segment {
            base,
            end,
            max_timestamp: none,
            first_append: none,
            last_append: none,
            rewrites: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.end == FilePosition(0)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.base.0);
        out.put_u64(self.end.0);
        for time in [self.max_timestamp, self.first_append, self.last_append] {
            out.put_i64(time.0);
        }
        out.put_u32(self.rewrites);
    }

    pub fn decode(fields: &mut Fields) -> Option<Segment> {
        Some(Segment {
            base: fields.offset()?,
            end: fields.position()?,
            max_timestamp: fields.timestamp()?,
            first_append: fields.timestamp()?,
            last_append: fields.timestamp()?,
            rewrites: fields.u32().filter(|rewrites| *rewrites < u32::MAX / 2)?,
        })
    }
}

/// Names a segment's contents in the caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentKey {
    /// Unique to a partition, and changed when it is truncated or leaves the shard.
    pub layout: u64,
    pub base: Offset,
    pub rewrites: u32,
}

/// A point in the log.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub next: Offset,
    /// The active segment, as it was then.
    pub active: Segment,
    /// The version of the latest state.
    pub version: u64,
}
