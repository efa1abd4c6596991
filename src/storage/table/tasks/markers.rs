//! Writing a tombstone for each key that a marker has deleted, and then one for the marker.

use std::time::Duration;

use bytes::Bytes;

use crate::base::record::reserved::{DATABASES, Kind, Space};
use crate::base::types::{Offset, Result};
use crate::runtime::io;
use crate::storage::table::editor::Editor;
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::keys::Keys;
use crate::storage::table::siblings::Deletion;
use crate::storage::table::snapshot::{Snapshot, overtaken};

const BATCH_BYTES: usize = 32 << 10;
/// Markers that come meanwhile share the next sweep.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) async fn run(log: &IndexedLog, editor: &Editor) {
    let IndexedLog { partition, lifecycle, index, .. } = log;
    // A transaction that began before a marker may still bring records that the marker deletes.
    let due = || {
        // In any other table than the Redis port's, such a key is an ordinary one.
        let first = index.borrow().markers().filter(|_| partition.config().fixed_partitions)?.start;
        partition
            .replica
            .leader_epoch()
            .map(|_| first)
            .filter(|it| *it < partition.replica.stable_end())
    };
    while lifecycle.keep_running() {
        lifecycle.until_work(|| index.borrow().markers().is_some()).await;
        partition.context.wait(|| !lifecycle.keep_running() || due().is_some()).await;
        if let Some(first) = due() {
            let swept = sweep(log, editor, first).await;
            if let Err(error) = &swept {
                tracing::debug!("deleted keys have no tombstones yet: {error}");
            }
            lifecycle.pause(if swept.is_ok() { PAUSE } else { RETRY_DELAY }).await;
        }
    }
}

struct Tombstones<'a> {
    editor: &'a Editor,
    batch: Vec<Deletion>,
    bytes: usize,
}

impl Tombstones<'_> {
    async fn add(&mut self, key: Bytes, offset: Offset) -> Result<()> {
        if self.bytes + key.len() > BATCH_BYTES {
            self.flush().await?;
        }
        self.bytes += key.len() + 16;
        self.batch.push(Deletion { key, offset, timestamp: io::wall_time() });
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.editor.delete(&std::mem::take(&mut self.batch)).await
    }
}

/// The prefixes of the keys that a marker deletes.
fn covered(database: u8, name: &[u8]) -> Vec<Bytes> {
    if !name.is_empty() {
        return vec![Kind::Field.of(database).key(name)];
    }
    let reserved = [Kind::Field, Kind::Head, Kind::String].map(|it| it.of(database).key(&[]));
    (database == 0).then(Bytes::new).into_iter().chain(reserved).collect()
}

/// Deals with the committed markers from `first` on.
async fn sweep(log: &IndexedLog, editor: &Editor, first: Offset) -> Result<()> {
    log.lifecycle.until_ready(|| log.catch_up()).await?;
    let whole = Snapshot::new(log, log.partition.replica.stable_end());
    let (later, spaces) = (whole.without_runs_before(first), log.index.borrow().spaces());
    let mut tombstones = Tombstones { editor, batch: Vec::new(), bytes: 0 };
    for space in (0..DATABASES).map(|it| Kind::Marker.of(it)).filter(|it| spaces & it.bit() != 0) {
        let mut markers = Keys::new(&later, space.key(&[]), None).await;
        while let Some((marker, version)) = markers.next().await? {
            let Some(end) = version.filter(|it| !it.is_tombstone).map(|it| it.offset) else {
                continue;
            };
            for prefix in covered(space.database, &Space::name(&marker)) {
                let mut keys = Keys::new(&whole, prefix, None).await.of_one_space();
                while let Some((key, version)) = keys.next().await? {
                    if let Some(it) = version.filter(|it| !it.is_tombstone && it.offset < end) {
                        tombstones.add(key, it.offset).await?;
                    }
                }
            }
            tombstones.add(marker, end).await?;
        }
    }
    tombstones.flush().await?;
    whole
        .is_valid()
        .then(|| log.index.borrow_mut().on_markers_swept(whole.end))
        .ok_or_else(overtaken)
}
