//! Measuring a drive's free space, and keeping the reserve file as large as it needs to be.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Volume;
use crate::base::types::Result;
use crate::runtime::io::{Access, BLOCK, File, Space, file};

/// Allocated and never written, so it has no format.
pub const RESERVE: &str = "reserve";
const KEPT_FREE: u64 = 256 << 20;
/// What a partition takes in the state files and the metadata while they are replaced, roughly.
const BYTES_PER_PARTITION: u64 = 512;

/// Gives a run that starts all the space there is. It makes a new reserve once it is recovered.
pub async fn remove_reserve(drive: &Path) -> Result<()> {
    Ok(file::remove(&drive.join(RESERVE)).await?)
}

impl Volume {
    pub fn until_next_measurement(&self) -> Duration {
        Duration::from_millis(if self.refused.load(Relaxed) > 0 { 100 } else { 1000 })
    }

    /// Brings the free space up to date. `unflushed` bytes are acknowledged and have no blocks yet.
    pub async fn measure(&self, unflushed: u64, partitions: usize) {
        // A drive that does not tell its free space is not full until a write says so.
        let space =
            file::space(&self.path).await.unwrap_or(Space { free: 1 << 60, total: 1 << 60 });
        let needed =
            self.budget.least_reserve + 2 * unflushed + partitions as u64 * BYTES_PER_PARTITION;
        let wanted = needed.min(self.budget.most_reserve()) / BLOCK as u64 * BLOCK as u64;
        let missing = wanted.saturating_sub(self.reserve.load(Relaxed));
        let kept = self.budget.kept_free.unwrap_or(KEPT_FREE.min(space.total / 20));
        self.free.store(space.free, Relaxed);
        self.spare.store(space.free as i64 - (kept + missing + unflushed) as i64, Relaxed);
        let left = space.free + self.reserve.load(Relaxed);
        self.exhausted.store(left < self.budget.least_reserve.min(wanted) / 4, Relaxed);

        let refused = self.refused.load(Relaxed);
        if self.available() < 0 {
            self.refuse(1);
        } else if refused > 0 && self.available() >= refused {
            self.refused.store(0, Relaxed);
            tracing::info!("{} has free space again, and takes appends", self.path.display());
        }
        if missing > 0 && space.free >= 2 * missing + unflushed && !self.closing.load(Relaxed) {
            // Counted first, so that a write that this leaves without space frees it again.
            self.reserve.store(wanted, Relaxed);
            let grow = async {
                File::create(&self.path.join(RESERVE), Access::Direct).await?.allocate(wanted).await
            };
            if let Err(error) = grow.await {
                tracing::debug!("no reserve is kept: {error}");
                self.release_reserve().await;
            }
        }
    }

    pub(super) async fn release_reserve(&self) {
        self.reserve.store(0, Relaxed);
        if let Err(error) = remove_reserve(&self.path).await {
            tracing::warn!("{error}");
        }
    }
}
