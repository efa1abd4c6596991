//! Reading the big-endian fields of stored states and journal entries. `None` means too few bytes,
//! or an impossible value.

use bytes::BufMut;
use uuid::Uuid;

use crate::base::types::{FilePosition, Offset, PartitionId, Timestamp, TopicId};

/// Far beyond any segment, and small enough that sums of positions cannot overflow.
const MAX_POSITION: u64 = 1 << 40;

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn offset(&mut self) -> Option<Offset> {
        self.i64().map(Offset)
    }

    pub fn timestamp(&mut self) -> Option<Timestamp> {
        self.i64().map(Timestamp)
    }

    pub fn position(&mut self) -> Option<FilePosition> {
        self.u64().filter(|position| *position <= MAX_POSITION).map(FilePosition)
    }

    pub fn partition(&mut self) -> Option<PartitionId> {
        Some(PartitionId { topic: TopicId(Uuid::from_bytes(self.array()?)), index: self.u32()? })
    }

    /// A count, then that many items. The count is never used to allocate.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}

pub fn put_partition(out: &mut impl BufMut, id: PartitionId) {
    out.put_slice(id.topic.0.as_bytes());
    out.put_u32(id.index);
}
