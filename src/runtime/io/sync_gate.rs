//! The syncs of a file whose writes may wait in the page cache.
//!
//! Linux reports a failed write-back to only one sync of an open file, and then forgets the pages.
//! A sync that ran beside that one, or after it, would succeed without having stored its data.

use tokio::sync::Mutex;

use crate::base::types::DiskError;

/// Lets one sync through at a time. Once one has failed, so do all later ones.
#[derive(Default)]
pub(super) struct SyncGate(Mutex<Option<DiskError>>);

impl SyncGate {
    /// The caller must not drop the future and go on using the file.
    pub async fn pass(
        &self,
        sync: impl Future<Output = Result<(), DiskError>>,
    ) -> Result<(), DiskError> {
        let mut failure = self.0.lock().await;
        if failure.is_none() {
            *failure = sync.await.err();
        }
        failure.clone().map_or(Ok(()), Err)
    }
}
