//! What a bucket has of one partition. There is no I/O here, and the types are stored by position.
//!
//! The latest objects are described in the manifest itself, and all others in pages. A page takes
//! only objects whose transactions have all ended, so it need not change when one is aborted.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::object::{Name, Object};
use crate::base::record::BatchHeader;
use crate::base::types::{LeaderEpoch, Offset, Producer, Timestamp};
use crate::storage::log::Span;

/// What is known of a page without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub name: Name,
    pub end: Offset,
    pub objects: u32,
    pub bytes: u64,
    pub max_timestamp: Timestamp,
    /// Its first object, so that retention reads a page only when that has expired.
    pub head: Summary,
}

/// What retention needs to know of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub end: Offset,
    pub newest: Timestamp,
    pub bytes: u64,
}

/// How far the log had been compacted when it was uploaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    pub horizon: Offset,
    pub until: Offset,
    pub swept: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteLog {
    /// The first object may begin before these.
    pub offsets: Range<Offset>,
    pub pages: Vec<Page>,
    pub recent: Vec<Object>,
    /// The transactions that are open at its end, with their first offsets.
    pub open: Vec<(Producer, Offset)>,
    /// Of its last batch.
    pub last: Option<Fingerprint>,
    pub compaction: Compaction,
}

/// Tells a batch from any other that a log with another history has at its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub epoch: LeaderEpoch,
    hash: u64,
}

impl Fingerprint {
    pub fn of(header: &BatchHeader) -> Fingerprint {
        let hash = twox_hash::XxHash3_128::oneshot(header.as_bytes()) as u64;
        Fingerprint { epoch: header.leader_epoch(), hash }
    }
}

impl Summary {
    pub fn of(object: &Object) -> Summary {
        Summary { end: object.offsets.end, newest: object.newest, bytes: object.bytes() }
    }
}

impl Page {
    /// There is at least one object.
    pub fn of(name: Name, objects: &[Object]) -> Page {
        Page {
            name,
            end: objects[objects.len() - 1].offsets.end,
            objects: objects.len() as u32,
            bytes: objects.iter().map(Object::bytes).sum(),
            max_timestamp: objects
                .iter()
                .map(Object::max_timestamp)
                .fold(Timestamp::NONE, Ord::max),
            head: Summary::of(&objects[0]),
        }
    }
}

impl Compaction {
    pub fn is_past(self, other: Compaction) -> bool {
        self.horizon > other.horizon || self.until > other.until || self.swept > other.swept
    }
}

impl RemoteLog {
    pub fn empty_at(offset: Offset) -> RemoteLog {
        RemoteLog { offsets: offset..offset, ..RemoteLog::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.pages.iter().map(|it| it.bytes).chain(self.recent.iter().map(Object::bytes)).sum()
    }

    pub fn object_count(&self) -> usize {
        self.pages.iter().map(|it| it.objects as usize).sum::<usize>() + self.recent.len()
    }

    /// Every transaction before this has ended.
    pub fn stable_end(&self) -> Offset {
        self.open.iter().map(|(_, first)| *first).fold(self.offsets.end, Offset::min)
    }

    /// The page that has `offset`, or `None` if that is among the recent objects.
    pub fn page_at(&self, offset: Offset) -> Option<&Page> {
        self.pages.get(self.pages.partition_point(|it| it.end <= offset))
    }

    /// Takes in transactions whose markers come after its end.
    pub fn abort(&mut self, spans: &[Span]) {
        let Some(first) = spans.iter().map(|it| it.first).min() else { return };
        for object in self.recent.iter_mut().rev().take_while(|it| it.offsets.end > first) {
            object.late_aborts.extend(spans.iter().filter(|it| it.overlaps(&object.offsets)));
        }
    }
}
