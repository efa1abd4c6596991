//! Compresses a batch's records, whole or in pieces, with contexts that the thread reuses.
//!
//! The result is always one frame, since some clients read only the first.

use std::cell::Cell;

use flate2::{FlushCompress, Status};
use lz4::block::CompressionMode;
use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd::zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use super::Compression;

/// The Java client's framing of several snappy blocks: a mark and two versions.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
/// Independent blocks of 64 KiB. The Java client cannot read linked ones.
const LZ4_HEADER: &[u8] = b"\x04\x22\x4d\x18\x60\x40\x82";
const LZ4_STORED: u32 = 1 << 31;
/// As in Kafka, this level means the fast compressor, and every other the thorough one.
const LZ4_DEFAULT_LEVEL: i32 = 9;
const BLOCK_BYTES: usize = 64 << 10;
/// The most that a thread keeps of zstd's tables between batches.
const MAX_RETAINED_BYTES: usize = 4 << 20;
const INFALLIBLE: &str = "compressing into memory does not fail";

thread_local! {
    static CONTEXTS: Cell<Option<Box<Contexts>>> = const { Cell::new(None) };
}

/// A codec, and its level unless that is the default.
pub type Codec = (Compression, Option<i32>);

/// Whether the level is one at which a large batch takes from tens of milliseconds to seconds.
#[cfg(feature = "broker")]
pub fn is_slow(codec: Codec) -> bool {
    match codec {
        (Compression::Lz4, Some(level)) => level != LZ4_DEFAULT_LEVEL,
        (_, level) => level > Some(6),
    }
}

#[derive(Default)]
struct Contexts {
    gzip: Option<(flate2::Compression, flate2::Compress)>,
    whole_gzip: Option<(flate2::Compression, libdeflater::Compressor)>,
    snappy: Option<snap::raw::Encoder>,
    zstd: Option<CCtx<'static>>,
    /// For a block, whose size is written before it.
    block: Vec<u8>,
}

pub struct Compressor {
    codec: Codec,
    contexts: Box<Contexts>,
    is_started: bool,
    output: Vec<u8>,
}

impl Compression {
    /// `plain` is no larger than a batch may be, which every codec can take.
    pub(super) fn compress(self, plain: Vec<u8>) -> Vec<u8> {
        if self == Compression::None {
            return plain;
        }
        let mut compressor = Compressor::new((self, None));
        compressor.write(&plain, true);
        compressor.finish()
    }
}

impl Compressor {
    pub fn new(codec: Codec) -> Compressor {
        let contexts = CONTEXTS.take().unwrap_or_default();
        Compressor { codec, contexts, is_started: false, output: Vec::new() }
    }

    /// The bytes so far.
    pub fn written(&self) -> usize {
        self.output.len()
    }

    pub fn write(&mut self, plain: &[u8], is_last: bool) {
        match self.codec.0 {
            Compression::None => self.output.extend_from_slice(plain),
            Compression::Gzip => self.gzip(plain, is_last),
            Compression::Snappy => self.snappy(plain, is_last),
            Compression::Lz4 => self.lz4(plain, is_last),
            Compression::Zstd => self.zstd(plain, is_last),
        }
        self.is_started = true;
    }

    /// Follows the last write.
    pub fn finish(mut self) -> Vec<u8> {
        self.contexts.zstd.take_if(|context| context.sizeof() > MAX_RETAINED_BYTES);
        CONTEXTS.set(Some(self.contexts));
        // Codecs reserve for the worst case, and a batch can stay in a cache for long.
        self.output.shrink_to_fit();
        self.output
    }

    fn gzip(&mut self, mut plain: &[u8], is_last: bool) {
        let level = self.codec.1.and_then(|level| u32::try_from(level).ok());
        let level = level.map_or_else(flate2::Compression::default, flate2::Compression::new);
        if !self.is_started && is_last {
            return self.whole_gzip(plain, level);
        }
        self.contexts.gzip.take_if(|(known, _)| *known != level);
        let new = || (level, flate2::Compress::new_gzip(level, 15));
        let (_, context) = self.contexts.gzip.get_or_insert_with(new);
        if !self.is_started {
            context.reset();
        }
        let flush = if is_last { FlushCompress::Finish } else { FlushCompress::None };
        while is_last || !plain.is_empty() {
            self.output.reserve(plain.len() / 4 + 256);
            let before = context.total_in();
            let status = context.compress_vec(plain, &mut self.output, flush).expect(INFALLIBLE);
            plain = &plain[(context.total_in() - before) as usize..];
            if status == Status::StreamEnd {
                break;
            }
        }
    }

    /// libdeflate is a quarter faster than zlib-rs, and cannot take a stream.
    fn whole_gzip(&mut self, plain: &[u8], level: flate2::Compression) {
        self.contexts.whole_gzip.take_if(|(known, _)| *known != level);
        let (_, context) = self.contexts.whole_gzip.get_or_insert_with(|| {
            let own = libdeflater::CompressionLvl::new(level.level() as i32).unwrap_or_default();
            (level, libdeflater::Compressor::new(own))
        });
        self.output.resize(context.gzip_compress_bound(plain.len()), 0);
        let len = context.gzip_compress(plain, &mut self.output).expect(INFALLIBLE);
        self.output.truncate(len);
    }

    /// Writes one raw block if it has all the records at once, and otherwise the Java framing.
    fn snappy(&mut self, plain: &[u8], is_last: bool) {
        let Contexts { snappy, block, .. } = &mut *self.contexts;
        let encoder = snappy.get_or_insert_with(snap::raw::Encoder::new);
        if !self.is_started && is_last {
            self.output = encoder.compress_vec(plain).expect(INFALLIBLE);
            return;
        }
        self.output.extend_from_slice(if self.is_started { &[] } else { XERIAL_HEADER });
        block.resize(snap::raw::max_compress_len(BLOCK_BYTES), 0);
        for part in plain.chunks(BLOCK_BYTES) {
            let len = encoder.compress(part, block).expect(INFALLIBLE);
            self.output.extend((len as u32).to_be_bytes());
            self.output.extend_from_slice(&block[..len]);
        }
    }

    fn lz4(&mut self, plain: &[u8], is_last: bool) {
        let level = self.codec.1.filter(|level| *level != LZ4_DEFAULT_LEVEL);
        let block = &mut self.contexts.block;
        block.resize(lz4::block::compress_bound(BLOCK_BYTES).expect(INFALLIBLE), 0);
        self.output.extend_from_slice(if self.is_started { &[] } else { LZ4_HEADER });
        for part in plain.chunks(BLOCK_BYTES) {
            let mode = level.map(CompressionMode::HIGHCOMPRESSION);
            let len = lz4::block::compress_to_buffer(part, mode, false, block).expect(INFALLIBLE);
            let (flag, bytes) =
                if len < part.len() { (0, &block[..len]) } else { (LZ4_STORED, part) };
            self.output.extend((flag | bytes.len() as u32).to_le_bytes());
            self.output.extend_from_slice(bytes);
        }
        self.output.extend_from_slice(if is_last { &[0; 4] } else { &[] });
    }

    fn zstd(&mut self, plain: &[u8], is_last: bool) {
        let context = self.contexts.zstd.get_or_insert_with(CCtx::create);
        if !self.is_started {
            let level = self.codec.1.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
            context.reset(ResetDirective::SessionAndParameters).expect(INFALLIBLE);
            context.set_parameter(CParameter::CompressionLevel(level)).expect(INFALLIBLE);
            // For a stream of unknown size, the high levels would take hundreds of megabytes.
            let small =
                [CParameter::WindowLog(21), CParameter::HashLog(19), CParameter::ChainLog(20)];
            for bound in small.into_iter().filter(|_| !is_last && level > 6) {
                context.set_parameter(bound).expect(INFALLIBLE);
            }
        }
        let end = match is_last {
            true => ZSTD_EndDirective::ZSTD_e_end,
            false => ZSTD_EndDirective::ZSTD_e_continue,
        };
        let mut input = InBuffer::around(plain);
        loop {
            self.output.reserve(zstd::zstd_safe::compress_bound(plain.len() - input.pos()));
            let written = self.output.len();
            let mut output = OutBuffer::around_pos(&mut self.output, written);
            let left = context.compress_stream2(&mut output, &mut input, end).expect(INFALLIBLE);
            if input.pos() == plain.len() && (left == 0 || !is_last) {
                break;
            }
        }
    }
}
