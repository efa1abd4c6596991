//! Visiting all the keys of an index in the background, and acting on some of them in batches.

use crate::base::types::Result;
use crate::runtime::io::pace;
use crate::storage::table::cursor::Cursor;
use crate::storage::table::snapshot::Snapshot;
use crate::storage::table::version::{Entry, LONGEST_KEY, Place, Version};

const BATCH_BYTES: usize = 32 << 10;

/// Calls `act` with the keys whose latest version `is_chosen`.
pub(super) async fn sweep_keys(
    snapshot: &Snapshot<'_>,
    mut cursor: Cursor,
    mut is_chosen: impl FnMut(&Version) -> bool,
    act: impl AsyncFn(Vec<Entry>) -> Result<()>,
) -> Result<()> {
    let (mut place, mut batch, mut bytes) = (Place::FIRST, Vec::new(), 0);
    for step in 0.. {
        let Some((key, version)) = snapshot.next_key(&mut cursor, &place).await? else { break };
        if let Some(version) = version.filter(&mut is_chosen) {
            // The index shortens long keys, so the record has to supply those.
            let is_short = key.len() <= LONGEST_KEY;
            let record = if is_short { None } else { snapshot.record(version.offset).await? };
            let whole = record.and_then(|record| record.key.clone()).unwrap_or(key.clone());
            bytes += whole.len() + 16;
            batch.push((whole, version));
        }
        if bytes >= BATCH_BYTES {
            act(std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
        place = Place::after(key);
        pace(step).await;
        snapshot.log.lifecycle.check_table()?;
    }
    act(batch).await
}
