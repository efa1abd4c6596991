//! What each event does to a queue. There is no I/O here, and the caller supplies the time.

use std::ops::Range;
use std::time::Instant;

use super::keys::Keys;
use super::position::{Due, Position};
use super::runs::{Attempts, Cause, MemberKey, Run, Runs, Status, each_offset, extend_ranges};
use crate::base::record::{Batch, BatchError, Keyed};
use crate::base::types::{Offset, Timestamp};
use crate::settings::ShareSettings;

/// No more records are opened beyond this many runs, so that any save fits in one batch.
const MAX_RUNS: usize = 400_000;
/// The records whose keys are remembered count as half a run each.
const KEYS_PER_RUN: usize = 2;
/// The memory of a run, in its three trees.
const RUN_BYTES: usize = 192;
/// A record that has gone unanswered is delivered alone once it has failed this often.
const SUSPECT_AFTER: u16 = 2;

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    Release,
    Reject,
    Renew,
    /// The consumer found no record there. If there is one, that rejects it.
    Gap,
}

pub type Acknowledgement = (Range<Offset>, Verdict);

/// What a fetch still has room for.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub records: i64,
    pub bytes: usize,
    /// Less than about this is not delivered, unless it is all that the member may have.
    pub min_bytes: usize,
    /// Whether `records` may be exceeded to reach the end of a batch.
    pub whole_batches: bool,
    /// Whether the fetch has no record yet.
    pub is_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<Offset>,
    pub deliveries: u16,
}

pub struct State {
    pub settings: ShareSettings,
    pub position: Position,
    pub runs: Runs,
    /// The members that the partition is assigned to.
    pub sharers: usize,
    keys: Keys,
    /// What was looked at before the queue was loaded, and has not been read again since.
    unchecked: Range<Offset>,
    /// The delayed records that are expected there.
    unfound: i64,
}

impl State {
    /// `keeps_locks` is whether the members that held records may still acknowledge them.
    pub fn new(
        settings: ShareSettings,
        position: Position,
        saved: Vec<Run>,
        keeps_locks: bool,
    ) -> State {
        let (unchecked, unfound) = (Offset(0)..position.next, position.delayed);
        let (runs, keys, sharers) = Default::default();
        let mut state = State { settings, position, runs, sharers, keys, unchecked, unfound };
        saved.iter().for_each(|run| state.runs.insert(run.clone()));
        state.runs.clear(&(state.position.next..Offset(i64::MAX)));
        for run in state.runs.within(&state.unchecked) {
            match run.status {
                Status::Ready if state.settings.key_order => {
                    state.runs.set(Run { status: Status::Blocked, ..run })
                }
                Status::Acquired(..) if !keeps_locks => state.undo_delivery(run),
                _ => {}
            }
        }
        state.pass_checked(Offset(0));
        state
    }

    pub fn bytes(&self) -> usize {
        self.runs.len() * RUN_BYTES + self.keys.bytes()
    }

    /// Whether it may open more records. Without `has_memory` it keeps to twice its window.
    pub fn has_room(&self, has_memory: bool) -> bool {
        let size = self.runs.len() + self.keys.len() / KEYS_PER_RUN;
        size < if has_memory { MAX_RUNS } else { 2 * self.settings.window }
    }

    /// Makes records ready, apart from those that their key holds up.
    fn open(&mut self, offsets: Range<Offset>, attempts: Attempts) {
        if !self.settings.key_order {
            return self.runs.set(Run { offsets, status: Status::Ready, attempts });
        }
        let mut start = offsets.start;
        while start < offsets.end {
            let is_blocked = |it: &Offset| self.unchecked.contains(it) || self.keys.is_blocked(*it);
            let status = if is_blocked(&start) { Status::Blocked } else { Status::Ready };
            let other =
                each_offset(&(start..offsets.end)).find(|it| is_blocked(it) != is_blocked(&start));
            let end = other.unwrap_or(offsets.end);
            self.runs.set(Run { offsets: start..end, status, attempts });
            start = end;
        }
    }

    fn unblock(&mut self, offsets: &Range<Offset>) {
        for run in self.runs.within(offsets).into_iter().filter(|it| it.status == Status::Blocked) {
            self.open(run.offsets, run.attempts);
        }
    }

    /// Lets the next record of each of these records' keys go.
    fn release_keys(&mut self, offsets: &Range<Offset>) {
        if !self.settings.key_order {
            return;
        }
        for offset in each_offset(offsets) {
            if let Some(next) = self.keys.remove(offset) {
                self.unblock(&(next..next + 1));
            }
        }
    }

    fn finish(&mut self, offsets: &Range<Offset>) {
        self.runs.clear(offsets);
        self.release_keys(offsets);
    }

    fn give_up(&mut self, run: Run, cause: Cause) {
        self.runs.set(Run { status: Status::Dying(cause), ..run.clone() });
        self.release_keys(&run.offsets);
    }

    /// Ends an attempt that has failed. `now` is `None` if the next need not wait.
    fn fail(&mut self, run: Run, went_unanswered: bool, now: Option<Timestamp>) {
        let attempts = Attempts { went_unanswered, ..run.attempts };
        let wait = self.settings.backoff_after(attempts.deliveries).as_millis() as i64;
        match now.filter(|_| wait > 0) {
            _ if usize::from(attempts.deliveries) >= self.settings.max_deliveries => {
                self.give_up(run, Cause::OutOfAttempts)
            }
            Some(now) => {
                let status = Status::Waiting(Timestamp(now.0.saturating_add(wait)));
                self.runs.set(Run { status, attempts, ..run })
            }
            None => self.open(run.offsets, attempts),
        }
    }

    fn undo_delivery(&mut self, Run { offsets, attempts, .. }: Run) {
        self.open(
            offsets,
            Attempts { deliveries: attempts.deliveries.saturating_sub(1), ..attempts },
        );
    }

    /// Takes in the batch at the position, and adds its delayed records to `delayed`.
    pub fn take_in(
        &mut self,
        batch: &Batch,
        now: Timestamp,
        delayed: &mut Vec<Due>,
    ) -> Result<(), BatchError> {
        let header = &batch.header;
        let offsets = self.position.next.max(header.base_offset())..header.next_offset();
        let is_whole = header.record_count() > header.last_offset_delta();
        let mut opened = Vec::new();
        if is_whole && !header.has_delays() && !self.settings.key_order {
            extend_ranges(&mut opened, offsets.clone());
        } else {
            // Nothing changes unless the whole batch can be read.
            let mut records = Vec::new();
            let is_ordered = self.settings.key_order;
            batch.each_key(|it| records.push(Outline::of(&it, header.has_delays(), is_ordered)))?;
            records.retain(|it| offsets.contains(&it.offset));
            self.count_gaps(&offsets, &records);
            let before = delayed.len();
            for Outline { offset, key, due } in records {
                key.inspect(|key| self.keys.push(*key, offset));
                match due {
                    Some(due) if self.position.is_ahead(due) => delayed.push(due),
                    // An earlier leader's clock was ahead of this one's.
                    Some(Due { time, .. }) if time > now => {
                        let (status, attempts) = (Status::Waiting(time), Attempts::default());
                        self.runs.set(Run { offsets: offset..offset + 1, status, attempts })
                    }
                    _ => extend_ranges(&mut opened, offset..offset + 1),
                }
            }
            if let Some(latest) = delayed[before..].iter().max() {
                self.position.on_delayed(offsets.clone(), delayed.len() - before, *latest);
            }
        }
        opened.into_iter().for_each(|it| self.open(it, Attempts::default()));
        self.position.next = offsets.end;
        Ok(())
    }

    fn count_gaps(&mut self, offsets: &Range<Offset>, records: &[Outline]) {
        let from = offsets.start.max(self.position.began_at).min(offsets.end);
        let present = records.iter().filter(|it| it.offset >= from).count();
        self.position.removed += offsets.end - from - present as i64;
    }

    /// Moves the position up to the log's start.
    pub fn pass_removed(&mut self, start: Offset) {
        self.position.removed += (start - self.position.next).max(0);
        self.position.next = self.position.next.max(start);
    }

    /// Where the log must be read again, if the index or the keys are not whole yet.
    pub fn next_unchecked(&self) -> Option<Offset> {
        Some(self.unchecked.start).filter(|_| !self.unchecked.is_empty())
    }

    /// As [`State::take_in`], for a batch that is read again.
    pub fn recheck(&mut self, batch: &Batch, delayed: &mut Vec<Due>) -> Result<(), BatchError> {
        let (has_delays, is_ordered, mut records) =
            (batch.header.has_delays(), self.settings.key_order, Vec::new());
        if has_delays || is_ordered {
            batch.each_key(|it| records.push(Outline::of(&it, has_delays, is_ordered)))?;
        }
        records.retain(|it| self.unchecked.contains(&it.offset));
        for Outline { offset, key, due } in records {
            let is_spanned = || self.position.next_delayed(offset) == Some(offset);
            let due = due.filter(|due| self.position.is_ahead(*due) && is_spanned());
            let is_open =
                || self.runs.at(offset).is_some_and(|it| !matches!(it.status, Status::Dying(_)));
            if let Some(key) = key.filter(|_| due.is_some() || is_open()) {
                self.keys.push(key, offset);
            }
            self.unfound -= i64::from(due.is_some());
            delayed.extend(due);
        }
        self.pass_checked(batch.header.next_offset());
        Ok(())
    }

    /// Notes that the log has been read again up to `end`, and skips what need not be.
    pub fn pass_checked(&mut self, end: Offset) {
        let (from, end) = (self.unchecked.start, end.max(self.unchecked.start));
        let open = self.runs.from(end).next().filter(|_| self.settings.key_order);
        let needed = open
            .map(|run| run.offsets.start.max(end))
            .into_iter()
            .chain(self.position.next_delayed(end));
        self.unchecked.start = needed.fold(self.unchecked.end, Offset::min);
        self.unblock(&(from..self.unchecked.start));
        if self.unchecked.is_empty() {
            self.position.on_recounted(std::mem::take(&mut self.unfound));
        }
    }

    /// Opens the index's earliest record.
    pub fn on_due(&mut self, due: Due) {
        self.position.on_taken(due);
        self.open(due.offset..due.offset + 1, Attempts::default());
    }

    /// Ends the locks and the waits that are over.
    pub fn on_time(&mut self, now: Now) {
        while let Some((run, _)) = { self.runs.acquired().next() }.filter(|it| it.1 <= now.instant)
        {
            self.fail(run.clone(), true, Some(now.wall));
        }
        while let Some((run, _)) = self.runs.first_waiting().filter(|it| it.1 <= now.wall) {
            self.open(run.offsets.clone(), run.attempts);
        }
    }

    /// How many more records the member may hold. Each has an equal part of the window.
    pub fn allowance(&self, member: MemberKey) -> i64 {
        let part = self.settings.window.div_ceil(self.sharers.max(1)) as i64;
        (part - self.runs.held_by(member)).min(self.free_places()).max(0)
    }

    pub fn free_places(&self) -> i64 {
        self.settings.window as i64 - self.runs.totals().acquired
    }

    /// A record that may be what makes consumers fail takes no others down with it.
    fn goes_alone(&self, Attempts { deliveries, went_unanswered }: Attempts) -> bool {
        let is_last = usize::from(deliveries) + 1 >= self.settings.max_deliveries;
        is_last || (went_unanswered && deliveries >= SUSPECT_AFTER)
    }

    /// Locks the first ready records for a member, and takes them off `wanted`. `batch_end` gives
    /// the end of the batch that has an offset, if that is known.
    pub fn acquire(
        &mut self,
        member: MemberKey,
        wanted: &mut Wanted,
        now: Instant,
        batch_end: impl Fn(Offset) -> Option<Offset>,
    ) -> Vec<Acquired> {
        let (status, mut acquired) =
            (Status::Acquired(now + self.settings.lock, member), Vec::new());
        while let Some(run) = self.runs.first_ready().filter(|_| wanted.records > 0) {
            let (Range { start, end }, is_alone) =
                (run.offsets.clone(), self.goes_alone(run.attempts));
            let enough = start + wanted.records;
            let rounded = batch_end(enough + -1).filter(|_| wanted.whole_batches).unwrap_or(enough);
            let most = if is_alone { i64::from(wanted.is_first) } else { rounded - start };
            let offsets = start..end.min(start + most.min(self.allowance(member)));
            if offsets.is_empty() {
                break;
            }
            let deliveries = run.attempts.deliveries + 1;
            let run = Run { offsets, status, attempts: Attempts { deliveries, ..run.attempts } };
            wanted.records = if is_alone { 0 } else { wanted.records - run.len() };
            wanted.is_first = false;
            acquired.push(Acquired { offsets: run.offsets.clone(), deliveries });
            self.runs.set(run);
        }
        acquired
    }

    fn held(&self, member: MemberKey, offsets: &Range<Offset>) -> Vec<Run> {
        let mut runs = self.runs.within(offsets);
        runs.retain(|run| run.is_held_by(member));
        runs
    }

    /// Takes back records that were not sent after all. They wait `until` then, if it is given.
    pub fn give_back(
        &mut self,
        member: MemberKey,
        offsets: &Range<Offset>,
        until: Option<Timestamp>,
    ) {
        for mut run in self.held(member, offsets) {
            let Some(until) = until else {
                self.undo_delivery(run);
                continue;
            };
            run.attempts.deliveries -= 1;
            self.runs.set(Run { status: Status::Waiting(until), ..run });
        }
    }

    /// Finishes records that the log no longer has.
    pub fn on_missing(&mut self, offsets: &Range<Offset>) {
        for run in self
            .runs
            .within(offsets)
            .into_iter()
            .filter(|it| !matches!(it.status, Status::Dying(_)))
        {
            self.position.removed += run.len();
            self.finish(&run.offsets);
        }
    }

    /// Applies acknowledgements that do not overlap: all of them, or none if the member does not
    /// hold one of their records. The error says why.
    pub fn acknowledge(
        &mut self,
        member: MemberKey,
        acknowledgements: &[Acknowledgement],
        now: Now,
    ) -> Result<(), &'static str> {
        let mut verdicts = Vec::new();
        for (offsets, verdict) in acknowledgements {
            let held = self.held(member, offsets);
            if *verdict != Verdict::Gap
                && held.iter().map(Run::len).sum::<i64>() != offsets.end - offsets.start
            {
                return Err("the member does not hold the record; its lock may have run out");
            } else if *verdict == Verdict::Renew && !self.settings.allows_renewal {
                return Err("the group cannot renew locks; set share.renew.acknowledge.enable");
            }
            verdicts.extend(held.into_iter().map(|run| (run, *verdict)));
        }
        let renewed = Status::Acquired(now.instant + self.settings.lock, member);
        for (run, verdict) in verdicts {
            match verdict {
                Verdict::Accept => self.finish(&run.offsets),
                Verdict::Release => self.fail(run, false, Some(now.wall)),
                Verdict::Reject | Verdict::Gap => self.give_up(run, Cause::Rejected),
                Verdict::Renew => self.runs.set(Run { status: renewed, ..run }),
            }
        }
        Ok(())
    }

    /// Ends the attempts of a member that has gone.
    pub fn release_all(&mut self, member: MemberKey) {
        let held = self.runs.acquired().map(|(run, _)| run).filter(|run| run.is_held_by(member));
        for run in Vec::from_iter(held.cloned()) {
            self.fail(run, true, None);
        }
    }

    /// Finishes records that were given up. `is_kept` is whether the dead-letter topic has them.
    pub fn bury(&mut self, offsets: &Range<Offset>, is_kept: bool) {
        let count =
            if is_kept { &mut self.position.dead_lettered } else { &mut self.position.dropped };
        *count += offsets.end - offsets.start;
        self.runs.clear(offsets);
    }

    /// No record before this is unfinished.
    pub fn first_unfinished(&self) -> Offset {
        let open = self.runs.from(Offset(0)).next().map(|run| run.offsets.start);
        open.into_iter()
            .chain(self.position.next_delayed(Offset(0)))
            .fold(self.position.next, Offset::min)
    }
}

/// What a queue needs to know of a record.
struct Outline {
    offset: Offset,
    key: Option<u64>,
    due: Option<Due>,
}

impl Outline {
    fn of(record: &Keyed, has_delays: bool, is_ordered: bool) -> Outline {
        let (offset, time) = (record.offset, has_delays.then(|| record.due()).flatten());
        let key = record.key.filter(|_| is_ordered).map(Keys::hash);
        Outline { offset, key, due: time.map(|time| Due { time, offset }) }
    }
}
