//! The damage that a shard has found, so that each stretch is logged once and shown as a metric.
//!
//! It is kept in memory only. A stretch is forgotten with its segment,
//! or when a scrub finds it whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::check::Damage;

use crate::base::metrics::Metrics;
use crate::base::types::{FilePosition, Offset};
use crate::runtime::io;
use crate::storage::log::state::SegmentKey;

/// The stretches of one segment that are told apart. Readers are kept from the others all the same.
const PER_SEGMENT: usize = 64;
/// For this long a finding answers readers, who may retry at once. Then the disk is asked again.
const FRESH: Duration = Duration::from_secs(1);

struct DamagedFile {
    path: PathBuf,
    /// Each with the time at which it was last seen.
    stretches: Vec<(Damage, Instant)>,
    is_irreparable: bool,
}

pub struct KnownDamage {
    files: BTreeMap<SegmentKey, DamagedFile>,
    metrics: Arc<Metrics>,
    remedy: &'static str,
}

impl KnownDamage {
    pub fn new(metrics: Arc<Metrics>, replicated: bool) -> KnownDamage {
        let remedy = match replicated {
            true => "check the drive; the file is repaired if another replica has these records",
            false => "check the drive, then restore the file or run `corelog repair`",
        };
        KnownDamage { files: BTreeMap::new(), metrics, remedy }
    }

    pub fn note(&mut self, segment: SegmentKey, path: PathBuf, damage: &Damage) {
        let file = self.files.entry(segment).or_insert(DamagedFile {
            path,
            stretches: Vec::new(),
            is_irreparable: false,
        });
        let (new, mut is_news) = (&damage.offsets, true);
        file.stretches.retain(|(Damage { offsets: old, .. }, _)| {
            is_news &= new.start < old.start || new.end > old.end;
            old.end <= new.start || new.end <= old.start
        });
        if file.stretches.len() == PER_SEGMENT {
            return;
        }
        file.stretches.push((damage.clone(), io::now()));
        if is_news {
            let is_last = file.stretches.len() == PER_SEGMENT;
            tracing::error!(
                "{} is damaged at {damage}; {}{}",
                file.path.display(),
                self.remedy,
                if is_last { "; more damage in this file will not be logged" } else { "" }
            );
            self.metrics.damage_found.add(1);
        }
        self.publish();
    }

    /// The stretch that holds `offset`, if it has just been seen.
    pub fn fresh(&self, segment: SegmentKey, offset: Offset) -> Option<Damage> {
        let mut stretches = self.files.get(&segment)?.stretches.iter();
        let (damage, seen) = stretches.find(|(damage, _)| damage.offsets.contains(&offset))?;
        (io::now() - *seen < FRESH).then(|| damage.clone())
    }

    /// Drops the stretches before `end` that a check of all those bytes, begun at `began`,
    /// did not see.
    pub fn clear_unseen(&mut self, segment: SegmentKey, end: FilePosition, began: Instant) {
        let Some(DamagedFile { path, stretches, .. }) = self.files.get_mut(&segment) else {
            return;
        };
        stretches.retain(|(damage, seen)| damage.bytes.end > end || *seen >= began);
        if stretches.is_empty() {
            tracing::info!("{} is whole again", path.display());
            self.files.remove(&segment);
        }
        self.publish();
    }

    /// The base of each of one partition's damaged segments, and its first damaged offset.
    #[cfg(feature = "broker")]
    pub fn of_layout(&self, layout: u64) -> Vec<(Offset, Offset)> {
        let first = SegmentKey { layout, base: Offset(0), rewrites: 0 };
        let files = self.files.range(first..).take_while(|(key, _)| key.layout == layout);
        let start = |file: &DamagedFile| file.stretches.iter().map(|it| it.0.offsets.start).min();
        files.filter_map(|(key, file)| Some((key.base, start(file)?))).collect()
    }

    #[cfg(feature = "broker")]
    pub fn set_irreparable(&mut self, segment: SegmentKey, is: bool) {
        self.files.entry(segment).and_modify(|file| file.is_irreparable = is);
    }

    pub fn may_be_repaired(&self, path: &Path) -> bool {
        self.files.values().any(|file| file.path == path && !file.is_irreparable)
    }

    pub fn forget(&mut self, segment: SegmentKey) {
        if self.files.remove(&segment).is_some() {
            self.publish();
        }
    }

    fn publish(&self) {
        self.metrics.damaged_segments.set(self.files.len());
        #[cfg(feature = "broker")]
        {
            /// The stretches that a shard shows as metrics.
            const SERIES: usize = 100;
            let ranges = self.files.values().flat_map(|file| {
                file.stretches.iter().map(|(damage, _)| crate::base::metrics::DamagedRange {
                    file: file.path.display().to_string(),
                    offsets: damage.offsets.start.0..damage.offsets.end.0,
                })
            });
            self.metrics.damaged_offsets.set(ranges.take(SERIES).collect());
        }
    }
}
