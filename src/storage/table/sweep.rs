//! Going through all the keys of an index in the background, and acting on some in batches.

use bytes::Bytes;

use super::PartitionTable;
use super::cursor::Cursor;
use super::snapshot::{Snapshot, pace};
use super::version::{LONGEST_KEY, Place, Version};
use crate::base::types::{Offset, Result};

const BATCH_BYTES: usize = 32 << 10;

/// Keys, each with its latest version in this partition.
pub(super) type Versions = Vec<(Bytes, Version)>;

impl PartitionTable {
    /// Calls `act` with the keys whose latest version `is_chosen`.
    pub(super) async fn sweep_keys(
        &self,
        snapshot: &Snapshot<'_>,
        mut cursor: Cursor,
        mut is_chosen: impl FnMut(&Version) -> bool,
        act: impl AsyncFn(Versions) -> Result<()>,
    ) -> Result<()> {
        let (mut place, mut batch, mut bytes) =
            (Place::before(Bytes::new(), Offset(i64::MAX)), Vec::new(), 0);
        for step in 0.. {
            let Some((key, version)) = snapshot.next_key(&mut cursor, &place).await? else { break };
            if let Some(version) = version.filter(&mut is_chosen) {
                let whole = snapshot.whole_key(&key, version).await?;
                bytes += whole.len() + 16;
                batch.push((whole, version));
            }
            if bytes >= BATCH_BYTES {
                act(std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            place = Place::after(key);
            pace(step).await;
            self.check_kept()?;
        }
        act(batch).await
    }
}

impl Snapshot<'_> {
    /// A key as its record has it, if that is still there. The index shortens long ones.
    pub async fn whole_key(&self, key: &Bytes, version: Version) -> Result<Bytes> {
        let record =
            if key.len() > LONGEST_KEY { self.record(version.offset).await? } else { None };
        Ok(record.and_then(|record| record.key.clone()).unwrap_or(key.clone()))
    }
}
