//! A queue's open records, and which of them an earlier record of their key holds up.

use std::ops::Range;

use super::keys::Keys;
use super::runs::{Attempts, Run, Runs, Status, each_offset};
use crate::base::types::Offset;

/// No more records are opened beyond this many runs, which leaves a save of all of them within
/// one batch.
const MAX_RUNS: usize = 400_000;
/// The records whose keys are remembered count as half a run each.
const KEYS_PER_RUN: usize = 2;
/// The memory of a run, in its three trees.
const RUN_BYTES: usize = 192;

pub struct OpenRecords {
    pub runs: Runs,
    /// `None` unless the group keeps keys in order.
    keys: Option<Keys>,
    /// What was taken in before the queue was loaded, and has not been read again since. The keys
    /// of these records are unknown.
    unread: Range<Offset>,
}

impl OpenRecords {
    /// The `saved` runs that lie before `end`.
    pub fn new(saved: Vec<Run>, end: Offset, is_ordered: bool) -> OpenRecords {
        let mut runs = Runs::default();
        for mut run in saved {
            if is_ordered && run.status == Status::Ready {
                run.status = Status::Blocked;
            }
            runs.insert(run);
        }
        runs.clear(&(end..Offset(i64::MAX)));
        OpenRecords { runs, keys: is_ordered.then(Keys::default), unread: Offset(0)..end }
    }

    pub fn is_ordered(&self) -> bool {
        self.keys.is_some()
    }

    pub fn bytes(&self) -> usize {
        self.runs.len() * RUN_BYTES + self.keys.as_ref().map_or(0, Keys::bytes)
    }

    /// Whether it may open more records. Without `has_memory` it keeps to twice its `window`.
    pub fn has_room(&self, has_memory: bool, window: usize) -> bool {
        let size = self.runs.len() + self.keys.as_ref().map_or(0, Keys::len) / KEYS_PER_RUN;
        size < if has_memory { MAX_RUNS } else { 2 * window }
    }

    pub fn unread(&self) -> Range<Offset> {
        self.unread.clone()
    }

    /// Notes that the keys of all unfinished records before `end` have been added.
    pub fn on_read_again(&mut self, end: Offset) {
        let start = std::mem::replace(&mut self.unread.start, end);
        self.unblock(&(start..end));
    }

    /// Adds the key of an unfinished record that comes after all others.
    pub fn add_key(&mut self, key: u64, offset: Offset) {
        self.keys.iter_mut().for_each(|keys| keys.push(key, offset));
    }

    /// Makes records ready, apart from those that their key holds up.
    pub fn make_ready(&mut self, offsets: Range<Offset>, attempts: Attempts) {
        let Some(keys) = &self.keys else {
            return self.runs.set(Run { offsets, status: Status::Ready, attempts });
        };
        let is_blocked = |it: &Offset| self.unread.contains(it) || keys.is_blocked(*it);
        let mut start = offsets.start;
        while start < offsets.end {
            let first = is_blocked(&start);
            let status = if first { Status::Blocked } else { Status::Ready };
            let other = each_offset(&(start..offsets.end)).find(|it| is_blocked(it) != first);
            let end = other.unwrap_or(offsets.end);
            self.runs.set(Run { offsets: start..end, status, attempts });
            start = end;
        }
    }

    fn unblock(&mut self, offsets: &Range<Offset>) {
        for run in self.runs.within(offsets).into_iter().filter(|it| it.status == Status::Blocked) {
            self.make_ready(run.offsets, run.attempts);
        }
    }

    /// Lets the next record of each of these records' keys go.
    pub fn release_keys(&mut self, offsets: &Range<Offset>) {
        for offset in each_offset(offsets) {
            let Some(keys) = &mut self.keys else { return };
            if let Some(next) = keys.remove(offset) {
                self.unblock(&(next..next + 1));
            }
        }
    }

    pub fn finish(&mut self, offsets: &Range<Offset>) {
        self.runs.clear(offsets);
        self.release_keys(offsets);
    }
}
