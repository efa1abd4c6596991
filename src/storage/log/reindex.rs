//! Mending an index file from what a search or the scrub has seen of its segment.

use super::index::{IndexEntry, merge};
use super::index_path;
use super::partition::Partition;
use super::store::SegmentKey;
use crate::base::types::FilePosition;
use crate::runtime::io::file;

impl Partition {
    /// Replaces the file. The caller has the lock.
    pub(super) async fn rewrite_index(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        let path = index_path(&self.directory, segment.base);
        if let Err(error) = file::remove(&path).await {
            return tracing::warn!("a faulty index stays: {error}");
        }
        tracing::info!("{} is damaged or incomplete, and is being rebuilt", path.display());
        self.store().metrics.index_rebuilds.add(1);
        self.store().indexes.borrow_mut().remove(segment);
        self.append_index(segment, entries).await;
    }

    /// Makes the file agree with the entries that a scrub `found` before `end`. Unless the segment
    /// `is_whole`, the file knows more than the scrub, and only gains entries.
    pub(super) async fn reconcile_index(
        &self,
        segment: SegmentKey,
        end: FilePosition,
        mut found: Vec<IndexEntry>,
        is_whole: bool,
    ) {
        let _lock = self.lock_index().await;
        let (stored, is_clean) = self.load_index(segment).await;
        let (limit, unsaved) = {
            let inner = self.inner.borrow();
            match inner.active_key() == segment {
                true => (inner.end(), inner.recent_index.first().map(|entry| entry.position)),
                false => (self.segment_holding(segment.base).end, None),
            }
        };
        let is_stored = |at| stored.binary_search_by_key(&at, |entry| entry.position).is_ok();
        found.retain(|it| unsaved.is_none_or(|from| it.position < from) || is_stored(it.position));
        let stands =
            |entry: &&IndexEntry| entry.position < limit && (entry.position >= end || !is_whole);
        let mut wanted: Vec<_> = stored.iter().filter(stands).copied().collect();
        merge(&mut wanted, &found);
        if (wanted != stored || !is_clean) && self.check_holds(segment).is_ok() {
            self.rewrite_index(segment, &wanted).await;
        }
    }

    /// Fills a gap that a search has walked over, unless the segment has changed or gone.
    pub(super) async fn mend_index(&self, segment: SegmentKey, entries: &[IndexEntry]) {
        let _lock = self.lock_index().await;
        if self.check_holds(segment).is_ok() {
            self.append_index(segment, entries).await;
        }
    }
}
