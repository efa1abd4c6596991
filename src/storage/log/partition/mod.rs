//! One partition: its parts, and the order in which they are called.
//!
//! Each part keeps its own fields private. An append that nothing holds up is staged at once.
//! Everything else waits in the partition's queue, and one task carries it out in order.
//!
//! | file | what it orders |
//! |---|---|
//! | `append` | an append: checking it, giving it offsets, and staging it |
//! | `queue` | the appends and the steps that have to wait |
//! | `removal` | trimming, truncation, closing and deletion |
//! | `retention` | deciding what retention removes |
//! | `offload` | dropping the segments whose records are in the object tier |
//! | `swap` | putting a rewritten segment in the place of others |
//! | `follower`, `set_aside` | making a follower's log match its leader's |
//! | `transfer` | moving to another shard |
//! | `copy`, `relocation` | moving to another drive |

mod append;
#[cfg(feature = "broker")]
mod copy;
mod feed;
#[cfg(feature = "broker")]
mod follower;
#[cfg(feature = "broker")]
mod offload;
mod queue;
#[cfg(feature = "broker")]
mod relocation;
mod removal;
mod retention;
#[cfg(feature = "broker")]
mod set_aside;
mod swap;
#[cfg(feature = "broker")]
mod transfer;

use std::ops::Range;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use feed::Feed;
use queue::Queue;
pub use queue::{Done, awaited};
pub use swap::Swap;
#[cfg(feature = "broker")]
pub use {
    copy::DirectoryCopy,
    relocation::Destination,
    set_aside::{LostTopic, SetAside},
    transfer::{Departure, transfer},
};

use super::commit::{JournalWriter, Participant, Pin};
use super::context::Context;
use super::files::block_start;
use super::limits::IDLE;
use super::producer::{ProducerFiles, SequenceCheck};
use super::read::{Reader, Sources};
use super::replica::Replica;
use super::resources::Resources;
use super::segment::{SegmentIndex, SegmentSet, SegmentWriter};
use super::state::{LogState, Mark};
use crate::base::types::{Error, Offset, PartitionId, TopicConfig, is_internal};
use crate::storage::journal::Frame;

pub struct Partition {
    pub context: Rc<Context>,
    pub segments: Rc<SegmentSet>,
    index: Rc<SegmentIndex>,
    writer: Rc<SegmentWriter>,
    pub replica: Rc<Replica>,
    sequences: SequenceCheck,
    pub producer_files: ProducerFiles,
    pub reader: Reader,
    pub feed: Feed,
    queue: Queue,
}

impl Partition {
    /// An inactive partition. It touches no file until it is used.
    pub fn new(
        (id, topic): (PartitionId, &str),
        config: Arc<TopicConfig>,
        resources: Rc<Resources>,
        journal: Rc<JournalWriter>,
        state: LogState,
    ) -> Rc<Partition> {
        let context = Rc::new(Context::new((id, topic), config, resources, journal));
        let segments = Rc::new(SegmentSet::new(context.clone(), state));
        let index = Rc::new(SegmentIndex::new(context.clone(), segments.clone()));
        let replica = Rc::new(Replica::new(context.clone(), segments.clone()));
        Rc::new_cyclic(|this: &Weak<Partition>| {
            let writer =
                SegmentWriter::new(&context, &segments, &index, this.clone(), is_internal(topic));
            let sources = Sources { context, segments, index, writer: Rc::new(writer) };
            let Sources { context, segments, index, writer } = sources.clone();
            Partition {
                sequences: SequenceCheck::new(segments.clone()),
                producer_files: ProducerFiles::new(segments.clone()),
                reader: Reader::new(sources, replica.clone()),
                context,
                segments,
                index,
                writer,
                replica,
                feed: Feed::default(),
                queue: Queue::default(),
            }
        })
    }

    /// The first offset, and the offset after the last committed record.
    pub fn bounds(&self) -> Range<Offset> {
        self.replica.bounds()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.context.config().clone()
    }

    pub fn configure(&self, config: Arc<TopicConfig>) {
        // A compaction under way may no longer be wanted.
        if self.config() != config {
            self.segments.change_shape();
        }
        self.context.set_config(config);
    }

    /// Checks a segment, unless it has gone, at `rate` bytes a second.
    pub async fn scrub(&self, base: Offset, rate: u64) -> Result<(), Error> {
        super::read::scrub(&self.reader.sources, base, rate).await
    }
}

impl Participant for Partition {
    fn contribute(&self, frame: &mut Frame) -> Option<Mark> {
        self.writer.contribute(frame, self.replica.stored_watermark())
    }

    fn on_durable(&self, mark: Mark) -> usize {
        let bytes = self.segments.on_durable(mark);
        if bytes > 0 {
            self.replica.on_durable(bytes);
            self.context.resources.metrics.appended_bytes.add(bytes);
            self.index.save_if_due();
            self.writer.flush_if_worthwhile();
        }
        self.context.notify();
        bytes
    }

    fn fail(self: Rc<Self>, error: &Error) {
        self.replica.fail_waiters(error);
        self.run_queue();
        self.context.notify();
    }

    fn resume(self: Rc<Self>) {
        self.run_queue();
    }

    fn save_watermark(&self) {
        let watermark = self.replica.stored_watermark().filter(|_| !self.context.is_retired());
        watermark.inspect(|watermark| self.writer.save_watermark(*watermark));
    }

    fn pin(&self) -> &Pin {
        &self.writer.pin
    }

    fn has_whole_blocks_to_write(&self) -> bool {
        block_start(self.segments.active().end) > self.writer.flushed()
    }

    fn is_idle(&self) -> bool {
        self.writer.is_active() && self.writer.since_last_append() >= IDLE
    }
}
