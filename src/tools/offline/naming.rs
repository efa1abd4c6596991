//! Which topic has which name, when the metadata cannot say.
//!
//! States know a topic by its id, and directories by its name. The two are paired only if the files
//! under the name fit the states of the id, and neither could be paired with another.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::disk;
use super::drive::Drive;
use super::journals::Log;
use crate::base::record::HEADER_LEN;
use crate::base::types::{Error, FilePosition, Offset, Result, Timestamp, TopicId};
use crate::runtime::io::BLOCK;
use crate::storage::log::check::Finding;
use crate::storage::log::{self, Segment};
use crate::storage::metadata::Metadata;

#[derive(Default)]
pub struct Names {
    names: BTreeMap<TopicId, String>,
    ids: BTreeMap<String, TopicId>,
    /// The topics that fit some directories, but not one name alone.
    pub ambiguous: BTreeMap<TopicId, Vec<String>>,
}

/// A topic's partitions, each with its drive and its index.
type Logs<'a> = Vec<(&'a Path, u32, &'a Log)>;

impl Names {
    pub fn of(metadata: &Metadata) -> Names {
        let mut names = Names::default();
        metadata.topics().for_each(|topic| names.insert(topic.id, &topic.name));
        names
    }

    pub fn infer(drives: &[Drive]) -> Result<Names> {
        let mut topics: BTreeMap<TopicId, Logs> = BTreeMap::new();
        let mut listings: BTreeMap<String, BTreeMap<(&Path, u32), Vec<Offset>>> = BTreeMap::new();
        for Drive { path, journals, .. } in drives {
            for (id, log) in &journals.logs {
                topics.entry(id.topic).or_default().push((path, id.index, log));
            }
            for (name, index) in disk::partitions(path)? {
                let segments = disk::segments(&log::directory(path, &name, index))?;
                listings.entry(name).or_default().insert((path, index), segments);
            }
        }
        let mut candidates: BTreeMap<TopicId, Vec<String>> = BTreeMap::new();
        for (id, logs) in &topics {
            for (name, listing) in &listings {
                if has_the_files(logs, name, listing)? {
                    candidates.entry(*id).or_default().push(name.clone());
                }
            }
        }
        let mut names = Names { ambiguous: candidates, ..Names::default() };
        names.take_unique();
        let mut narrowed = Names::default();
        for (id, candidates) in &names.ambiguous {
            for name in candidates {
                if has_the_records(&topics[id], name)? {
                    narrowed.ambiguous.entry(*id).or_default().push(name.clone());
                }
            }
        }
        narrowed.take_unique();
        for (id, name) in &narrowed.names {
            names.insert(*id, name);
        }
        names.ambiguous.retain(|id, candidates| {
            candidates.retain(|name| !narrowed.ids.contains_key(name));
            !narrowed.names.contains_key(id) && !candidates.is_empty()
        });
        Ok(names)
    }

    /// Pairs each topic that has one candidate, unless another topic has it too.
    fn take_unique(&mut self) {
        let (mut seen, mut contested) = (BTreeSet::new(), BTreeSet::new());
        for name in self.ambiguous.values().flatten() {
            if !seen.insert(name) {
                contested.insert(name.clone());
            }
        }
        for (id, candidates) in std::mem::take(&mut self.ambiguous) {
            match &candidates[..] {
                [name] if !contested.contains(name) => self.insert(id, name),
                _ => drop(self.ambiguous.insert(id, candidates)),
            }
        }
    }

    pub fn insert(&mut self, id: TopicId, name: &str) {
        self.names.insert(id, name.into());
        self.ids.insert(name.into(), id);
    }

    pub fn name(&self, id: TopicId) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    pub fn id(&self, name: &str) -> Option<TopicId> {
        self.ids.get(name).copied()
    }
}

/// How much of a segment must be in its file.
pub fn durable_end(log: &Log, segment: &Segment) -> FilePosition {
    let tail = log.tail.as_ref().filter(|_| segment.base == log.state.active.base);
    tail.map_or(segment.end, |tail| tail.position)
}

/// Whether the names and sizes of the files agree with the states, and at least one file is
/// evidence for that.
fn has_the_files(
    logs: &Logs,
    name: &str,
    listing: &BTreeMap<(&Path, u32), Vec<Offset>>,
) -> Result<bool> {
    // Another drive may have an unfinished copy of the partition.
    let has_state = |(_, index): &(&Path, u32)| logs.iter().any(|(_, at, _)| at == index);
    let mut evidence = false;
    for (drive, index, log) in logs {
        let state = &log.state;
        let Some(files) = listing.get(&(*drive, *index)) else {
            if state.active.base > Offset(0) || durable_end(log, &state.active).0 > 0 {
                return Ok(false);
            }
            continue;
        };
        let is_known = |base: &Offset| {
            state.garbage.contains(base) || state.spans().any(|(segment, _)| segment.base == *base)
        };
        if !files.iter().all(is_known) {
            return Ok(false);
        }
        evidence |= state.active.base > Offset(0);
        for ((image, _), (segment, _)) in
            log.images(&log::directory(drive, name, *index))?.iter().zip(state.spans())
        {
            let durable = durable_end(log, segment);
            let may_be_longer = log.is_journaled() && segment.base == state.active.base;
            let is_longer = image.stored.0 > durable.0.next_multiple_of(BLOCK as u64);
            if image.stored < durable || (is_longer && !may_be_longer) {
                return Ok(false);
            }
            evidence |= durable.0 > 0;
            // The first write to a segment may have come after the partition's last entry.
            if durable.0 == 0 && image.stored.0 >= HEADER_LEN as u64 {
                let mut first = [0; HEADER_LEN];
                let read = disk::open(&image.path)?
                    .map(|mut file| std::io::Read::read_exact(&mut file, &mut first));
                evidence |= matches!(read, Some(Ok(()))) && image.patch.bytes.starts_with(&first);
            }
        }
    }
    Ok(evidence && listing.iter().all(|(place, files)| files.is_empty() || has_state(place)))
}

/// Whether each partition's newest records are whole, and have the time that its state has.
fn has_the_records(logs: &Logs, name: &str) -> Result<bool> {
    for (drive, index, log) in logs {
        let images = log.images(&log::directory(drive, name, *index))?;
        let stored = images.iter().zip(log.state.spans());
        let Some(((image, end), (segment, _))) =
            stored.filter(|(_, (segment, _))| durable_end(log, segment).0 > 0).last()
        else {
            continue;
        };
        let (mut newest, mut whole) = (Timestamp::NONE, true);
        image.check(&log.state, *end, |finding| {
            match finding {
                Finding::Good(_, header) => newest = newest.max(header.max_timestamp()),
                Finding::Damaged(_) => whole = false,
            }
            Ok::<_, Error>(())
        })?;
        if !whole || newest != segment.max_timestamp {
            return Ok(false);
        }
    }
    Ok(true)
}
