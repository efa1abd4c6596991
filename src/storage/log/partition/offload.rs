//! Dropping the segments whose records are in the object tier. The log's start stays where it is.
//!
//! Each replica does this by itself, once it knows that the tier has the records of its own log.

use std::ops::Range;
use std::rc::Rc;

use super::Partition;
use crate::base::types::{Offset, Producer, Result, TopicConfig};
use crate::runtime::io;

impl Partition {
    /// Whether [`Partition::offload`] has anything to do.
    pub fn is_due_to_offload(&self, uploaded: Offset) -> bool {
        self.has_outgrown_active() || self.offloadable(uploaded).is_some()
    }

    /// Applies local retention to the segments that end by `uploaded`, unless the log's `shape`
    /// has changed.
    pub async fn offload(self: &Rc<Self>, uploaded: Offset, shape: u64) -> Result<()> {
        let offload = async move |it: Rc<Partition>| {
            let is_unchanged = it.segments.shape() == shape;
            if it.has_outgrown_active() {
                it.writer.seal().await?;
            }
            let Some(end) = it.offloadable(uploaded).filter(|_| is_unchanged) else {
                return Ok(());
            };
            it.segments.drop_segments(end);
            it.finish_removal().await
        };
        self.request(offload).await
    }

    /// For a read replica, which has no records of its own: makes the log show these `offsets` of
    /// the object tier.
    pub async fn mirror(
        self: &Rc<Self>,
        offsets: Range<Offset>,
        open: Vec<(Producer, Offset)>,
    ) -> Result<()> {
        self.request(async move |it| it.restart_after(offsets, &open).await).await
    }

    /// Nothing has a limit that is to stay whole on the drive.
    fn local_limits(&self) -> (i64, i64) {
        let TopicConfig { tier, compact, table, .. } = &**self.context.config();
        if tier.is_enabled && !compact && !table {
            (tier.local_ms, tier.local_bytes)
        } else {
            (-1, -1)
        }
    }

    /// Only sealed segments can be dropped, so the active one must stay within the limits.
    fn has_outgrown_active(&self) -> bool {
        let (active, (max_age, max_bytes)) = (self.segments.active(), self.local_limits());
        let is_old = (0..io::wall_time().since(active.first_append)).contains(&max_age);
        !active.is_empty() && (is_old || (0..active.end.0 as i64).contains(&max_bytes))
    }

    fn offloadable(&self, uploaded: Offset) -> Option<Offset> {
        let (state, (max_age, max_bytes)) = (self.segments.state(), self.local_limits());
        let limit = state.kept_from(max_age, max_bytes, io::wall_time())?;
        let limit = limit.min(uploaded).min(self.replica.stable_end());
        let end = state.sealed_holding(limit).unwrap_or(state.active).base;
        (end > state.local_start() && state.swapping.is_none()).then_some(end)
    }
}
