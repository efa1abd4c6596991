//! A queue's open records, as runs of offsets that are in the same state.
//!
//! The runs are saved in 256 buckets, by their first offset, so a save rewrites only a few of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Bound, Range};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::keys::Keys;
use crate::base::types::{Offset, Timestamp};

/// Neighbouring offsets share a bucket.
const OFFSETS_PER_BUCKET: i64 = 1024;

/// A hash of a member's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberKey(u64);

impl MemberKey {
    pub fn of(id: &str) -> MemberKey {
        MemberKey(Keys::hash(id.as_bytes()))
    }
}

/// Append only: these are stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Rejected,
    OutOfAttempts,
}

/// Its order is used to find the runs of one kind, the earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Ready,
    Waiting(Timestamp),
    /// An earlier record of its key is not finished.
    Blocked,
    /// With the end of its lock.
    Acquired(Instant, MemberKey),
    /// It has been given up, and has yet to reach the dead-letter topic.
    Dying(Cause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub offsets: Range<Offset>,
    pub status: Status,
    pub attempts: Attempts,
}

/// Its fields are stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    /// One that is under way counts.
    pub deliveries: u16,
    /// Whether the last consumer that had it gave no answer for it.
    pub went_unanswered: bool,
}

/// Append only: these are stored by position.
#[derive(Serialize, Deserialize)]
enum StoredStatus {
    Open,
    Waiting(Timestamp),
    Acquired(MemberKey),
    Dying(Cause),
}

/// The distance from the start of the run before it in its bucket, and its length.
type StoredRun = (i64, i64, StoredStatus, Attempts);

/// How many records are in each state.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub ready: i64,
    pub waiting: i64,
    pub acquired: i64,
    pub dying: i64,
}

#[derive(Default)]
pub struct Runs {
    by_offset: BTreeMap<Offset, Run>,
    by_status: BTreeSet<(Status, Offset)>,
    by_bucket: BTreeSet<(u8, Offset)>,
    totals: Totals,
    /// How many records each member holds, and the end of the latest lock that it got.
    held: HashMap<MemberKey, (i64, Instant), foldhash::fast::FixedState>,
    unsaved: BTreeSet<u8>,
}

impl Run {
    pub fn len(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }

    pub fn is_dying(&self) -> bool {
        matches!(self.status, Status::Dying(_))
    }

    pub fn is_held_by(&self, member: MemberKey) -> bool {
        matches!(self.status, Status::Acquired(_, holder) if holder == member)
    }

    /// The runs of a saved bucket. The locks among them last until `locked_until`.
    pub fn decode(bucket: &[u8], locked_until: Instant) -> postcard::Result<Vec<Run>> {
        let mut start = Offset(0);
        let run = |(distance, len, status, attempts): StoredRun| {
            start = start + distance;
            let status = match status {
                StoredStatus::Open => Status::Ready,
                StoredStatus::Waiting(until) => Status::Waiting(until),
                StoredStatus::Acquired(member) => Status::Acquired(locked_until, member),
                StoredStatus::Dying(cause) => Status::Dying(cause),
            };
            Run { offsets: start..start + len, status, attempts }
        };
        Ok(postcard::from_bytes::<Vec<StoredRun>>(bucket)?.into_iter().map(run).collect())
    }
}

impl Runs {
    pub fn len(&self) -> usize {
        self.by_offset.len()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn held_by(&self, member: MemberKey) -> i64 {
        self.held.get(&member).map_or(0, |(count, _)| *count)
    }

    pub fn locked_until(&self, member: MemberKey) -> Option<Instant> {
        self.held.get(&member).map(|(_, until)| *until)
    }

    /// The runs that have offsets from `from` on, in their order.
    pub fn from(&self, from: Offset) -> impl Iterator<Item = &Run> {
        let first = self.at(from).map_or(from, |run| run.offsets.start);
        self.by_offset.range(first..).map(|(_, run)| run)
    }

    pub fn at(&self, offset: Offset) -> Option<&Run> {
        let (_, run) = self.by_offset.range(..=offset).next_back()?;
        run.offsets.contains(&offset).then_some(run)
    }

    /// The parts of the runs that lie in `offsets`.
    pub fn within(&self, offsets: &Range<Offset>) -> Vec<Run> {
        let cut = |run: &Run| {
            let offsets = run.offsets.start.max(offsets.start)..run.offsets.end.min(offsets.end);
            (!offsets.is_empty()).then_some(Run { offsets, ..*run })
        };
        self.from(offsets.start).map_while(cut).collect()
    }

    fn after(&self, bound: Bound<(Status, Offset)>) -> impl Iterator<Item = &Run> {
        self.by_status.range((bound, Bound::Unbounded)).map(|(_, start)| &self.by_offset[start])
    }

    pub fn first_ready(&self) -> Option<&Run> {
        self.after(Bound::Unbounded).next().filter(|run| run.status == Status::Ready)
    }

    /// The one whose wait ends first, and when it does.
    pub fn first_waiting(&self) -> Option<(&Run, Timestamp)> {
        let run = self.after(Bound::Excluded((Status::Ready, Offset(i64::MAX)))).next()?;
        if let Status::Waiting(until) = run.status { Some((run, until)) } else { None }
    }

    /// In the order in which their locks end.
    pub fn acquired(&self) -> impl Iterator<Item = (&Run, Instant)> {
        self.after(Bound::Excluded((Status::Blocked, Offset(i64::MAX)))).map_while(|run| {
            if let Status::Acquired(until, _) = run.status { Some((run, until)) } else { None }
        })
    }

    pub fn dying(&self) -> impl Iterator<Item = &Run> {
        self.after(Bound::Included((Status::Dying(Cause::Rejected), Offset(i64::MIN))))
    }

    /// Replaces whatever state the run's offsets had.
    pub fn set(&mut self, mut run: Run) {
        self.clear(&run.offsets);
        for neighbour in [run.offsets.start + -1, run.offsets.end] {
            let is_alike = |it: &&Run| (it.status, it.attempts) == (run.status, run.attempts);
            if let Some(start) = self.at(neighbour).filter(is_alike).map(|it| it.offsets.start) {
                let joined = self.remove(start).offsets;
                run.offsets = run.offsets.start.min(joined.start)..run.offsets.end.max(joined.end);
            }
        }
        self.insert(run);
    }

    pub fn clear(&mut self, offsets: &Range<Offset>) {
        let overlaps = |run: &&Run| run.offsets.start < offsets.end;
        while let Some(start) =
            { self.from(offsets.start).next() }.filter(overlaps).map(|it| it.offsets.start)
        {
            let run = self.remove(start);
            self.insert(Run { offsets: start..offsets.start, ..run });
            self.insert(Run { offsets: offsets.end..run.offsets.end, ..run });
        }
    }

    /// Adds a run that overlaps no other, unless it is empty.
    pub fn insert(&mut self, run: Run) {
        if !run.offsets.is_empty() {
            let start = run.offsets.start;
            self.count(&run, run.len());
            self.by_status.insert((run.status, start));
            self.by_bucket.insert((bucket_of(start), start));
            self.by_offset.insert(start, run);
        }
    }

    fn remove(&mut self, start: Offset) -> Run {
        let run = self.by_offset.remove(&start).expect("a run starts there");
        self.count(&run, -run.len());
        self.by_status.remove(&(run.status, start));
        self.by_bucket.remove(&(bucket_of(start), start));
        run
    }

    fn count(&mut self, run: &Run, change: i64) {
        self.unsaved.insert(bucket_of(run.offsets.start));
        match run.status {
            Status::Ready => self.totals.ready += change,
            Status::Waiting(_) | Status::Blocked => self.totals.waiting += change,
            Status::Dying(_) => self.totals.dying += change,
            Status::Acquired(until, member) => {
                self.totals.acquired += change;
                let (count, latest) = self.held.entry(member).or_insert((0, until));
                (*count, *latest) = (*count + change, until.max(*latest));
                if *count == 0 {
                    self.held.remove(&member);
                }
            }
        }
    }

    /// The buckets that have changed since the last call. An empty one is `None`.
    pub fn take_unsaved(&mut self) -> Vec<(u8, Option<Vec<u8>>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|it| (it, self.encode(it))).collect()
    }

    fn encode(&self, bucket: u8) -> Option<Vec<u8>> {
        let (starts, mut previous) =
            (self.by_bucket.range((bucket, Offset(0))..=(bucket, Offset(i64::MAX))), Offset(0));
        let runs = Vec::<StoredRun>::from_iter(starts.map(|(_, start)| {
            let run = &self.by_offset[start];
            let status = match run.status {
                Status::Ready | Status::Blocked => StoredStatus::Open,
                Status::Waiting(until) => StoredStatus::Waiting(until),
                Status::Acquired(_, member) => StoredStatus::Acquired(member),
                Status::Dying(cause) => StoredStatus::Dying(cause),
            };
            (*start - std::mem::replace(&mut previous, *start), run.len(), status, run.attempts)
        }));
        (!runs.is_empty()).then(|| postcard::to_allocvec(&runs).expect("they are plain data"))
    }
}

fn bucket_of(start: Offset) -> u8 {
    (start.0 / OFFSETS_PER_BUCKET) as u8
}

/// Adds `more` to ranges that ascend.
pub fn extend_ranges(ranges: &mut Vec<Range<Offset>>, more: Range<Offset>) {
    match ranges.last_mut() {
        _ if more.is_empty() => {}
        Some(last) if last.end == more.start => last.end = more.end,
        _ => ranges.push(more),
    }
}

pub fn each_offset(offsets: &Range<Offset>) -> impl Iterator<Item = Offset> + use<> {
    (offsets.start.0..offsets.end.0).map(Offset)
}

#[test]
fn a_bucket_keeps_its_form() {
    let attempts = serde_json::json!({"deliveries": 3, "went_unanswered": true});
    crate::base::types::pinned::positional::<StoredRun>(serde_json::json!([
        [[1, 2, "Open", attempts], "0204 00 0301"],
        [[1, 2, {"Waiting": 4}, attempts], "0204 0108 0301"],
        [[1, 2, {"Acquired": 4}, attempts], "0204 0204 0301"],
        [[1, 2, {"Dying": "Rejected"}, attempts], "0204 0300 0301"],
    ]));
}
