//! The list of the files that hold a partition's cold producers. There is no I/O here.

use bytes::BufMut;

use crate::base::types::{Offset, ProducerId, Timestamp};
use crate::storage::log::state::Fields;

/// One file, which never changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProducerPage {
    /// Random, and the file's name.
    pub id: u64,
    pub first: ProducerId,
    pub last: ProducerId,
    pub last_write: Timestamp,
    /// The earliest offset at which the log has been truncated since the file was written.
    pub truncated_at: Offset,
}

/// In the order of their producers. No two overlap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pages(pub Vec<ProducerPage>);

impl Pages {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The page that has the producer, if any has.
    pub fn covering(&self, producer: ProducerId) -> Option<ProducerPage> {
        let page = self.0.get(self.0.partition_point(|page| page.last < producer))?;
        (page.first <= producer).then_some(*page)
    }

    pub fn truncate(&mut self, offset: Offset) {
        self.0.iter_mut().for_each(|page| page.truncated_at = page.truncated_at.min(offset));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for ProducerPage { id, first, last, last_write, truncated_at } in &self.0 {
            out.put_u64(*id);
            [first.0, last.0, last_write.0, truncated_at.0]
                .into_iter()
                .for_each(|it| out.put_i64(it));
        }
    }

    pub fn decode(fields: &mut Fields) -> Option<Pages> {
        let page = |f: &mut Fields| {
            let (id, first, last) = (f.u64()?, ProducerId(f.i64()?), ProducerId(f.i64()?));
            Some(ProducerPage {
                id,
                first,
                last,
                last_write: f.timestamp()?,
                truncated_at: f.offset()?,
            })
        };
        fields.list(page).map(Pages)
    }
}
