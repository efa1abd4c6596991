//! Throttling segment reads and writes in favour of commits, which wait at the drive behind all
//! that is in flight. Work is throttled only while it keeps up, so heavy loads keep their rate.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::runtime::io::{self, Signal};

/// The least that is worth a write to a segment before its checkpoint, and a turn at reading.
const STEP: usize = 256 << 10;
/// A longer commit takes the drive about as long as a step, so reads do not wait for it.
const LIGHT_COMMIT: usize = STEP / 2;
/// A read is throttled until its length, divided by this, has been committed. So each reader still
/// gains on the log's end, however many lag.
const THROTTLE_DIVISOR: usize = 2;
/// How often the queue of reads is woken in any case, which forgets those that have left it.
const COMMITS_PER_SWEEP: u64 = 64;
/// How long after a light commit another is expected.
const LULL: Duration = Duration::from_millis(20);
/// The part of the queue depth that is left to long reads while they are throttled.
const DEPTH_PER_READ: usize = 64;

pub struct IoScheduler {
    segment_writes: Cell<usize>,
    long_reads: Semaphore,
    /// Until when long reads are throttled.
    light_until: Cell<Option<Instant>>,
    is_committing: Cell<bool>,
    commits: Cell<u64>,
    committed: Signal,
    committed_bytes: Cell<usize>,
    /// Fires for each `LIGHT_COMMIT` of those bytes, so that not every commit wakes a long queue.
    advanced: Signal,
}

/// A long read's turn at the drive.
pub struct Turn<'a> {
    scheduler: &'a IoScheduler,
    /// The committed bytes at which it is no longer throttled.
    released_at: usize,
    _permit: SemaphorePermit<'a>,
}

impl IoScheduler {
    pub fn new(queue_depth: usize) -> IoScheduler {
        IoScheduler {
            segment_writes: Cell::new(0),
            long_reads: Semaphore::new(queue_depth.div_ceil(DEPTH_PER_READ)),
            light_until: Cell::new(None),
            is_committing: Cell::new(false),
            commits: Cell::new(0),
            committed: Signal::default(),
            committed_bytes: Cell::new(0),
            advanced: Signal::default(),
        }
    }

    pub fn on_commit_began(&self) {
        self.is_committing.set(true);
    }

    /// Notes a commit that has made `bytes` of records durable.
    pub fn on_committed(&self, bytes: usize) {
        if bytes > 0 {
            self.light_until.set((bytes <= LIGHT_COMMIT).then(|| io::now() + LULL));
        }
        self.is_committing.set(false);
        self.commits.set(self.commits.get() + 1);
        self.committed.notify();
        let before = self.committed_bytes.replace(self.committed_bytes.get() + bytes);
        if before % LIGHT_COMMIT + bytes >= LIGHT_COMMIT
            || self.commits.get().is_multiple_of(COMMITS_PER_SWEEP)
        {
            self.advanced.notify();
        }
    }

    pub fn on_write_began(&self) {
        self.segment_writes.set(self.segment_writes.get() + 1);
    }

    pub fn on_written(&self) {
        self.segment_writes.set(self.segment_writes.get() - 1);
    }

    /// Whether a partition writes its `pending` bytes now, without waiting for its checkpoint.
    /// Evenly loaded ones would all do so together. So they take turns, and others join in only as
    /// they fall behind.
    pub fn is_worth_writing(&self, pending: usize) -> bool {
        match self.segment_writes.get() {
            0 => pending >= STEP,
            ahead => pending >= (4 + ahead.min(4)) * STEP,
        }
    }

    /// Waits for the turn of a read of `len` bytes. `None` means that it is not throttled.
    pub async fn read_turn(&self, len: usize) -> Option<Turn<'_>> {
        let released_at = self.committed_bytes.get() + len / THROTTLE_DIVISOR;
        self.throttled_until(released_at).filter(|_| len >= STEP)?;
        let release = async {
            self.advanced.until(|| self.throttled_until(released_at).is_none()).await;
            None
        };
        let permit = or(async { self.long_reads.acquire().await.ok() }, release).await?;
        self.throttled_until(released_at)?;
        Some(Turn { scheduler: self, released_at, _permit: permit })
    }

    fn throttled_until(&self, released_at: usize) -> Option<Instant> {
        let is_held = self.committed_bytes.get() < released_at;
        self.light_until.get().filter(|until| is_held && io::now() < *until)
    }
}

impl Turn<'_> {
    /// Lets a commit that is under way end, unless it stalls, and gives the bytes to read next.
    pub async fn step(&self) -> usize {
        let Turn { scheduler, released_at, .. } = *self;
        let Some(deadline) = scheduler.throttled_until(released_at) else { return usize::MAX };
        let commits = scheduler.commits.get();
        let is_clear = || !scheduler.is_committing.get() || scheduler.commits.get() > commits;
        io::timeout_at(deadline, scheduler.committed.until(is_clear)).await;
        STEP
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;

    use super::*;
    use crate::runtime::io::simulated::Machine;

    fn scenario(scenario: impl AsyncFnOnce(&IoScheduler) + 'static) {
        Machine::new(1).run(async { scenario(&IoScheduler::new(64)).await }).unwrap();
    }

    #[test]
    fn a_partition_joins_a_write_in_flight_only_when_it_is_far_behind() {
        scenario(async |scheduler| {
            let worth = || [STEP - 1, STEP, 5 * STEP].map(|it| scheduler.is_worth_writing(it));
            assert_eq!(worth(), [false, true, true]);
            scheduler.on_write_began();
            assert_eq!(worth(), [false, false, true]);
        });
    }

    #[test]
    fn long_reads_take_turns_beside_light_commits_only() {
        scenario(async |scheduler| {
            assert!(scheduler.read_turn(STEP).await.is_none());
            scheduler.on_committed(LIGHT_COMMIT);
            let turn = scheduler.read_turn(STEP).await;
            assert!(turn.is_some() && poll_once(scheduler.read_turn(STEP)).await.is_none());
            assert!(scheduler.read_turn(STEP - 1).await.is_none());
            scheduler.on_committed(LIGHT_COMMIT + 1);
            assert!(scheduler.read_turn(STEP).await.is_none());
        });
    }

    #[test]
    fn a_throttled_read_is_released_before_the_log_outgrows_it() {
        scenario(async |scheduler| {
            scheduler.on_committed(LIGHT_COMMIT);
            let first = scheduler.read_turn(4 * STEP).await.unwrap();
            let mut second = std::pin::pin!(scheduler.read_turn(4 * STEP));
            for _ in 0..2 * STEP / LIGHT_COMMIT {
                assert!(poll_once(&mut second).await.is_none());
                assert_eq!(first.step().await, STEP);
                scheduler.on_committed(LIGHT_COMMIT);
            }
            assert!(matches!(poll_once(second).await, Some(None)));
            assert_eq!(first.step().await, usize::MAX);
        });
    }

    #[test]
    fn a_read_waits_for_one_commit_and_not_for_the_next() {
        scenario(async |scheduler| {
            scheduler.on_committed(1);
            let turn = scheduler.read_turn(STEP).await.unwrap();
            scheduler.on_commit_began();
            let mut step = std::pin::pin!(turn.step());
            assert_eq!(poll_once(&mut step).await, None);
            scheduler.on_committed(1);
            scheduler.on_commit_began();
            assert_eq!(poll_once(&mut step).await, Some(STEP));
        });
    }

    #[test]
    fn a_commit_that_never_ends_holds_reads_up_for_one_lull() {
        scenario(async |scheduler| {
            let began = io::now();
            scheduler.on_committed(1);
            let turn = scheduler.read_turn(STEP).await.unwrap();
            scheduler.on_commit_began();
            assert_eq!([turn.step().await, turn.step().await], [STEP, usize::MAX]);
            assert!(io::now() - began < 2 * LULL);
        });
    }
}
