//! Which leader wrote which offsets, and where two logs part. Decisions only, without I/O.
//!
//! An epoch has one leader, which never takes a record back. So two logs that have a record of one
//! epoch at one offset are the same up to there.

use std::ops::Range;

use bytes::BufMut;

use super::codec::Fields;
use crate::base::record::Batch;
use crate::base::types::{LeaderEpoch, Offset};

/// Each epoch that has records, with the offset of its first, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epochs(pub Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    /// The epoch of the batch that holds `offset`. That of a node on its own is 0.
    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        let after = self.0.partition_point(|(_, start)| *start <= offset);
        self.0.get(after.saturating_sub(1)).map(|(epoch, _)| *epoch).unwrap_or_default()
    }

    pub fn record(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.last() != Some(epoch) {
            self.0.push((epoch, offset));
        }
    }

    /// Forgets the epochs that end by `offset`, but never the last.
    pub fn trim(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|(_, start)| *start <= offset).saturating_sub(1));
    }

    pub fn truncate(&mut self, end: Offset) {
        self.0.retain(|(_, start)| *start < end);
    }

    /// The latest epoch up to `epoch`, and where it ends in a log that ends at `end`.
    #[cfg(feature = "broker")]
    pub fn end_of(&self, epoch: LeaderEpoch, end: Offset) -> (Option<LeaderEpoch>, Offset) {
        let after = self.0.partition_point(|(known, _)| *known <= epoch);
        (
            self.0[..after].last().map(|(found, _)| *found),
            self.0.get(after).map_or(end, |(_, start)| *start),
        )
    }

    /// Up to where a log that ends at `end` is the same as `other`, if they share an epoch.
    #[cfg(feature = "broker")]
    pub fn shared_until(&self, end: Offset, other: &Epochs, other_end: Offset) -> Option<Offset> {
        self.0.iter().rev().find_map(|(epoch, _)| {
            let (found, theirs) = other.end_of(*epoch, other_end);
            (found == Some(*epoch)).then(|| theirs.min(self.end_of(*epoch, end).1))
        })
    }

    /// Empty batches that span `offsets`. None spans two epochs, so a copy has the same history.
    pub fn fillers(&self, offsets: Range<Offset>) -> Vec<Batch> {
        let inside = self
            .0
            .iter()
            .map(|(_, start)| *start)
            .filter(|start| offsets.start < *start && *start < offsets.end);
        let edges: Vec<_> =
            [offsets.start].into_iter().chain(inside).chain([offsets.end]).collect();
        edges
            .windows(2)
            .flat_map(|pair| Batch::fillers(pair[0]..pair[1], self.at(pair[0])))
            .collect()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for (epoch, start) in &self.0 {
            out.put_i32(epoch.0);
            out.put_i64(start.0);
        }
    }

    pub fn decode(fields: &mut Fields) -> Option<Epochs> {
        fields.list(|fields| Some((LeaderEpoch(fields.i32()?), fields.offset()?))).map(Epochs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(i32, i64)]) -> Epochs {
        Epochs(starts.iter().map(|&(epoch, start)| (LeaderEpoch(epoch), Offset(start))).collect())
    }

    #[test]
    fn logs_part_where_their_last_shared_epoch_first_ends() {
        let leader = epochs(&[(1, 0), (3, 10), (5, 20)]);
        let shared = |starts, end| {
            epochs(starts).shared_until(Offset(end), &leader, Offset(30)).map(|at| at.0)
        };
        assert_eq!(shared(&[(1, 0)], 7), Some(7));
        assert_eq!(shared(&[(1, 0)], 12), Some(10));
        assert_eq!(shared(&[(1, 0), (2, 8), (4, 25)], 40), Some(8));
        assert_eq!(shared(&[(1, 0), (3, 10), (5, 20)], 30), Some(30));
        assert_eq!(shared(&[(2, 0)], 5), None);
    }

    #[test]
    fn a_filler_never_spans_two_epochs() {
        let fillers = epochs(&[(1, 0), (3, 10)]).fillers(Offset(4)..Offset(15));
        let found =
            fillers.iter().map(|it| (it.header.leader_epoch().0, it.header.next_offset().0));
        assert_eq!(found.collect::<Vec<_>>(), [(1, 10), (3, 15)]);
    }
}
