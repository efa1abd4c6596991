//! A data directory as all shards see it: whether it has free space, and whether it has failed.
//!
//! Space is reserved before it is used, so appends are refused while all that was acknowledged
//! still fits. Three things stand between producers and a drive with no block left:
//!
//! | when | what happens |
//! |---|---|
//! | the cap, or the free space to be kept, is reached | appends are refused, except the broker's own |
//! | another program has taken that free space | the file `reserve` is deleted, and the write is tried again |
//! | that is used up as well | the broker's own appends are refused, and writes wait for space |

mod deletions;
mod gauge;
mod removal;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use deletions::Deletions;
#[cfg(feature = "broker")]
pub use gauge::RESERVE;
pub use gauge::remove_reserve;

use crate::base::metrics::JournalWriterMetrics;
use crate::base::types::units::format_size;
use crate::base::types::{Error, Result};
use crate::runtime::io;

/// How often a write that found no space is tried again.
const RETRY: Duration = Duration::from_millis(50);

/// How much of a drive may be used.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The cap on the whole directory.
    pub max_bytes: Option<u64>,
    /// What the journals may take of that.
    pub journal_bytes: u64,
    /// The free space that producers leave alone, if it is not the default.
    pub kept_free: Option<u64>,
    /// The size of the reserve file of an idle engine.
    pub least_reserve: u64,
}

impl Budget {
    fn most_reserve(&self) -> u64 {
        self.max_bytes.map_or(u64::MAX, |max| max / 32)
    }

    /// What partitions may take. As much as the reserve again is left for the broker's own records.
    fn capacity(&self) -> i64 {
        let rest = |max: u64| max.saturating_sub(self.journal_bytes + 2 * self.most_reserve());
        self.max_bytes.map_or(i64::MAX / 2, |max| rest(max) as i64)
    }
}

pub struct Volume {
    pub path: PathBuf,
    budget: Budget,
    /// What the partitions take, or will once they are written out.
    used: AtomicI64,
    /// What the file system could spare when it was last measured, less what was reserved since.
    spare: AtomicI64,
    free: AtomicU64,
    /// The size of the reserve file.
    reserve: AtomicU64,
    /// The size of the reservation that was refused, while appends are. Otherwise 0.
    refused: AtomicI64,
    exhausted: AtomicBool,
    closing: AtomicBool,
    failure: OnceLock<Error>,
    offline: bool,
    journals: Mutex<Vec<Arc<JournalWriterMetrics>>>,
    deletions: Mutex<Vec<Arc<Deletions>>>,
    has_deleted: AtomicBool,
    removals: Arc<tokio::sync::Semaphore>,
    /// Held while a file shrinks.
    removal_turn: tokio::sync::Mutex<()>,
}

impl Volume {
    /// It has no space until it is measured.
    pub fn new(path: &Path, budget: Budget) -> Volume {
        let (used, spare, free, reserve, refused, exhausted, closing, failure) = Default::default();
        let (path, offline) = (path.into(), false);
        Volume {
            path,
            budget,
            used,
            spare,
            free,
            reserve,
            refused,
            exhausted,
            closing,
            failure,
            offline,
            journals: Mutex::default(),
            deletions: Mutex::default(),
            has_deleted: false.into(),
            removals: tokio::sync::Semaphore::new(removal::MAX_FILES).into(),
            removal_turn: Default::default(),
        }
    }

    /// The numbers that one more shard keeps for this drive.
    pub fn add_journal(&self) -> Arc<JournalWriterMetrics> {
        let metrics = Arc::<JournalWriterMetrics>::default();
        self.journals.lock().expect("no holder panics").push(metrics.clone());
        metrics
    }

    #[cfg(feature = "broker")]
    pub fn journals(&self) -> Vec<Arc<JournalWriterMetrics>> {
        self.journals.lock().expect("no holder panics").clone()
    }

    /// For one more journal. Its files may hold what an earlier run has deleted.
    pub fn watch_deletions(&self, first_delay: Duration) -> Arc<Deletions> {
        let deletions = Arc::new(Deletions::new());
        deletions.add(first_delay);
        self.deletions.lock().expect("no holder panics").push(deletions.clone());
        deletions
    }

    /// Has the journals erase their copies of the records deleted so far, within `delay`.
    pub fn on_deleted(&self, delay: Duration) {
        self.has_deleted.store(true, Relaxed);
        self.deletions.lock().expect("no holder panics").iter().for_each(|it| it.add(delay));
    }

    /// They may hold what an earlier run has deleted.
    pub fn on_journals_kept(&self) {
        self.has_deleted.store(true, Relaxed);
    }

    /// Whether the journals may have held deleted records in this run.
    pub fn has_deleted(&self) -> bool {
        self.has_deleted.load(Relaxed)
    }

    /// A directory that could not be recovered. Nothing in it is read or changed.
    pub fn offline(path: &Path, budget: Budget, cause: Error) -> Volume {
        Volume { failure: cause.into(), offline: true, ..Volume::new(path, budget) }
    }

    pub fn check_online(&self) -> Result<()> {
        if self.offline { self.check_healthy() } else { Ok(()) }
    }

    /// The first error that stopped writes to the directory, on any shard.
    pub fn check_healthy(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub fn fail(&self, error: &Error) {
        self.failure.get_or_init(|| error.clone());
    }

    #[cfg(feature = "broker")]
    pub fn used_bytes(&self) -> u64 {
        self.used.load(Relaxed).max(0) as u64
    }

    pub fn free_bytes(&self) -> u64 {
        self.free.load(Relaxed)
    }

    fn available(&self) -> i64 {
        self.spare.load(Relaxed).min(self.budget.capacity() - self.used.load(Relaxed))
    }

    /// Space is freed in whole segments, so under a cap they are short.
    pub fn longest_segment(&self) -> u64 {
        self.budget.most_reserve()
    }

    /// Takes `bytes` for a short while, unless that would leave other writes next to nothing.
    pub fn take_briefly(&self, bytes: u64) -> Result<()> {
        let left =
            |free: u64| free.checked_sub(bytes).filter(|left| *left >= self.budget.least_reserve);
        self.free.fetch_update(Relaxed, Relaxed, left).map(drop).map_err(|_| self.drive_full())
    }

    /// Takes `bytes` for a scratch file that has `held` already, and that may grow to half of what
    /// producers could use. The next measurement gives back what has been freed.
    pub fn take_for_scratch(&self, bytes: u64, held: u64) -> Result<()> {
        let left = |spare: i64| Some(spare - bytes as i64).filter(|left| *left >= held as i64);
        self.spare.fetch_update(Relaxed, Relaxed, left).map(drop).map_err(|_| self.drive_full())
    }

    fn drive_full(&self) -> Error {
        let limit = format!("its drive has {} free", format_size(self.free_bytes()));
        Error::Full { dir: self.path.clone(), limit }
    }

    /// Whether `bytes` could be spent on speed alone, and be missed by nobody.
    pub fn has_plenty_for(&self, bytes: u64) -> bool {
        self.available() / 16 >= bytes as i64
    }

    /// Whether the file system has `bytes` for the journals, whose part of the cap is set aside.
    pub fn can_spare(&self, bytes: u64) -> bool {
        self.spare.load(Relaxed) >= bytes as i64
    }

    /// Refuses appends while there is no space. `essential` ones go on into the space that is kept.
    pub fn check_space(&self, essential: bool) -> Result<()> {
        let refused = self.refused.load(Relaxed);
        if refused == 0 || (essential && !self.exhausted.load(Relaxed)) {
            return Ok(());
        }
        let capped = self.budget.capacity() - self.used.load(Relaxed) < self.spare.load(Relaxed);
        let Some(max) = self.budget.max_bytes.filter(|_| capped) else {
            return Err(self.drive_full());
        };
        let limit = format!("it is at its cap of {}", format_size(max));
        Err(Error::Full { dir: self.path.clone(), limit })
    }

    /// Whether `bytes` fit, without stopping producers if they do not.
    #[cfg(feature = "broker")]
    pub fn check_room_for(&self, bytes: u64) -> Result<()> {
        let limit = || format!("it has no room for {}", format_size(bytes));
        let fits = (self.available() >= bytes as i64).then_some(());
        fits.ok_or_else(|| Error::Full { dir: self.path.clone(), limit: limit() })
    }

    /// Reserves `bytes`. After a refusal, smaller requests are refused too until there is space.
    pub fn reserve_space(&self, bytes: u64, essential: bool) -> Result<()> {
        if self.available() < bytes as i64 {
            self.refuse(bytes);
        }
        self.check_space(essential)?;
        self.spare.fetch_sub(bytes as i64, Relaxed);
        self.count_used(bytes as i64);
        Ok(())
    }

    /// Counts space that was freed, or found to be in use.
    pub fn count_used(&self, bytes: i64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    fn refuse(&self, bytes: u64) {
        let bytes = (bytes as i64).min(self.budget.capacity() / 2).max(1);
        if self.refused.compare_exchange(0, bytes, Relaxed, Relaxed).is_ok()
            && let Err(full) = self.check_space(false)
        {
            tracing::warn!("{full}");
        }
    }

    /// Runs a step that is safe to repeat until it finds space, or the engine closes.
    pub async fn retry_while_full<T>(&self, mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        loop {
            match self.with_reserve(&mut step).await {
                Err(error) if is_out_of_space(&error) && !self.closing.load(Relaxed) => {}
                outcome => return outcome,
            }
            io::sleep(RETRY).await;
        }
    }

    /// Runs a step that is safe to repeat, and again without the reserve if it finds no space.
    pub async fn with_reserve<T>(&self, step: &mut impl AsyncFnMut() -> Result<T>) -> Result<T> {
        match step().await {
            Err(error) if is_out_of_space(&error) => {
                self.free.store(0, Relaxed);
                self.spare.store(0, Relaxed);
                self.refuse(1);
                self.release_reserve().await;
                step().await
            }
            outcome => outcome,
        }
    }

    /// From now on, a write that finds no space fails.
    pub fn stop_waiting(&self) {
        self.closing.store(true, Relaxed);
    }
}

/// A failed sync is never repeated: the kernel may have dropped what it could not write.
pub fn is_out_of_space(error: &Error) -> bool {
    let kinds = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
    matches!(error, Error::Disk(error) if kinds.contains(&error.kind()) && !error.is_from_sync())
}
