//! How a lane's other work gives way to its commits, which wait at the drive behind all that is in
//! flight. It does so only while it keeps up: under a heavy load, throughput comes first.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::io::{self, Signal};

/// The least that is worth a write to a segment before its checkpoint, and a turn at reading.
const STEP: usize = 256 << 10;
/// Readers get a step for each commit at least, so beside commits of this size they catch up.
const LIGHT_COMMIT: usize = STEP / 2;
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
    pub async fn read_turn(&self, len: usize) -> Option<SemaphorePermit<'_>> {
        self.giving_way_until().filter(|_| len >= STEP)?;
        let turn = self.long_reads.acquire().await.expect("the semaphore stays open");
        self.giving_way_until().map(|_| turn)
    }

    /// Lets a commit that is under way end, unless it stalls, and gives the bytes to read next.
    pub async fn read_step(&self) -> usize {
        let Some(deadline) = self.giving_way_until() else { return usize::MAX };
        let commits = self.commits.get();
        let is_clear = || !self.is_committing.get() || self.commits.get() > commits;
        io::timeout_at(deadline, self.committed.until(is_clear)).await;
        STEP
    }

    fn giving_way_until(&self) -> Option<Instant> {
        self.light_until.get().filter(|until| io::now() < *until)
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::poll_once;

    use super::*;
    use crate::io::simulated::Machine;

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
    fn a_read_waits_for_one_commit_and_not_for_the_next() {
        story(async |sharing| {
            sharing.on_committed(1);
            sharing.on_commit_began();
            let mut step = std::pin::pin!(sharing.read_step());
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
            sharing.on_commit_began();
            assert_eq!([sharing.read_step().await, sharing.read_step().await], [STEP, usize::MAX]);
            assert!(io::now() - began < 2 * LULL);
        });
    }
}
