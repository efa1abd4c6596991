//! The codecs and their names.

use std::fmt;
use std::str::FromStr;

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
