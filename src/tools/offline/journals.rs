//! What a drive's journals add to its saved states, and which states their gaps make uncertain.
//!
//! After a gap, a partition's appends have no known place in its segment until its next state. A
//! salvage keeps them by their offsets instead. Memory use is that of the bytes that the segments
//! lack, and in a salvage at most the size of the journals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_lite::future::block_on;

use super::disk::{self, ReadOnly};
use super::finding::{Finding, unless_damaged};
use super::image::{Patch, SegmentImage};
use crate::base::record::{self, Batch, BatchHeader, HEADER_LEN};
use crate::base::types::{DriveId, Offset, PartitionId, Result, ShardId, Timestamp, TopicId};
use crate::storage::journal::{self, Gap, Replay, RunId};
use crate::storage::log::check::Boundary;
use crate::storage::log::{self, Effect, Entry, EntryKind, LogState, Replayed, StateFile};
use crate::storage::metadata::{Metadata, Topic};

/// A partition as recovery would find it.
#[derive(Clone, Default)]
pub struct Log {
    pub state: LogState,
    /// The end of the active segment, which its file may lack.
    pub tail: Option<Patch>,
    /// The journal with the last state, and how many gaps had been met by then.
    last_state: Option<(ShardId, usize)>,
}

impl Log {
    /// Each segment, with its end.
    pub fn images(&self, directory: &Path) -> Result<Vec<(SegmentImage, Boundary)>> {
        let temporary =
            Some(log::temp_segment_path(directory)).filter(|temporary| temporary.exists());
        let image = |(segment, offset): (&log::Segment, Offset)| {
            let swapped = temporary.clone().filter(|_| self.state.swapping == Some(segment.base));
            let path = swapped.unwrap_or_else(|| log::segment_path(directory, segment.base));
            let tail = self.tail.clone().filter(|_| segment.base == self.state.active.base);
            let end = Boundary { position: segment.end, offset };
            Ok((SegmentImage::new(path, segment.base, tail)?, end))
        };
        self.state.spans().map(image).collect()
    }

    pub fn journaled_bytes(&self) -> u64 {
        self.tail.as_ref().map_or(0, |tail| tail.bytes.len() as u64)
    }

    pub fn is_journaled(&self) -> bool {
        self.last_state.is_some()
    }
}

/// Frames that cannot be read.
#[derive(Default)]
pub struct LostFrames {
    /// `None` if it is not known whose they were.
    pub shard: Option<ShardId>,
    /// The topics that they were about, if enough is left to tell.
    topics: Option<BTreeSet<TopicId>>,
    len: usize,
}

impl LostFrames {
    fn may_be_about(&self, topic: TopicId) -> bool {
        self.topics.as_ref().is_none_or(|topics| topics.contains(&topic))
    }
}

/// Why a partition's state may be out of date.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    /// The size of the frames that may have been about it.
    pub lost_bytes: usize,
    /// Whether an append after them shows where the log ends.
    pub end_is_known: bool,
}

/// Appends that follow no known state.
#[derive(Default)]
pub struct Orphans {
    pub batches: BTreeMap<Offset, Batch>,
    /// The end of the last batch that began in the segment, with its header.
    pub patch: Option<(BatchHeader, Patch)>,
    pub next: Offset,
}

impl Orphans {
    fn add(&mut self, entry: &Entry) {
        let bytes = Bytes::copy_from_slice(entry.bytes);
        let begun = entry.described.rchunks(HEADER_LEN).next();
        let Some(header) = begun.and_then(|header| BatchHeader::parse(header).ok()) else {
            for batch in record::batches(bytes).flatten().filter(|batch| batch.verify().is_ok()) {
                self.next = self.next.max(batch.header.next_offset());
                self.batches.insert(batch.header.base_offset(), batch);
            }
            return;
        };
        if header.next_offset() > self.next {
            self.next = header.next_offset();
            self.patch = Some((header, Patch { position: entry.prefix.flushed, bytes }));
        }
    }
}

#[derive(Default)]
pub struct Journals {
    pub logs: BTreeMap<PartitionId, Log>,
    pub gaps: Vec<LostFrames>,
    pub findings: Vec<Finding>,
    pub frames: u64,
    /// Filled only by a salvage.
    pub orphans: BTreeMap<PartitionId, Orphans>,
    /// How many gaps had been met at a partition's last entry in each journal.
    last_entry: BTreeMap<(PartitionId, ShardId), usize>,
}

/// The journals part of the way through.
struct Reading<'a> {
    read: Journals,
    replayed: BTreeMap<PartitionId, Replayed>,
    tails: BTreeMap<PartitionId, BytesMut>,
    metadata: Option<&'a Metadata>,
    salvage: bool,
}

impl Journals {
    /// The `saved` states, and all that the journals of `run` say.
    pub fn read(
        (drive, own): (&Path, Option<DriveId>),
        saved: Option<&StateFile>,
        run: Option<RunId>,
        metadata: Option<&Metadata>,
        salvage: bool,
    ) -> Result<Journals> {
        let has_states = saved.is_some();
        let states = saved.into_iter().flat_map(|file| file.states.clone());
        let logs = states.map(|(id, state)| (id, Log { state, ..Log::default() }));
        let mut read = Journals { logs: logs.collect(), ..Journals::default() };
        let Some(run) = run else { return Ok(read) };
        let found =
            block_on(Replay::find(&ReadOnly, drive, run, saved.map_or(0, |file| file.shards)));
        let Some(replays) = unless_damaged(found, &mut read.findings)? else {
            read.gaps.push(LostFrames::default());
            return Ok(read);
        };
        let (replayed, tails) = Default::default();
        let mut reading = Reading { read, replayed, tails, metadata, salvage };
        for replay in replays {
            let visit = async |path: &Path, frame: Result<&[u8], Gap<'_>>| {
                reading.on_frame(replay.shard, path, frame)
            };
            block_on(replay.each_frame(&ReadOnly, visit))?;
        }
        for (id, Replayed { state, flushed, .. }) in reading.replayed {
            let bytes = reading.tails.remove(&id).unwrap_or_default().freeze();
            let log = reading.read.logs.entry(id).or_default();
            log.tail = (!bytes.is_empty()).then_some(Patch { position: flushed, bytes });
            log.state = state;
        }
        reading.read.check_end((drive, own), metadata.filter(|_| has_states))?;
        Ok(reading.read)
    }

    /// Notes a gap at the end if there are segments that the journals do not lead to.
    fn check_end(
        &mut self,
        (drive, own): (&Path, Option<DriveId>),
        metadata: Option<&Metadata>,
    ) -> Result<()> {
        let topics =
            metadata.filter(|_| self.gaps.is_empty()).into_iter().flat_map(Metadata::topics);
        let ids: BTreeMap<_, _> = topics.map(|topic| (&topic.name, topic)).collect();
        let is_own = |at: &usize| metadata.map(|it| it.drives()[*at].id) == own;
        for (name, index) in disk::partitions(drive)? {
            let counts = |topic: &&&Arc<Topic>| !topic.strays.get(&index).is_some_and(is_own);
            let Some(topic) = ids.get(&name).filter(counts).map(|it| it.id) else { continue };
            let directory = log::directory(drive, &name, index);
            let state = self.logs.get(&PartitionId { topic, index }).map(|log| &log.state);
            let known =
                log::check_known(&directory, disk::segments(&directory)?.into_iter(), state);
            if unless_damaged(known, &mut self.findings)?.is_none() {
                self.gaps.push(LostFrames::default());
                break;
            }
        }
        Ok(())
    }

    /// Whether a gap may have held entries of a partition, which was last placed on `owner`.
    pub fn uncertainty(&self, id: PartitionId, owner: Option<ShardId>) -> Option<Uncertainty> {
        let last_state = self.logs.get(&id).and_then(|log| log.last_state);
        let concerns = |(number, gap): &(usize, &LostFrames)| {
            gap.may_be_about(id.topic)
                && match last_state {
                    Some((shard, earlier)) if gap.shard == Some(shard) => *number >= earlier,
                    _ => gap.shard.zip(owner).is_none_or(|(shard, owner)| shard == owner),
                }
        };
        let gaps: Vec<_> = self.gaps.iter().enumerate().filter(concerns).collect();
        let is_followed_by_entry = |(number, gap): &(usize, &LostFrames)| {
            let gaps_before = gap.shard.and_then(|shard| self.last_entry.get(&(id, shard)));
            gaps_before.is_some_and(|count| count > number)
        };
        (!gaps.is_empty()).then(|| Uncertainty {
            lost_bytes: gaps.iter().map(|(_, gap)| gap.len).sum(),
            end_is_known: gaps.iter().all(is_followed_by_entry),
        })
    }
}

impl Reading<'_> {
    fn on_frame(&mut self, shard: ShardId, path: &Path, frame: Result<&[u8], Gap>) -> Result<()> {
        let taken = frame.and_then(|payload| {
            self.read.frames += 1;
            let taken = log::each_entry(path, payload, |entry| self.on_entry(shard, &entry));
            taken.map_err(|error| Gap { error, len: Some(payload.len()), remains: None })
        });
        let Err(Gap { error, len, remains }) = taken else { return Ok(()) };
        let topics = remains.and_then(|remains| self.topics_in(path, remains));
        self.read.gaps.push(LostFrames { shard: Some(shard), topics, len: len.unwrap_or(0) });
        Finding::of(error).map(|finding| self.read.findings.push(finding))
    }

    /// The topics that a damaged payload was about, if it still divides into entries of known
    /// topics. A flipped bit in a topic's id is noticed that way, but one in a partition's index
    /// would not be.
    fn topics_in(&self, path: &Path, remains: &[u8]) -> Option<BTreeSet<TopicId>> {
        let (metadata, mut topics) = (self.metadata?, BTreeSet::new());
        let note = |entry: Entry| {
            topics.insert(entry.prefix.partition.topic);
            Some(())
        };
        log::each_entry(path, remains, note).ok()?;
        topics.iter().all(|topic| metadata.topic(*topic).is_ok()).then_some(topics)
    }

    fn on_entry(&mut self, shard: ShardId, entry: &Entry) -> Option<()> {
        let (id, read) = (entry.prefix.partition, &mut self.read);
        read.last_entry.insert((id, shard), read.gaps.len());
        let last_state = read.logs.get(&id).and_then(|log| log.last_state);
        let is_after_gap = last_state.is_some_and(|(_, earlier)| {
            let mut later = read.gaps[earlier..].iter();
            later.any(|gap| gap.shard == Some(shard) && gap.may_be_about(id.topic))
        });
        let effect = match entry.prefix.kind {
            EntryKind::Append if is_after_gap => Effect::Ignored,
            _ => log::replay_entry(&mut self.replayed, shard.0, entry)?,
        };
        if effect == Effect::Ignored {
            if self.salvage && entry.prefix.kind == EntryKind::Append {
                read.orphans.entry(id).or_default().add(entry);
            }
            return Some(());
        }
        let tail = self.tails.entry(id).or_default();
        if effect == Effect::Replaced {
            read.logs.entry(id).or_default().last_state = Some((shard, read.gaps.len()));
            read.orphans.remove(&id);
            *tail = BytesMut::new();
        }
        let Replayed { state, flushed, .. } = &self.replayed[&id];
        tail.extend_from_slice(entry.bytes);
        tail.advance(tail.len().checked_sub(state.active.end - *flushed)?);
        Some(())
    }
}

/// The run that wrote to a drive's journals last, by the times of their entries.
pub fn latest_run(drive: &Path) -> Result<Option<RunId>> {
    let directory = drive.join(journal::DIRECTORY);
    let mut latest: Option<(Timestamp, RunId)> = None;
    for name in disk::list(&directory)?.unwrap_or_default() {
        let path = directory.join(&name);
        let bytes = journal::parse_name(&name).map(|_| disk::read(&path)).transpose()?;
        for frame in journal::all_frames(bytes.as_deref().unwrap_or_default(), 0) {
            let note = |entry: Entry| {
                if latest.is_none_or(|(time, _)| time < entry.prefix.time) {
                    latest = Some((entry.prefix.time, frame.header.run));
                }
                Some(())
            };
            // Replay reports a frame that makes no sense, if it is a live one.
            let _ = log::each_entry(&path, frame.payload().unwrap_or_default(), note);
        }
    }
    Ok(latest.map(|(_, run)| run))
}
