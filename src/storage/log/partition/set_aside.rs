//! Records that a replica had to drop from its log, and that may have been acknowledged.
//!
//! They are copied to two files in `set-aside/records` before the log is truncated: the batches,
//! and then their description. Batches without a description are a copy that was interrupted.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::base::types::{Document, Error, Offset, PartitionId, Result, TopicSettings};
use crate::runtime::io::file;
use crate::storage::log::read::{Reach, Reader, Sources};
use crate::storage::log::segment::{STEP, TempSegment};
use crate::storage::log::state::Segment;

const FORMAT: Document = Document { kind: "set-aside", oldest: 1, version: 1 };

/// Describes one file of batches, which lie end to end as in a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub partition: PartitionId,
    /// The topic's name.
    pub name: String,
    /// The offsets that the cluster lacks. The first batch may begin before them.
    pub first: Offset,
    pub next: Offset,
    /// The records before this are known to have been committed. Later ones may have been.
    pub committed: Offset,
    /// Set if the cluster lacks the whole topic.
    pub topic: Option<LostTopic>,
}

/// What it takes to create a topic again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostTopic {
    pub partitions: u32,
    pub settings: TopicSettings,
}

impl SetAside {
    pub const DESCRIPTION: &str = "json";
    pub const BATCHES: &str = "log";

    pub fn directory(drive: &Path) -> PathBuf {
        drive.join("set-aside/records")
    }

    pub fn parse(path: &Path, contents: &[u8]) -> Result<SetAside> {
        FORMAT.open_json(path, contents)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.seal_json(self)
    }
}

/// Durably copies the records from `first` on. It can be interrupted and repeated.
pub(super) async fn set_aside(
    reader: &Reader,
    committed: Offset,
    first: Offset,
    topic: Option<LostTopic>,
) -> Result<()> {
    let Sources { context, segments, .. } = &reader.sources;
    let (first, next) = (first.max(segments.local_start()), segments.stored().end);
    if first >= next {
        return Ok(());
    }
    let drive = &context.volume().path;
    let identity =
        format!("{:?} {first} {next} {:?}", context.id, segments.state().epoch_at(next + -1));
    let stem = format!("{:016x}", XxHash3_128::oneshot(identity.as_bytes()) as u64);
    let directory = SetAside::directory(drive);
    let path = |extension| directory.join(&stem).with_extension(extension);
    for level in [directory.parent().expect("it is in `set-aside`"), &directory] {
        file::create_directory(level).await?;
        file::sync_directory(level.parent().expect("it is on a drive")).await?;
    }
    if file::read_all(&path(SetAside::DESCRIPTION)).await?.is_some() {
        return Ok(file::sync_directory(&directory).await?);
    }
    if let Err(error) = copy_to(reader, &path(SetAside::BATCHES), first..next).await {
        tracing::error!(
            "{} keeps records that its leader lacks, and cannot catch up until they can be set \
                 aside: {error}",
            context.directory.display()
        );
        file::remove(&path(SetAside::BATCHES)).await?;
        return Err(error);
    }
    file::sync_directory(&directory).await?;
    let folder = context.directory.file_name().unwrap_or_default().to_string_lossy();
    let (name, _) = folder.rsplit_once('-').expect("it is named for its topic and its index");
    let description =
        SetAside { partition: context.id, name: name.into(), first, next, committed, topic };
    file::replace(&path(SetAside::DESCRIPTION), &description.to_bytes()).await?;
    let (last, known) = (next + -1, if committed > first { "were" } else { "may have been" });
    tracing::warn!(
        "the cluster lacks offsets {first} to {last} of {folder}, which {known} acknowledged; \
             they are set aside in {}, and `corelog cluster recover` produces them again",
        path(SetAside::BATCHES).display()
    );
    Ok(())
}

/// Damaged batches are left out. No other replica has them to repair them from.
async fn copy_to(reader: &Reader, path: &Path, offsets: std::ops::Range<Offset>) -> Result<()> {
    let (mut copy, mut next) =
        (TempSegment::create(&reader.sources.context, path, offsets.start).await?, offsets.start);
    while next < offsets.end {
        next = match reader.read_within(Reach::Durable, next, STEP).await {
            Ok(fetched) => {
                for batch in fetched.batches() {
                    copy.push(&batch).await?;
                }
                fetched.next
            }
            Err(Error::Damaged { .. }) => next + 1,
            Err(error) => return Err(error),
        };
    }
    copy.finish(Segment::empty(offsets.start)).await.map(drop)
}
