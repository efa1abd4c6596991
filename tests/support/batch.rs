//! Record batches: building them, wrong ones included, and reading fetched ones.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};

use super::Codec;

pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const CONTROL: i16 = 1 << 5;

/// Positions of fields in an encoded batch.
pub const LENGTH_AT: usize = 8;
pub const MAGIC_AT: usize = 16;
pub const CRC_AT: usize = 17;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Record {
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        let value = Some(Bytes::copy_from_slice(value.as_ref()));
        Self { timestamp: now_ms(), key: None, value, headers: Vec::new() }
    }

    pub fn at(timestamp: i64) -> Self {
        Self { timestamp, ..Self::new(timestamp.to_string()) }
    }

    /// The value, as text.
    pub fn text(&self) -> String {
        String::from_utf8(self.value.as_ref().expect("a value").to_vec()).unwrap()
    }

    pub fn encode(&self, base_timestamp: i64, offset_delta: i64) -> Vec<u8> {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp - base_timestamp);
        put_varint(&mut body, offset_delta);
        put_nullable(&mut body, self.key.as_deref());
        put_nullable(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_nullable(&mut body, Some(name.as_bytes()));
            put_nullable(&mut body, value.as_deref());
        }
        let mut record = Vec::new();
        put_nullable(&mut record, Some(&body));
        record
    }

    /// The record at the front of `bytes`, and its offset delta.
    fn decode(bytes: &mut Bytes, base_timestamp: i64) -> (i64, Self) {
        let body = &mut get_nullable(bytes).expect("a record");
        let _attributes = body.get_i8();
        let timestamp = base_timestamp + get_varint(body);
        let offset_delta = get_varint(body);
        let (key, value) = (get_nullable(body), get_nullable(body));
        let headers = (0..get_varint(body))
            .map(|_| (String::from_utf8(get_nullable(body).unwrap().into()), get_nullable(body)))
            .map(|(name, value)| (name.unwrap(), value))
            .collect();
        (offset_delta, Self { timestamp, key, value, headers })
    }
}

/// A batch as a producer sends it. `new` makes the fields agree; a test may then make them lie.
#[derive(Clone)]
pub struct Batch {
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
    /// The encoded records, compressed if `attributes` says so.
    pub payload: Vec<u8>,
}

impl Batch {
    pub fn new(records: &[Record]) -> Self {
        let base_timestamp = records[0].timestamp;
        let encoded: Vec<_> =
            (0..).zip(records).map(|(i, record)| record.encode(base_timestamp, i)).collect();
        Self {
            attributes: 0,
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp,
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap(),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: records.len() as i32,
            payload: encoded.concat(),
        }
    }

    pub fn of<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Self {
        Self::new(&values.into_iter().map(Record::new).collect::<Vec<_>>())
    }

    /// One record with a value of this size.
    pub fn filler(bytes: usize) -> Self {
        Self::of([vec![b'x'; bytes]])
    }

    pub fn compressed(self, codec: Codec) -> Self {
        let payload = codec.compress(&self.payload);
        Self { attributes: self.attributes | codec.id(), payload, ..self }
    }

    pub fn sequenced(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self { producer_id, producer_epoch, base_sequence, ..self }
    }

    /// The bytes, with a true length and checksum.
    pub fn encode(&self) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.count);
        checked.put_slice(&self.payload);

        let mut batch = Vec::new();
        batch.put_i64(0); // Base offset.
        batch.put_i32(9 + checked.len() as i32);
        batch.put_i32(-1); // Leader epoch.
        batch.put_i8(2); // Magic.
        batch.put_u32(crc32c(&checked));
        batch.put_slice(&checked);
        batch
    }
}

/// A batch as a consumer gets it.
#[derive(Debug)]
pub struct StoredBatch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub attributes: i16,
    pub producer_id: i64,
    pub codec: Codec,
    pub max_timestamp: i64,
    pub records: Vec<Record>,
    /// One for each record.
    pub offsets: Vec<i64>,
    last_offset_delta: i32,
}

impl StoredBatch {
    /// Checks and decodes the whole batches. A fetch may end in part of one, which is dropped.
    pub fn decode_all(bytes: Bytes) -> Vec<Self> {
        let batches = Self::decode_compacted(bytes);
        for batch in &batches {
            assert_eq!(batch.offsets, Vec::from_iter(batch.base_offset..batch.next_offset()));
        }
        batches
    }

    /// Like `decode_all`, where a batch may have lost some of its records, or all.
    pub fn decode_compacted(mut bytes: Bytes) -> Vec<Self> {
        let mut batches = Vec::new();
        while bytes.len() >= 12 {
            let base_offset = bytes.get_i64();
            let length = bytes.get_u32() as usize;
            if length > bytes.len() {
                break;
            }
            batches.push(Self::decode(base_offset, bytes.split_to(length)));
        }
        batches
    }

    fn decode(base_offset: i64, mut bytes: Bytes) -> Self {
        let leader_epoch = bytes.get_i32();
        assert_eq!(bytes.get_i8(), 2, "magic of the batch at {base_offset}");
        assert_eq!(bytes.get_u32(), crc32c(&bytes), "checksum of the batch at {base_offset}");
        let attributes = bytes.get_i16();
        let last_offset_delta = bytes.get_i32();
        let (base_timestamp, max_timestamp) = (bytes.get_i64(), bytes.get_i64());
        let producer_id = bytes.get_i64();
        bytes.advance(6); // Epoch and sequence.
        let count = bytes.get_i32();

        let codec = Codec::detect(attributes, &bytes);
        let mut plain = Bytes::from(codec.decompress(&bytes));
        let (offsets, records) = (0..count)
            .map(|_| {
                let (offset_delta, record) = Record::decode(&mut plain, base_timestamp);
                (base_offset + offset_delta, record)
            })
            .unzip();
        Self {
            base_offset,
            leader_epoch,
            attributes,
            producer_id,
            codec,
            max_timestamp,
            records,
            offsets,
            last_offset_delta,
        }
    }

    pub fn next_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta) + 1
    }
}

fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

pub fn put_varint(bytes: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_nullable(bytes: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(bytes, field.map_or(-1, |field| field.len() as i64));
    bytes.extend_from_slice(field.unwrap_or_default());
}

fn get_nullable(bytes: &mut Bytes) -> Option<Bytes> {
    usize::try_from(get_varint(bytes)).ok().map(|length| bytes.split_to(length))
}
