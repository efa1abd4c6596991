//! Checking every batch and index entry against the states, and the files of tables' indexes.
//!
//! What a crash leaves is not damage: bytes that only the journal has, space past a segment's end,
//! a torn frame, a temporary segment, and segments that wait to be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::disk;
use super::drive::Drive;
use super::finding::{Finding, Severity, unless_damaged};
use super::image::SegmentImage;
use super::inventory::{Inventory, Partition};
use crate::base::types::{Error, Offset, Result, Timestamp};
use crate::storage::log::check::{self, Boundary};
use crate::storage::log::{self, INDEX_ENTRY_LEN, IndexEntry, LogState};
use crate::storage::table;

#[derive(Default, Serialize)]
pub struct Totals {
    pub drives: u64,
    pub partitions: u64,
    pub segments: u64,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    pub journal_frames: u64,
}

#[derive(Default)]
pub struct Verification {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub checked: Totals,
}

impl Verification {
    /// The files with a finding of this kind.
    pub fn paths(&self, severity: Severity) -> BTreeSet<&Path> {
        let findings = self.findings.iter().filter(|finding| finding.severity == severity);
        findings.map(|finding| finding.path.as_path()).collect()
    }

    fn note(&mut self, severity: Severity, path: &Path, detail: impl ToString) {
        self.findings.push(Finding::new(severity, path, detail));
    }
}

/// `progress` gets the bytes checked so far, and how many there are in all.
pub fn verify(inventory: &Inventory, progress: &dyn Fn(u64, u64)) -> Result<Verification> {
    let mut verification =
        Verification { findings: inventory.findings.clone(), ..Verification::default() };
    let mut work = Vec::new();
    for drive in &inventory.drives {
        let partitions = inventory.partitions(drive)?;
        note_orphans(inventory, drive, &partitions, &mut verification)?;
        verification.checked.drives += 1;
        verification.checked.journal_frames += drive.journals.frames;
        for partition in partitions {
            work.push((partition.images()?, partition));
        }
    }
    let size =
        |(image, end): &(SegmentImage, Option<Boundary>)| end.map_or(image.end(), |e| e.position).0;
    let total = work.iter().flat_map(|(images, _)| images).map(size).sum();
    let (unknown, mut done) = (LogState::default(), 0);
    for (images, partition) in &work {
        verification.checked.partitions += u64::from(!images.is_empty());
        let state = partition.log.map_or(&unknown, |log| &log.state);
        for segment in images {
            check_segment(segment, state, &mut verification, &|at| progress(done + at, total))?;
            done += size(segment);
        }
        let names = disk::list(&partition.directory)?.unwrap_or_default();
        for path in table::damaged_files(&partition.directory, &names, read_range) {
            let detail = "it is damaged or missing; a table's index is only a cache, and the \
                          broker builds it again if this file is deleted";
            verification.note(Severity::Rebuildable, &path, detail);
        }
        if !partition.is_certain && !images.is_empty() {
            let detail = "its state is unknown or may be out of date, so records missing from \
                          the end of a segment would go unnoticed";
            verification.note(Severity::Unchecked, &partition.directory, detail);
        }
    }
    verification.findings.sort_by_key(|finding| finding.severity);
    Ok(verification)
}

fn read_range(path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end.saturating_sub(range.start)).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(disk::failed("read", path))
}

fn check_segment(
    (image, end): &(SegmentImage, Option<Boundary>),
    state: &LogState,
    verification: &mut Verification,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let mut index = Index::load(&image.path, image.base)?;
    let (mut earlier_max, mut whole) = (Timestamp::NONE, end.is_some());
    verification.checked.segments += 1;
    let visit = |finding| {
        match finding {
            check::Finding::Good(position, header) => {
                index.confirm(IndexEntry { offset: header.base_offset(), position, earlier_max });
                earlier_max = earlier_max.max(header.max_timestamp());
                verification.checked.batches += 1;
                verification.checked.records += header.record_count().max(0) as u64;
                verification.checked.bytes += header.size() as u64;
                if verification.checked.batches.is_multiple_of(64) {
                    progress(position.0);
                }
            }
            check::Finding::Damaged(damage) => {
                verification.findings.push(Finding::of_batches(&image.path, &damage));
                whole = false;
            }
        }
        Ok::<_, Error>(())
    };
    match end {
        Some(end) => image.check(state, *end, visit)?,
        None => drop(image.explore(state, visit)?),
    }
    // Entries that point into damage are not at fault.
    let bad = index.unreadable + if whole { index.unconfirmed.len() } else { 0 };
    if bad > 0 {
        let detail = format!("bad entries: {bad}; an index is only a cache, and can be deleted");
        verification.note(Severity::Rebuildable, &index.path, detail);
    }
    Ok(())
}

struct Index {
    path: PathBuf,
    unreadable: usize,
    /// The entries that no batch has matched yet, by their offsets.
    unconfirmed: BTreeMap<Offset, IndexEntry>,
}

impl Index {
    fn load(segment: &Path, base: Offset) -> Result<Index> {
        let path = log::index_path(segment.parent().expect("it is in a directory"), base);
        let (mut errors, mut unconfirmed) = (Vec::new(), BTreeMap::new());
        let contents = disk::size(&path)?.map(|_| disk::read(&path)).transpose();
        let contents = unless_damaged(contents, &mut errors)?.flatten().unwrap_or_default();
        let mut unreadable = errors.len();
        for bytes in contents.chunks(INDEX_ENTRY_LEN) {
            match IndexEntry::decode(bytes) {
                Some(entry) => drop(unconfirmed.insert(entry.offset, entry)),
                None => unreadable += 1,
            }
        }
        Ok(Index { path, unreadable, unconfirmed })
    }

    fn confirm(&mut self, batch: IndexEntry) {
        if self.unconfirmed.get(&batch.offset) == Some(&batch) {
            self.unconfirmed.remove(&batch.offset);
        }
    }
}

/// Notes how the last run ended, and the directories and segments that are part of no log.
fn note_orphans(
    inventory: &Inventory,
    drive: &Drive,
    partitions: &[Partition],
    verification: &mut Verification,
) -> Result<()> {
    if drive.saved.as_ref().is_some_and(|saved| saved.run.is_some()) {
        let detail = "the broker did not stop cleanly; its next start replays the journal";
        verification.note(Severity::Note, &drive.path, detail);
    }
    let known: BTreeSet<_> = partitions.iter().map(|p| (p.topic.as_str(), p.index)).collect();
    let deleting = inventory.metadata.iter().flat_map(|metadata| metadata.deleting());
    let deleting: BTreeSet<_> = deleting.map(|topic| &topic.name).collect();
    for (topic, index) in disk::partitions(&drive.path)? {
        if !known.contains(&(&topic, index)) && !deleting.contains(&topic) {
            let directory = log::directory(&drive.path, &topic, index);
            verification.note(Severity::Note, &directory, "it belongs to no topic, and is ignored");
        }
    }
    for partition in partitions.iter().filter(|partition| partition.is_certain) {
        let mut orphans = BTreeSet::from_iter(disk::segments(&partition.directory)?);
        if let Some(state) = partition.log.map(|log| &log.state) {
            let bases = state.spans().map(|(segment, _)| &segment.base);
            bases.chain(&state.garbage).for_each(|base| _ = orphans.remove(base));
        }
        for path in orphans.into_iter().map(|base| log::segment_path(&partition.directory, base)) {
            verification.note(Severity::Note, &path, "it is not part of the log, and is ignored");
        }
    }
    Ok(())
}
