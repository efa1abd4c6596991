//! The compression formats of record batches.

use std::io::{Read, Write};

use bytes::{Buf, BufMut};

const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Codec {
    #[default]
    None,
    Gzip,
    /// One raw block, as librdkafka sends it.
    Snappy,
    /// Framed blocks, as the Java client sends them.
    SnappyXerial,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::None, Self::Gzip, Self::Snappy, Self::SnappyXerial, Self::Lz4, Self::Zstd];

    /// The low bits of a batch's attributes.
    pub fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy | Self::SnappyXerial => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub fn detect(attributes: i16, payload: &[u8]) -> Self {
        match Self::ALL.into_iter().find(|codec| codec.id() == attributes & 7).expect("a codec") {
            Self::Snappy if payload.starts_with(&XERIAL_HEADER[..8]) => Self::SnappyXerial,
            codec => codec,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::SnappyXerial => {
                let mut framed = XERIAL_HEADER.to_vec();
                for block in plain.chunks(32 * 1024).map(|block| Self::Snappy.compress(block)) {
                    framed.put_u32(block.len() as u32);
                    framed.put_slice(&block);
                }
                framed
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    pub fn decompress(self, payload: &[u8]) -> Vec<u8> {
        match self {
            Self::None => payload.to_vec(),
            Self::Gzip => read_all(flate2::read::GzDecoder::new(payload)),
            Self::Snappy => snap::raw::Decoder::new().decompress_vec(payload).unwrap(),
            Self::SnappyXerial => {
                let mut blocks = &payload[XERIAL_HEADER.len()..];
                let mut plain = Vec::new();
                while blocks.has_remaining() {
                    let length = blocks.get_u32() as usize;
                    plain.extend(Self::Snappy.decompress(&blocks.copy_to_bytes(length)));
                }
                plain
            }
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(payload)),
            Self::Zstd => zstd::decode_all(payload).unwrap(),
        }
    }
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}
