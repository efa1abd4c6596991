//! What members and time do to a queue. There is no I/O here, and the caller supplies the time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::intake::Intake;
use super::open::OpenRecords;
use super::position::Position;
use super::runs::{Attempts, Cause, MemberKey, Run, Runs, Status, Totals};
use crate::base::types::{Offset, Timestamp};
use crate::settings::ShareSettings;

/// A record that has gone unanswered is delivered alone once it has failed this often.
const SUSPECT_AFTER: u16 = 2;

/// How long a record waits that a departing member gives up. Workers that stop together would
/// otherwise pass it among them until it is out of attempts.
fn wait_after_departure(deliveries: u16) -> Duration {
    deliveries.checked_sub(2).map_or(Duration::ZERO, |it| Duration::from_secs(1 << it.min(2)))
}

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
    pub open: OpenRecords,
    /// The members that the partition is assigned to.
    pub sharers: usize,
    /// See [`Intake::expected`].
    expected: i64,
    /// The last record that each member got alone. It may have answered since.
    alone: BTreeMap<MemberKey, Offset>,
}

impl State {
    /// `keeps_locks` is whether the members that held records may still acknowledge them.
    pub fn new(
        settings: ShareSettings,
        position: Position,
        saved: Vec<Run>,
        keeps_locks: bool,
    ) -> State {
        let open = OpenRecords::new(saved, position.next, settings.key_order);
        let (expected, alone) = (position.delayed, BTreeMap::new());
        let mut state = State { settings, position, open, sharers: 0, expected, alone };
        let lost = state.runs().acquired().filter(|_| !keeps_locks).map(|(run, _)| run.clone());
        Vec::from_iter(lost).into_iter().for_each(|run| state.undo_delivery(run));
        state.intake().pass_again(Offset(0));
        state
    }

    pub fn runs(&self) -> &Runs {
        &self.open.runs
    }

    pub fn intake(&mut self) -> Intake<'_> {
        Intake { position: &mut self.position, open: &mut self.open, expected: &mut self.expected }
    }

    fn give_up(&mut self, run: Run, cause: Cause) {
        self.open.runs.set(Run { status: Status::Dying(cause), ..run.clone() });
        self.open.release_keys(&run.offsets);
    }

    /// Ends an attempt that has failed. The next comes after `wait`.
    fn fail(&mut self, run: Run, went_unanswered: bool, now: Timestamp, wait: Duration) {
        let attempts = Attempts { went_unanswered, ..run.attempts };
        if usize::from(attempts.deliveries) >= self.settings.max_deliveries {
            self.give_up(run, Cause::OutOfAttempts)
        } else if wait.is_zero() {
            self.open.make_ready(run.offsets, attempts)
        } else {
            let status = Status::Waiting(Timestamp(now.0.saturating_add(wait.as_millis() as i64)));
            self.open.runs.set(Run { status, attempts, ..run })
        }
    }

    fn undo_delivery(&mut self, Run { offsets, attempts, .. }: Run) {
        self.open.make_ready(
            offsets,
            Attempts { deliveries: attempts.deliveries.saturating_sub(1), ..attempts },
        );
    }

    /// Ends the locks and the waits that are over.
    pub fn on_time(&mut self, now: Now) {
        while let Some((run, _)) =
            { self.runs().acquired().next() }.filter(|it| it.1 <= now.instant)
        {
            let wait = self.settings.backoff_after(run.attempts.deliveries);
            self.fail(run.clone(), true, now.wall, wait);
        }
        while let Some((run, _)) = self.runs().first_waiting().filter(|it| it.1 <= now.wall) {
            self.open.make_ready(run.offsets.clone(), run.attempts);
        }
    }

    /// How many more records the member may hold. Each has an equal part of the window.
    pub fn allowance(&self, member: MemberKey) -> i64 {
        let Totals { ready, acquired, .. } = self.runs().totals();
        // Few keys allow few records in flight, and one member must not get them all.
        let open = if self.open.is_ordered() { (ready + acquired) as usize } else { usize::MAX };
        let part = self.settings.window.min(open).div_ceil(self.sharers.max(1)) as i64;
        let held = self.runs().held_by(member);
        // A client that fetches ahead must not get a record beside one that goes alone.
        let is_next_alone =
            || self.runs().first_ready().is_some_and(|it| self.goes_alone(it.attempts));
        if held > 0
            && (self.alone.get(&member).is_some_and(|it| self.holds(member, *it))
                || is_next_alone())
        {
            return 0;
        }
        (part - held).min(self.free_places()).max(0)
    }

    fn holds(&self, member: MemberKey, offset: Offset) -> bool {
        self.runs().at(offset).is_some_and(|run| run.is_held_by(member))
    }

    /// How long ago the member last got or renewed a record, if it still holds any.
    pub fn holding_for(&self, member: MemberKey, now: Instant) -> Option<Duration> {
        Some(self.settings.lock.saturating_sub(self.runs().locked_until(member)? - now))
    }

    pub fn free_places(&self) -> i64 {
        self.settings.window as i64 - self.runs().totals().acquired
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
        while let Some(run) = self.runs().first_ready().filter(|_| wanted.records > 0) {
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
            if is_alone {
                let runs = &self.open.runs;
                self.alone.retain(|member, _| runs.held_by(*member) > 0);
                self.alone.insert(member, start);
            }
            acquired.push(Acquired { offsets: run.offsets.clone(), deliveries });
            self.open.runs.set(run);
        }
        acquired
    }

    fn held(&self, member: MemberKey, offsets: &Range<Offset>) -> Vec<Run> {
        let mut runs = self.runs().within(offsets);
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
            self.open.runs.set(Run { status: Status::Waiting(until), ..run });
        }
    }

    /// Finishes records that the log no longer has.
    pub fn on_missing(&mut self, offsets: &Range<Offset>) {
        for run in self.runs().within(offsets).into_iter().filter(|it| !it.is_dying()) {
            self.position.removed += run.len();
            self.open.finish(&run.offsets);
        }
    }

    /// Finishes the records before the log's start, apart from those that a member holds. Says
    /// whether there were any.
    pub fn on_log_start(&mut self, start: Offset) -> bool {
        let mut gone = self.runs().within(&(Offset(0)..start));
        gone.retain(|it| matches!(it.status, Status::Ready | Status::Waiting(_)));
        gone.iter().for_each(|it| self.on_missing(&it.offsets));
        !gone.is_empty()
    }

    /// Applies acknowledgements that do not overlap: all of them, or none if the member does not
    /// hold one of their records. The error says why.
    pub fn acknowledge(
        &mut self,
        member: MemberKey,
        acknowledgements: &[Acknowledgement],
        is_leaving: bool,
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
                Verdict::Accept => self.open.finish(&run.offsets),
                Verdict::Release => {
                    let deliveries = run.attempts.deliveries;
                    let least =
                        if is_leaving { wait_after_departure(deliveries) } else { Duration::ZERO };
                    self.fail(
                        run,
                        false,
                        now.wall,
                        self.settings.backoff_after(deliveries).max(least),
                    )
                }
                Verdict::Reject | Verdict::Gap => self.give_up(run, Cause::Rejected),
                Verdict::Renew => self.open.runs.set(Run { status: renewed, ..run }),
            }
        }
        Ok(())
    }

    /// Ends the attempts of a member that has gone.
    pub fn release_all(&mut self, member: MemberKey, now: Timestamp) {
        let held = self.runs().acquired().map(|(run, _)| run).filter(|run| run.is_held_by(member));
        for run in Vec::from_iter(held.cloned()) {
            let wait = wait_after_departure(run.attempts.deliveries);
            self.fail(run, true, now, wait);
        }
    }

    /// Finishes records that were given up. `is_kept` is whether the dead-letter topic has them.
    pub fn finish_dead(&mut self, offsets: &Range<Offset>, is_kept: bool) {
        let count =
            if is_kept { &mut self.position.dead_lettered } else { &mut self.position.dropped };
        *count += offsets.end - offsets.start;
        self.open.runs.clear(offsets);
    }

    /// No record before this is unfinished.
    pub fn first_unfinished(&self) -> Offset {
        let open = self.runs().from(Offset(0)).next().map(|run| run.offsets.start);
        open.into_iter()
            .chain(self.position.next_delayed(Offset(0)))
            .fold(self.position.next, Offset::min)
    }
}
