//! The moves between drives that have been asked for, and how far each has come.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::base::types::{PartitionId, Refusal, Result};

#[derive(Clone, Debug)]
pub struct DriveMove {
    pub to: usize,
    pub copied_bytes: u64,
    /// Tells it from an earlier wish for the same drive, whose move is still ending.
    pub(super) is_begun: bool,
    /// It is kept until the partition is asked to move again.
    pub failure: Option<String>,
}

/// The moves that are wanted, at most one for each partition.
#[derive(Default)]
pub struct DriveMoves {
    wanted: Mutex<BTreeMap<PartitionId, DriveMove>>,
    /// Held by the task that carries them out.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl DriveMoves {
    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<PartitionId, DriveMove>> {
        self.wanted.lock().expect("no holder panics")
    }

    pub fn all(&self) -> BTreeMap<PartitionId, DriveMove> {
        self.lock().clone()
    }

    /// Notes progress, and fails if the move is no longer wanted.
    pub(super) fn count(&self, id: PartitionId, to: usize, bytes: u64) -> Result<()> {
        let mut wanted = self.lock();
        let wanted = wanted.get_mut(&id).filter(|it| it.to == to);
        let cancelled = || Refusal::Overtaken.because("the move was cancelled").into();
        wanted.map(|it| it.copied_bytes += bytes).ok_or_else(cancelled)
    }
}
