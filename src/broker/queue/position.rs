//! How far a queue has come in its log and in time. Its size does not depend on either.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::types::{LeaderEpoch, Offset, Timestamp};

/// Past this many, the two that are closest become one.
const MAX_SPANS: usize = 16;

/// A delayed record. Its fields are stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Due {
    pub time: Timestamp,
    pub offset: Offset,
}

/// Its fields are stored by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The first offset that has not been looked at.
    pub next: Offset,
    /// The last record that was taken from the index.
    taken: Option<Due>,
    /// How many records the index has.
    pub delayed: i64,
    /// The parts of the log that hold those, each with its latest record.
    spans: Vec<(Range<Offset>, Due)>,
    /// The log's end when the group began. Compaction before it is no loss to the group.
    pub began_at: Offset,
    pub dead_lettered: i64,
    /// Given up with no dead-letter topic.
    pub dropped: i64,
    /// Removed from the log before they were finished.
    pub removed: i64,
    pub owner: Owner,
}

/// Who runs a queue. Its fields are stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub epoch: LeaderEpoch,
    /// Random, for one run of a broker.
    pub process: u64,
}

impl Position {
    pub fn at(next: Offset, began_at: Offset) -> Position {
        Position { next, began_at, ..Position::default() }
    }

    /// Whether a record belongs in the index.
    pub fn is_ahead(&self, due: Due) -> bool {
        Some(due) > self.taken
    }

    /// Notes that `count` records among `offsets` have entered the index.
    pub fn on_delayed(&mut self, offsets: Range<Offset>, count: usize, latest: Due) {
        self.delayed += count as i64;
        self.spans.push((offsets, latest));
        let gap = |at: &usize| self.spans[*at].0.start - self.spans[at - 1].0.end;
        if let Some(at) =
            (1..self.spans.len()).min_by_key(gap).filter(|_| self.spans.len() > MAX_SPANS)
        {
            let ((later, due), (earlier, latest)) =
                (self.spans.remove(at), &mut self.spans[at - 1]);
            (earlier.end, *latest) = (later.end, due.max(*latest));
        }
    }

    /// Notes that the index's earliest record has left it.
    pub fn on_taken(&mut self, due: Due) {
        (self.taken, self.delayed) = (Some(due), self.delayed - 1);
        self.spans.retain(|(_, latest)| *latest > due);
    }

    /// The first offset from `from` on at which the index may have a record.
    pub fn next_delayed(&self, from: Offset) -> Option<Offset> {
        self.spans.iter().find(|(span, _)| span.end > from).map(|(span, _)| span.start.max(from))
    }

    /// Corrects `delayed` after the index was built again, and lacks what has left the log.
    pub fn on_recounted(&mut self, missing: i64) {
        self.delayed -= missing;
        self.removed += missing.max(0);
        if self.delayed == 0 {
            self.spans.clear();
        }
    }

    /// Forgets the offsets from `end` on, which the log has lost and will use again.
    pub fn truncate(&mut self, end: Offset) {
        self.next = self.next.min(end);
        self.spans.retain_mut(|(span, _)| {
            span.end = span.end.min(end);
            !span.is_empty()
        });
    }
}

#[test]
fn a_position_keeps_its_form() {
    let due = serde_json::json!({"time": 2, "offset": 3});
    crate::base::types::pinned::positional::<Position>(serde_json::json!([[
        {
            "next": 1, "taken": due, "delayed": 4, "spans": [[{"start": 5, "end": 6}, due]],
            "began_at": 7, "dead_lettered": 8, "dropped": 9, "removed": 10,
            "owner": {"epoch": 11, "process": 12},
        },
        "02 010406 08 010a0c0406 0e 10 12 14 160c",
    ]]));
}
