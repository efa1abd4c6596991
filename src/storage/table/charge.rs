//! Counting a table's files against the data directory's cap.

use std::sync::Arc;

use crate::storage::volume::Volume;

/// Bytes that count as used until this is dropped.
pub(super) struct Charge {
    volume: Arc<Volume>,
    bytes: u64,
}

impl Charge {
    pub fn new(volume: &Arc<Volume>) -> Charge {
        Charge { volume: volume.clone(), bytes: 0 }
    }

    pub fn set(&mut self, bytes: u64) {
        self.volume.count_used(bytes as i64 - std::mem::replace(&mut self.bytes, bytes) as i64);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
