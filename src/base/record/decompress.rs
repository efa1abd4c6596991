//! Decompresses a batch's records, in pieces and up to a limit, into a buffer that the thread
//! reuses.
//!
//! A stream must be complete, with nothing after it: one that only a lenient decoder can read would
//! stop other consumers at that offset for good.

use std::cell::Cell;
use std::hash::Hasher;
use std::io::{Cursor, Read};

use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use twox_hash::XxHash32;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{BatchError, Compression};

/// No batch may expand to more, so a reader can open whatever a writer was allowed to store.
pub const MAX_DECOMPRESSED_BYTES: usize = 256 << 20;

/// The most that a thread keeps between batches, for the buffer and again for zstd's window.
const MAX_RETAINED_BYTES: usize = 4 << 20;

/// The space that a streaming codec is offered at a time.
const STEP_BYTES: usize = 128 << 10;
/// What is gathered before it is passed on.
const PIECE_BYTES: usize = 1 << 20;

const MALFORMED: BatchError = BatchError::InvalidRecord("its records do not decompress");

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most that the records may expand to. Above 256 MiB, it counts as 256 MiB.
    pub total: usize,
    /// The most that a block may expand to. Only snappy has large ones, which are held whole.
    pub block: usize,
}

impl Limits {
    pub(super) const STORED: Limits = Limits { total: usize::MAX, block: usize::MAX };
}

/// Takes a piece, and whether that is the last. It returns how many bytes it has used, and gets the
/// others again at the start of the next piece.
type Sink<'a> = dyn FnMut(&[u8], bool) -> Result<usize, BatchError> + 'a;

/// Passes the records in `body` to a [`Sink`]. Records that are not compressed are one piece.
#[inline]
pub fn in_pieces(
    codec: Compression,
    body: &Bytes,
    limits: Limits,
    mut sink: impl FnMut(&[u8], bool) -> Result<usize, BatchError>,
) -> Result<(), BatchError> {
    match codec {
        Compression::None => sink(body, true).map(drop),
        _ => expand(codec, body, limits, &mut sink),
    }
}

/// The records in a stored `body`, all at once.
pub fn decompress(codec: Compression, body: &Bytes) -> Result<Bytes, BatchError> {
    let mut whole = body.clone();
    if codec != Compression::None {
        expand(codec, body, Limits::STORED, &mut |plain, is_last| {
            whole = if is_last { Bytes::copy_from_slice(plain) } else { Bytes::new() };
            Ok(0)
        })?;
    }
    Ok(whole)
}

fn expand(
    codec: Compression,
    body: &Bytes,
    limits: Limits,
    sink: &mut Sink,
) -> Result<(), BatchError> {
    let mut scratch = SCRATCH.take().unwrap_or_default();
    let Scratch { buffer, gzip: inflater, zstd: context } = &mut *scratch;
    let limits = Limits { total: limits.total.min(MAX_DECOMPRESSED_BYTES), ..limits };
    let mut output = Output { buffer, len: 0, passed: 0, limits, sink };
    let decoded = match codec {
        Compression::None => unreachable!("there is nothing to expand"),
        Compression::Gzip => {
            let new = || GzDecoder::new(Cursor::default());
            gzip(inflater.get_or_insert_with(new), body, &mut output)
        }
        Compression::Snappy => snappy(body, &mut output),
        Compression::Lz4 => lz4(body, &mut output),
        Compression::Zstd => zstd(context.get_or_insert_with(DCtx::create), body, &mut output),
    };
    let result = decoded.and_then(|()| output.pass_on(true));
    scratch.release();
    SCRATCH.set(Some(scratch));
    result
}

#[derive(Default)]
struct Scratch {
    /// It keeps its length, so that it is zeroed only once.
    buffer: Vec<u8>,
    gzip: Option<GzDecoder<Cursor<Bytes>>>,
    zstd: Option<DCtx<'static>>,
}

impl Scratch {
    /// Lets go of the last batch, and of the memory that an unusually large one needed.
    fn release(&mut self) {
        if self.buffer.capacity() > MAX_RETAINED_BYTES {
            self.buffer = Vec::new();
        }
        if let Some(decoder) = &mut self.gzip {
            *decoder.get_mut() = Cursor::default();
        }
        self.zstd.take_if(|context| context.sizeof() > MAX_RETAINED_BYTES);
    }
}

/// The decompressed bytes that the sink has yet to use.
struct Output<'a, 's> {
    buffer: &'a mut Vec<u8>,
    len: usize,
    /// The bytes before these.
    passed: usize,
    limits: Limits,
    sink: &'a mut Sink<'s>,
}

impl Output<'_, '_> {
    /// Space for `wanted` more bytes, or for one more than the limit allows, to detect the excess.
    fn space(&mut self, wanted: usize) -> &mut [u8] {
        let most = self.limits.total - self.passed + 1;
        let end = (self.len + wanted).min(most);
        if end > self.buffer.len() {
            self.buffer.reserve_exact(end.next_power_of_two().min(most) - self.buffer.len());
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.len..end]
    }

    fn check_fits(&self, more: usize) -> Result<(), BatchError> {
        let (size, limit) = (self.passed + self.len + more, self.limits.total);
        if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(()) }
    }

    /// Takes in bytes that were written to the space.
    fn advance(&mut self, written: usize) -> Result<(), BatchError> {
        self.check_fits(written)?;
        self.len += written;
        if self.len >= PIECE_BYTES { self.pass_on(false) } else { Ok(()) }
    }

    fn pass_on(&mut self, is_last: bool) -> Result<(), BatchError> {
        let used = (self.sink)(&self.buffer[..self.len], is_last)?;
        if used > 0 {
            self.buffer.copy_within(used..self.len, 0);
            (self.len, self.passed) = (self.len - used, self.passed + used);
        }
        Ok(())
    }
}

/// Reads one gzip member after another.
fn gzip(
    decoder: &mut GzDecoder<Cursor<Bytes>>,
    body: &Bytes,
    output: &mut Output,
) -> Result<(), BatchError> {
    decoder.reset(Cursor::new(body.clone()));
    loop {
        match decoder.read(output.space(STEP_BYTES)).map_err(|_| MALFORMED)? {
            0 if decoder.get_ref().has_remaining() => {
                let rest = std::mem::take(decoder.get_mut());
                decoder.reset(rest);
            }
            0 => return Ok(()),
            written => output.advance(written)?,
        }
    }
}

/// Reads one zstd frame after another.
fn zstd(context: &mut DCtx, body: &[u8], output: &mut Output) -> Result<(), BatchError> {
    context.reset(ResetDirective::SessionOnly).map_err(|_| MALFORMED)?;
    let mut input = InBuffer::around(body);
    loop {
        let mut space = OutBuffer::around(output.space(STEP_BYTES));
        let wanted = context.decompress_stream(&mut space, &mut input).map_err(|_| MALFORMED)?;
        let written = space.pos();
        output.advance(written)?;
        match (input.pos() == body.len(), wanted, written) {
            (true, 0, _) => return Ok(()),
            (true, _, 0) => return Err(MALFORMED),
            _ => {}
        }
    }
}

/// Reads one raw block, as librdkafka writes, or the Java client's xerial framing around several.
fn snappy(body: &[u8], output: &mut Output) -> Result<(), BatchError> {
    let Some(mut input) = body.strip_prefix(b"\x82SNAPPY\0") else {
        return snappy_block(body, output);
    };
    let _versions: [u8; 8] = take(&mut input)?;
    while !input.is_empty() {
        let len = u32::from_be_bytes(take(&mut input)?) as usize;
        snappy_block(input.split_off(..len).ok_or(MALFORMED)?, output)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], output: &mut Output) -> Result<(), BatchError> {
    /// At best, three bytes stand for 64.
    const MAX_RATIO: usize = 22;

    let len = snap::raw::decompress_len(block).map_err(|_| MALFORMED)?;
    if len > block.len() * MAX_RATIO {
        return Err(MALFORMED);
    }
    output.check_fits(len)?;
    if len > output.limits.block {
        return Err(BatchError::TooLarge { size: len, limit: output.limits.block });
    }
    let written = snap::raw::Decoder::new().decompress(block, output.space(len));
    output.advance(written.map_err(|_| MALFORMED)?)
}

/// Reads one LZ4 frame. The codec's own frame reader allocates for each frame, and accepts frames
/// that the Java client cannot read: unfinished ones, and those with linked blocks.
fn lz4(body: &[u8], output: &mut Output) -> Result<(), BatchError> {
    const BLOCK_CHECKSUMS: u8 = 1 << 4;
    const CONTENT_SIZE: u8 = 1 << 3;
    const CONTENT_CHECKSUM: u8 = 1 << 2;
    /// Version 1, independent blocks and no dictionary.
    const REQUIRED_FLAGS: u8 = 0b0110_0000;
    const UNCOMPRESSED_BLOCK: u32 = 1 << 31;

    let require = |holds: bool| if holds { Ok(()) } else { Err(MALFORMED) };
    let checksum = |bytes: &[u8]| XxHash32::oneshot(0, bytes).to_le_bytes();

    let frame = body.strip_prefix(b"\x04\x22\x4d\x18").ok_or(MALFORMED)?;
    let mut input = frame;
    let [flags, block_code] = take(&mut input)?;
    require(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
    require(matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70))?;
    let max_block_len = 1 << (8 + 2 * (block_code >> 4));
    let content_size = (flags & CONTENT_SIZE != 0).then(|| take(&mut input)).transpose()?;
    let descriptor = &frame[..frame.len() - input.len()];
    require(take(&mut input)? == [checksum(descriptor)[1]])?;

    let mut content = (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0));
    while let word @ 1.. = u32::from_le_bytes(take(&mut input)?) {
        let block = input.split_off(..(word & !UNCOMPRESSED_BLOCK) as usize).ok_or(MALFORMED)?;
        require(block.len() <= max_block_len)?;
        require(flags & BLOCK_CHECKSUMS == 0 || take(&mut input)? == checksum(block))?;
        let written = if word & UNCOMPRESSED_BLOCK != 0 {
            output.check_fits(block.len())?;
            output.space(block.len()).copy_from_slice(block);
            block.len()
        } else {
            lz4_block(block, max_block_len, output)?
        };
        content.iter_mut().for_each(|content| content.write(output.space(written)));
        output.advance(written)?;
    }

    let total = (output.passed + output.len) as u64;
    require(content_size.is_none_or(|size| u64::from_le_bytes(size) == total))?;
    if let Some(content) = content {
        require(take(&mut input)? == content.finish_32().to_le_bytes())?;
    }
    require(input.is_empty())
}

/// Returns the bytes that it has written to the output's space.
fn lz4_block(block: &[u8], max_len: usize, output: &mut Output) -> Result<usize, BatchError> {
    /// At best, one byte lengthens a match by 255.
    const MAX_RATIO: usize = 255;

    let max_len = max_len.min(block.len() * MAX_RATIO);
    match lz4_flex::block::decompress_into(block, output.space(max_len)) {
        Ok(written) => Ok(written),
        Err(lz4_flex::block::DecompressError::OutputTooSmall { expected, .. }) => {
            output.check_fits(expected.min(max_len)).and(Err(MALFORMED))
        }
        Err(_) => Err(MALFORMED),
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], BatchError> {
    let (&field, rest) = input.split_first_chunk().ok_or(MALFORMED)?;
    *input = rest;
    Ok(field)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

    use super::*;

    const CODECS: &[Compression] = Compression::ALL.split_at(1).1;

    fn expand(codec: Compression, body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
        let (mut plain, limits) = (Vec::new(), Limits { total: limit, block: limit });
        let gather = |piece: &[u8], _| Ok(plain.write(piece).unwrap());
        in_pieces(codec, &Bytes::copy_from_slice(body), limits, gather).map(|()| plain)
    }

    /// Several blocks' worth, of which the first does not compress.
    fn sample() -> Vec<u8> {
        let mut plain = b"corelog ".repeat(300_000);
        fastrand::Rng::with_seed(1).fill(&mut plain[..70_000]);
        plain
    }

    fn lz4_frame(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn the_limit_is_exact() {
        let plain = sample();
        for &codec in CODECS {
            let body = codec.compress(plain.clone());

            assert!(expand(codec, &body, plain.len()).unwrap() == plain, "{codec}");
            for limit in [0, 1000, 100_000, plain.len() - 1] {
                let error = expand(codec, &body, limit).unwrap_err();
                assert!(matches!(error, BatchError::TooLarge { .. }), "{codec}: {error}");
            }
        }
    }

    #[test]
    fn a_stream_that_is_cut_short_or_followed_by_bytes_is_refused() {
        for &codec in CODECS {
            let body = codec.compress(b"corelog ".repeat(20));

            for len in 0..body.len() {
                assert_eq!(expand(codec, &body[..len], 1000), Err(MALFORMED), "{codec} at {len}");
            }
            assert_eq!(expand(codec, &[&body[..], b"x"].concat(), 1000), Err(MALFORMED), "{codec}");
            assert_eq!(expand(codec, &body, 1000), Ok(b"corelog ".repeat(20)), "{codec}");
        }
    }

    #[test]
    fn gzip_members_and_zstd_frames_are_joined() {
        for codec in [Compression::Gzip, Compression::Zstd] {
            let body = ["one ", "", "two"].map(|part| codec.compress(part.into())).concat();

            assert_eq!(expand(codec, &body, 100).unwrap(), b"one two");
        }
    }

    #[test]
    fn xerial_blocks_are_joined() {
        let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
        for part in ["one ", "two"] {
            let block = Compression::Snappy.compress(part.into());
            body.extend((block.len() as u32).to_be_bytes());
            body.extend(block);
        }

        assert_eq!(expand(Compression::Snappy, &body, 100).unwrap(), b"one two");
    }

    #[test]
    fn an_lz4_frame_may_have_checksums_and_a_size_but_not_linked_blocks() {
        let plain = sample();
        let checked = FrameInfo::new().block_checksums(true).content_checksum(true);
        let checked = lz4_frame(checked.content_size(Some(plain.len() as u64)), &plain);
        let linked = lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), &plain);

        assert!(expand(Compression::Lz4, &checked, usize::MAX).unwrap() == plain);
        assert_eq!(expand(Compression::Lz4, &linked, usize::MAX), Err(MALFORMED));
    }

    #[test]
    fn the_buffer_stays_within_the_limit_and_a_large_one_is_not_kept() {
        let capacity = || SCRATCH.take().unwrap().buffer.capacity();
        let body = Compression::Zstd.compress(vec![0; 2 * MAX_RETAINED_BYTES]);

        expand(Compression::Zstd, &body, 300_000).unwrap_err();
        assert_eq!(capacity(), 300_001);

        expand(Compression::Zstd, &body, usize::MAX).unwrap();
        assert_eq!(capacity(), PIECE_BYTES);

        decompress(Compression::Zstd, &body.into()).unwrap();
        assert_eq!(capacity(), 0);
    }
}
