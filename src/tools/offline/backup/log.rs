//! One partition of a backup: its segments, and the state that describes them.
//!
//! Batches keep their offsets. Leader epochs become 0, which is that of a broker on its own.

use std::fs::{self, DirBuilder, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::base::record::{Batch, Marker, Outcome, Serial};
use crate::base::types::{
    Error, LeaderEpoch, Offset, PartitionId, Producer, ProducerId, Result, Timestamp,
};
use crate::storage::log::{self, LogState, Segment, Span, Transactions};
use crate::tools::offline::disk::{failed, sync_directory};

const EPOCH: LeaderEpoch = LeaderEpoch(0);

pub struct LogCopy {
    id: PartitionId,
    directory: PathBuf,
    segment_bytes: u64,
    state: LogState,
    /// The active segment's, once it has a batch.
    file: Option<BufWriter<File>>,
}

impl LogCopy {
    pub(super) fn new(id: PartitionId, directory: PathBuf, segment_bytes: u64) -> LogCopy {
        LogCopy { id, directory, segment_bytes, state: empty(Offset(0)), file: None }
    }

    pub fn next(&self) -> Offset {
        self.state.next
    }

    pub fn bytes(&self) -> u64 {
        self.state.stored_bytes()
    }

    /// Drops all that has been copied.
    pub fn restart_at(&mut self, start: Offset) -> Result<()> {
        if self.file.take().is_some() {
            fs::remove_dir_all(&self.directory).map_err(failed("remove", &self.directory))?;
        }
        self.state = empty(start);
        Ok(())
    }

    /// Makes a log that is empty one whose `offsets` are all in the object tier.
    pub fn offload(&mut self, offsets: Range<Offset>, open: &[(Producer, Offset)]) {
        self.state = empty(offsets.end);
        (self.state.start, self.state.transactions) =
            (offsets.start, Transactions::with_open(open));
    }

    /// The transactions whose markers it has, and that are aborted.
    pub fn aborted(&self) -> Vec<Span> {
        self.state.transactions.aborted_in(&(Offset(0)..self.state.next)).1
    }

    /// Appends the source's batch that holds the next offset.
    pub fn copy(&mut self, batch: Batch) -> Result<()> {
        let (header, next) = (batch.header, self.state.next);
        let refuse = |problem| {
            let (directory, base) = (self.directory.display(), header.base_offset());
            Err(Error::invalid_records(format!(
                "the batch at offset {base} of {directory} {problem}; back up a corelog broker"
            )))
        };
        if header.is_control() && header.producer().is_none_or(|marker| marker.first < 0) {
            return refuse("is another broker's marker");
        }
        if !(header.base_offset()..header.next_offset()).contains(&next) {
            return refuse("does not follow the one before it");
        }
        if header.base_offset() < next {
            // Compaction has joined this gap to one that is copied already.
            if header.record_count() == 0 && !header.is_transactional() {
                let mut rest = Batch::fillers(next..header.next_offset(), EPOCH);
                return rest.try_for_each(|filler| self.append(filler));
            }
            if self.file.is_some() {
                return refuse("overlaps the one before it");
            }
            // The log starts in the middle of its first batch.
            self.state.next = header.base_offset();
            self.state.active = Segment::empty(self.state.next);
        }
        self.append(batch)
    }

    /// Gives the batch the next offsets.
    pub(super) fn append(&mut self, Batch { mut header, body }: Batch) -> Result<()> {
        header.assign(self.state.next, EPOCH);
        if self.file.is_some() && (self.state.active.end + header.size()).0 > self.segment_bytes {
            self.close_segment()?;
            self.state.roll();
        }
        let path = log::segment_path(&self.directory, self.state.active.base);
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                create_directory(&self.directory)?;
                BufWriter::with_capacity(1 << 20, create_file(&path)?)
            }
        };
        let file = self.file.insert(file);
        let written = file.write_all(header.as_bytes()).and_then(|()| file.write_all(&body));
        written.map_err(failed("write", &path))?;
        self.state.apply_without_producer(&header, Timestamp::now());
        self.state.transactions.decide(self.state.next);
        Ok(())
    }

    /// Ends the open transactions, since no coordinator of the copy would. Those for which `commit`
    /// has no marker are aborted. Returns how many were aborted.
    pub fn end_open_transactions(
        &mut self,
        commit: impl Fn(ProducerId) -> Option<Marker>,
    ) -> Result<usize> {
        let (open, mut aborted) = (Vec::from_iter(self.state.transactions.all_open()), 0);
        for (producer, _) in open {
            let abort = Marker { producer, serial: Serial::default(), outcome: Outcome::Abort };
            let marker = commit(producer.id).unwrap_or(abort);
            aborted += usize::from(marker.outcome == Outcome::Abort);
            self.append(marker.batch(Timestamp::now()))?;
        }
        Ok(aborted)
    }

    pub(super) fn finish(mut self) -> Result<(PartitionId, LogState)> {
        self.close_segment()?;
        self.state.on_copied();
        Ok((self.id, self.state))
    }

    fn close_segment(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let path = log::segment_path(&self.directory, self.state.active.base);
        file.flush().and_then(|()| file.get_ref().sync_all()).map_err(failed("write", &path))?;
        sync_directory(&self.directory)
    }
}

fn empty(start: Offset) -> LogState {
    let mut state = LogState::default();
    (state.version, state.start, state.next) = (1, start, start);
    state.active = Segment::empty(start);
    state
}

pub fn create_directory(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create", path))
}

pub fn create_file(path: &Path) -> Result<File> {
    let created = File::options().write(true).create_new(true).mode(0o600).open(path);
    created.map_err(failed("create", path))
}
