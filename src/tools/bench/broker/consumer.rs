//! Consumers, which check every byte that they read, and that offsets leave no gap.

use std::io::IoSlice;

use anyhow::{Context, Result, bail, ensure};

use super::digest::Digest;
use super::link::{Link, ReceiveBuffer};
use super::target::{Leader, Target};
use super::template::Tag;
use super::wire;
use crate::base::record::{BatchHeader, HEADER_LEN};
use crate::base::types::Offset;
use crate::runtime::io::now;

/// One consumer's connection to one leader.
pub struct Consumer<'a> {
    target: &'a Target,
    link: Link,
    input: ReceiveBuffer,
    /// What it has read of each of its partitions, in their order.
    read: Vec<(i32, Digest)>,
    /// Whether the producers were told their batches' offsets.
    acked: bool,
    /// Where the next fetch begins in `read`, so that no partition starves.
    turn: usize,
}

impl<'a> Consumer<'a> {
    /// Starts each of `partitions` where its digest in `digests` starts.
    pub fn connect(
        target: &'a Target,
        leader: &Leader,
        partitions: &[i32],
        digests: &[Digest],
        acked: bool,
    ) -> Result<Consumer<'a>> {
        let empty = |&index: &i32| (index, Digest::starting_at(digests[index as usize].start));
        let (link, read) = (target.connect(leader)?, partitions.iter().map(empty).collect());
        Ok(Consumer { target, link, input: ReceiveBuffer::default(), read, acked, turn: 0 })
    }

    pub fn partitions(&self) -> usize {
        self.read.len()
    }

    /// The next offset to read in each of its partitions.
    pub fn positions(&self) -> impl Iterator<Item = (i32, Offset)> {
        self.read.iter().map(|(partition, digest)| (*partition, digest.end()))
    }

    pub fn rewind(&mut self) {
        self.read.iter_mut().for_each(|(_, it)| *it = Digest::starting_at(it.start));
    }

    /// Fetches once, and returns the number of batches that it passed to `on_batch`.
    pub async fn fetch(&mut self, mut on_batch: impl FnMut(Tag)) -> Result<u64> {
        let Consumer { target, read, turn, .. } = self;
        let positions = (*turn..*turn + read.len()).map(|at| &read[at % read.len()]);
        let positions = positions.map(|(partition, digest)| (*partition, digest.end()));
        let request = wire::fetch_request(&target.topic, target.template.compression, positions);
        self.link.send(&mut [IoSlice::new(&request)]).await?;

        let mut batches = 0;
        for answer in wire::fetched(self.link.receive(&mut self.input).await?)? {
            let wire::Answer { partition, error, value: mut records } = answer?;
            target.check_code("read", partition, error)?;
            let at =
                (read.binary_search_by_key(&partition, |it| it.0).ok()).context(wire::MISMATCH)?;
            let digest = &mut read[at].1;
            // A response may end with a part of a batch.
            while records.len() >= HEADER_LEN {
                let offset = digest.end();
                let wrong =
                    |what| target.mismatch(partition, &format!("{what} at offset {offset}"));
                let header =
                    BatchHeader::parse(records).ok().with_context(|| wrong("has no batch"))?;
                let Some(batch) = records.split_off(..header.size()) else { break };
                ensure!(header.base_offset() == offset, wrong("has a gap or an overlap"));
                let tag = (target.template.recognize(batch))
                    .with_context(|| wrong("has bytes that were not sent"))?;
                digest.add(tag, self.acked.then_some(offset), target.template.records);
                on_batch(tag);
                batches += 1;
                *turn = at + 1;
            }
        }
        Ok(batches)
    }

    pub fn has_reached(&self, digests: &[Digest]) -> bool {
        self.read.iter().all(|(index, read)| read.records >= digests[*index as usize].records)
    }

    /// Reads to the end of what was `sent`, and fails if it has read anything else.
    pub async fn finish(&mut self, sent: &[Digest], mut on_batch: impl FnMut(Tag)) -> Result<()> {
        let mut progressed = now();
        while !self.has_reached(sent) && now() < progressed + self.target.timeout {
            if self.fetch(&mut on_batch).await? > 0 {
                progressed = now();
            }
        }
        for &(partition, read) in &self.read {
            let sent = sent[partition as usize];
            let problem = match (read.records, sent.records) {
                _ if read == sent => continue,
                (got, wanted) if got != wanted => format!("gave {got} records, not {wanted}"),
                _ => "has other batches, or other offsets, than were acknowledged".to_owned(),
            };
            bail!(self.target.mismatch(partition, &problem));
        }
        Ok(())
    }
}
