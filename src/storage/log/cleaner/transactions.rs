//! What compaction keeps of transactions.
//!
//! Aborted records go, and replace nothing. A marker stays as long as any record of its transaction
//! does. It then waits for a later pass, and for as long as a tombstone, so that whoever has read
//! those records still gets to it.

use std::collections::HashMap;
use std::ops::Range;

use crate::base::record::BatchHeader;
use crate::base::types::{Offset, ProducerId, Result};
use crate::storage::log::partition::Partition;
use crate::storage::log::state::Span;

/// The offsets whose aborted transactions are looked up at a time.
const WINDOW: i64 = 1 << 16;

#[derive(Default)]
pub(super) struct TransactionFilter {
    window: Range<Offset>,
    aborted: Vec<Span>,
    /// The transactions whose records this pass has met, and whether it has kept any.
    met: HashMap<ProducerId, bool>,
    /// Whether it has kept a marker that a later pass can remove.
    pub left_marker: bool,
}

impl TransactionFilter {
    pub async fn is_aborted(
        &mut self,
        partition: &Partition,
        header: &BatchHeader,
    ) -> Result<bool> {
        if !header.is_transactional() {
            return Ok(false);
        }
        let offset = header.base_offset();
        if !self.window.contains(&offset) {
            let window =
                offset..partition.replica.stable_end().min(offset + WINDOW).max(offset + 1);
            self.aborted = partition.reader.aborted_in(window.clone()).await?;
            Span::sort(&mut self.aborted);
            self.window = window;
        }
        Ok(Span::holding(&self.aborted, header).is_some())
    }

    /// Notes what is left of a batch of records.
    pub fn on_rewritten(&mut self, kept: &BatchHeader) {
        if let Some(batch) = kept.producer().filter(|_| kept.is_transactional()) {
            *self.met.entry(batch.id).or_default() |= kept.record_count() > 0;
        }
    }

    pub fn keeps_marker(&mut self, producer: ProducerId, is_old: bool) -> bool {
        let met = self.met.remove(&producer);
        let keeps = met.is_some() || !is_old;
        self.left_marker |= keeps && met != Some(true);
        keeps
    }
}
