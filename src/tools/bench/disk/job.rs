//! One way to load a drive.

use std::fmt;

use clap::ValueEnum;

use crate::base::types::units::format_size;
use crate::tools::bench::name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    SeqWrite,
    RandWrite,
    SeqRead,
    RandRead,
}

impl Pattern {
    pub fn is_write(self) -> bool {
        matches!(self, Pattern::SeqWrite | Pattern::RandWrite)
    }

    pub fn is_random(self) -> bool {
        matches!(self, Pattern::RandWrite | Pattern::RandRead)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Io {
    /// Past the page cache, with O_DIRECT
    Direct,
    /// Through the page cache; the time includes writing it back
    Buffered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Durability {
    /// A write may still be in the drive's cache
    None,
    /// The file is opened with O_DSYNC, which is RWF_DSYNC on each write
    Dsync,
    /// fdatasync after each write
    Fdatasync,
    /// fsync after each write
    Fsync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FileState {
    /// Every block has been written before, so the file system has nothing to record
    Prewritten,
    /// Space is reserved, but each block is written for the first time
    Fallocated,
    /// The file starts empty
    Growing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub pattern: Pattern,
    pub block_size: u64,
    /// Operations in flight on each core.
    pub depth: usize,
    pub cores: usize,
    pub io: Io,
    pub durability: Durability,
    pub file: FileState,
}

/// A part of a job that a plot varies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dimension {
    BlockSize,
    Depth,
    Cores,
}

impl Job {
    /// Direct I/O from one core on a pre-written file, with no sync.
    pub fn plain(pattern: Pattern, block_size: u64, depth: usize) -> Job {
        let (io, durability, file) = (Io::Direct, Durability::None, FileState::Prewritten);
        Job { pattern, block_size, depth, cores: 1, io, durability, file }
    }

    /// Whether it writes, and counts a write only when a sync has made it durable.
    pub fn is_durable(&self) -> bool {
        self.durability != Durability::None
    }

    pub fn is_unsynced_write(&self) -> bool {
        self.pattern.is_write() && !self.is_durable()
    }

    pub fn buffer_bytes(&self) -> u64 {
        self.block_size.saturating_mul((self.depth * self.cores) as u64)
    }

    pub fn along(&self, dimension: Dimension) -> f64 {
        match dimension {
            Dimension::BlockSize => self.block_size as f64,
            Dimension::Depth => self.depth as f64,
            Dimension::Cores => self.cores as f64,
        }
    }

    /// What sets the job apart from a plain one, other than `omitted`.
    pub fn label(&self, omitted: Option<Dimension>) -> String {
        let shows = |dimension| omitted != Some(dimension);
        let parts = [
            (true, name(self.pattern)),
            (shows(Dimension::BlockSize), format_size(self.block_size)),
            (shows(Dimension::Depth), format!("depth {}", self.depth)),
            (shows(Dimension::Cores) && self.cores > 1, format!("{} cores", self.cores)),
            (self.io != Io::Direct, name(self.io)),
            (self.is_durable(), name(self.durability)),
            (self.file != FileState::Prewritten, name(self.file)),
        ];
        let shown = parts.into_iter().filter_map(|(is_shown, part)| is_shown.then_some(part));
        shown.collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.label(None))
    }
}
