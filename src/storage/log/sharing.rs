//! How a lane's other work gives way to its commits, which wait at the drive behind all that is in
//! flight. It does so only while it keeps up: under a heavy load, throughput comes first.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_lite::future::or;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::runtime::io::{self, Signal};

/// The least that is worth a write to a segment before its checkpoint, and a turn at reading.
const STEP: usize = 256 << 10;
/// A longer commit takes the drive about as long as a step, so reads do not wait for it.
const LIGHT_COMMIT: usize = STEP / 2;
/// A read gives way until this part of its length has been committed. However many readers lag,
/// giving way therefore lets each of them gain on the log's end.
const PATIENCE: usize = 2;
/// How often the queue of reads is woken in any case, which forgets those that have left it.
const COMMITS_PER_SWEEP: u64 = 64;
/// How long after a light commit another is expected.
const LULL: Duration = Duration::from_millis(20);
/// The part of the queue depth that is left to long reads while they give way.
const DEPTH_PER_READ: usize = 64;

pub(super) struct Sharing {
    segment_writes: Cell<usize>,
    long_reads: Semaphore,
    /// Until when long reads give way.
    light_until: Cell<Option<Instant>>,
    is_committing: Cell<bool>,
    commits: Cell<u64>,
    committed: Signal,
    committed_bytes: Cell<usize>,
    /// Fires for each `LIGHT_COMMIT` of those bytes, so that not every commit wakes a long queue.
    advanced: Signal,
}

/// A long read's turn at the drive.
pub(super) struct Turn<'a> {
    sharing: &'a Sharing,
    /// The committed bytes at which it stops giving way.
    patient_until: usize,
    _permit: SemaphorePermit<'a>,
}

impl Sharing {
    pub fn new(queue_depth: usize) -> Sharing {
        Sharing {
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

    /// Waits for the turn of a read of `len` bytes. `None` means that it need not give way.
    pub async fn read_turn(&self, len: usize) -> Option<Turn<'_>> {
        let patient_until = self.committed_bytes.get() + len / PATIENCE;
        self.giving_way_until(patient_until).filter(|_| len >= STEP)?;
        let impatience = async {
            self.advanced.until(|| self.giving_way_until(patient_until).is_none()).await;
            None
        };
        let permit = or(async { self.long_reads.acquire().await.ok() }, impatience).await?;
        self.giving_way_until(patient_until)?;
        Some(Turn { sharing: self, patient_until, _permit: permit })
    }

    fn giving_way_until(&self, patient_until: usize) -> Option<Instant> {
        let is_patient = self.committed_bytes.get() < patient_until;
        self.light_until.get().filter(|until| is_patient && io::now() < *until)
    }
}

impl Turn<'_> {
    /// Lets a commit that is under way end, unless it stalls, and gives the bytes to read next.
    pub async fn step(&self) -> usize {
        let Turn { sharing, patient_until, .. } = *self;
        let Some(deadline) = sharing.giving_way_until(patient_until) else { return usize::MAX };
        let commits = sharing.commits.get();
        let is_clear = || !sharing.is_committing.get() || sharing.commits.get() > commits;
        io::timeout_at(deadline, sharing.committed.until(is_clear)).await;
        STEP
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;

    use super::*;
    use crate::runtime::io::simulated::Machine;

    fn story(story: impl AsyncFnOnce(&Sharing) + 'static) {
        Machine::new(1).run(async { story(&Sharing::new(64)).await }).unwrap();
    }

    #[test]
    fn a_partition_joins_a_write_in_flight_only_when_it_is_far_behind() {
        story(async |sharing| {
            let worth = || [STEP - 1, STEP, 5 * STEP].map(|it| sharing.is_worth_writing(it));
            assert_eq!(worth(), [false, true, true]);
            sharing.on_write_began();
            assert_eq!(worth(), [false, false, true]);
        });
    }

    #[test]
    fn long_reads_take_turns_beside_light_commits_only() {
        story(async |sharing| {
            assert!(sharing.read_turn(STEP).await.is_none());
            sharing.on_committed(LIGHT_COMMIT);
            let turn = sharing.read_turn(STEP).await;
            assert!(turn.is_some() && poll_once(sharing.read_turn(STEP)).await.is_none());
            assert!(sharing.read_turn(STEP - 1).await.is_none());
            sharing.on_committed(LIGHT_COMMIT + 1);
            assert!(sharing.read_turn(STEP).await.is_none());
        });
    }

    #[test]
    fn a_read_stops_giving_way_before_the_log_outgrows_it() {
        story(async |sharing| {
            sharing.on_committed(LIGHT_COMMIT);
            let first = sharing.read_turn(4 * STEP).await.unwrap();
            let mut second = std::pin::pin!(sharing.read_turn(4 * STEP));
            for _ in 0..2 * STEP / LIGHT_COMMIT {
                assert!(poll_once(&mut second).await.is_none());
                assert_eq!(first.step().await, STEP);
                sharing.on_committed(LIGHT_COMMIT);
            }
            assert!(matches!(poll_once(second).await, Some(None)));
            assert_eq!(first.step().await, usize::MAX);
        });
    }

    #[test]
    fn a_read_waits_for_one_commit_and_not_for_the_next() {
        story(async |sharing| {
            sharing.on_committed(1);
            let turn = sharing.read_turn(STEP).await.unwrap();
            sharing.on_commit_began();
            let mut step = std::pin::pin!(turn.step());
            assert_eq!(poll_once(&mut step).await, None);
            sharing.on_committed(1);
            sharing.on_commit_began();
            assert_eq!(poll_once(&mut step).await, Some(STEP));
        });
    }

    #[test]
    fn a_commit_that_never_ends_holds_reads_up_for_one_lull() {
        story(async |sharing| {
            let began = io::now();
            sharing.on_committed(1);
            let turn = sharing.read_turn(STEP).await.unwrap();
            sharing.on_commit_began();
            assert_eq!([turn.step().await, turn.step().await], [STEP, usize::MAX]);
            assert!(io::now() - began < 2 * LULL);
        });
    }
}
