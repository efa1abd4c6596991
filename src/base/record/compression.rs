//! The codecs, their names, and compressing with them.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::BatchError;

/// How a batch's records are compressed. The names are those of Kafka's `compression.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    /// In the order of their ids.
    pub(super) const ALL: [Compression; 5] =
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(super) fn from_id(id: u8) -> Result<Compression, BatchError> {
        let known = Self::ALL.get(usize::from(id)).copied();
        known.ok_or_else(|| BatchError::UnsupportedCompression(id.to_string()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// `plain` is no larger than a batch may be, which every codec can take.
    pub(super) fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        let compressed = match self {
            Self::None => return plain,
            Self::Gzip => gzip(&plain),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(&plain).map_err(Into::into),
            Self::Lz4 => lz4(&plain),
            Self::Zstd => zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL),
        };
        let mut compressed = compressed.expect("compressing into memory does not fail");
        // Codecs reserve for the worst case, and a batch can stay in a cache for long.
        compressed.shrink_to_fit();
        compressed
    }
}

fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(plain)?;
    encoder.finish()
}

fn lz4(plain: &[u8]) -> io::Result<Vec<u8>> {
    // The Java client cannot read linked blocks.
    let frame = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = BatchError;

    fn from_str(name: &str) -> Result<Compression, BatchError> {
        let known = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| BatchError::UnsupportedCompression(name.to_owned()))
    }
}
