//! Waiting, from any thread, for bytes to be committed to any number of partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tokio::sync::Notify;

pub struct Watch {
    missing: AtomicI64,
    reached: Notify,
}

impl Watch {
    /// A watch that fires once `bytes` have been counted.
    pub fn new(bytes: usize) -> Arc<Watch> {
        Arc::new(Watch { missing: AtomicI64::new(bytes.max(1) as i64), reached: Notify::new() })
    }

    /// Counts bytes, and tells whether the watch has fired.
    pub fn count(&self, bytes: usize) -> bool {
        let bytes = bytes.min(u32::MAX as usize) as i64;
        let before = self.missing.fetch_sub(bytes, Ordering::AcqRel);
        if (1..=bytes).contains(&before) {
            self.reached.notify_one();
        }
        before <= bytes
    }

    /// Waits until the watch fires. A watch has one waiter.
    pub async fn fired(&self) {
        self.reached.notified().await
    }
}
