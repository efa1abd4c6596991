//! What the object tier of one node counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::types::Timestamp;

#[derive(Default)]
pub struct TierMetrics {
    pub requests: AtomicU64,
    pub failed_requests: AtomicU64,
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
    /// Of the records that the latest manifest names.
    pub stored_bytes: AtomicU64,
    /// When the bucket last had everything, in milliseconds since 1970. On a read replica, when it
    /// last saw the bucket.
    pub complete_at: AtomicU64,
}

impl TierMetrics {
    pub fn lag_seconds(&self) -> f64 {
        Timestamp::now().since(Timestamp(self.complete_at.load(Relaxed) as i64)).max(0) as f64 / 1e3
    }
}
