//! The calls that corelog makes to the `crc-fast` crate, implemented with the `crc32c` crate.
//!
//! The `checksum` script patches this in to build a broker that differs in nothing else.

pub use crc32c::crc32c as crc32_iscsi;

pub enum CrcAlgorithm {
    Crc32Iscsi,
}

#[derive(Clone, Copy)]
pub struct Digest(u32);

impl Digest {
    #[inline]
    pub fn new(_: CrcAlgorithm) -> Digest {
        Digest(0)
    }

    #[inline]
    pub fn update(&mut self, bytes: &[u8]) {
        self.0 = crc32c::crc32c_append(self.0, bytes);
    }

    #[inline]
    pub fn finalize(&self) -> u64 {
        self.0.into()
    }
}
