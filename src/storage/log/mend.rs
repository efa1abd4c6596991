//! Rewriting a damaged segment with batches from other replicas, by way of compaction's draft.
//!
//! A borrowed batch is taken only if it has the epoch that this log has at its offsets, which makes
//! it the same batch. So it does not matter what role the lender has.
//!
//! Replicas compact at their own pace, and a stretch of one may hold a value whose tombstone
//! another has dropped. A compacted log therefore takes all that is before the damage, and all that
//! it has compacted, from one lender.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::draft::{Draft, Drafting, STEP, draft_path};
use super::index::IndexEntry;
use super::partition::Partition;
use super::policy::Compacted;
use super::queue::Operation;
use super::replica::Role;
use super::scan::Scan;
use super::segment_path;
use super::state::Segment;
use super::survey::{Step, Survey};
use super::swap::Swap;
use crate::base::record::Batch;
use crate::base::types::{Error, Offset, Refusal, Result};
use crate::runtime::io::file;

/// Another replica of a partition.
pub trait Lender {
    /// Stored batches from the one that holds `offset` on. They are checked here.
    async fn lend(&self, offset: Offset) -> Option<Bytes>;
}

struct Mender<'a, L> {
    partition: &'a Rc<Partition>,
    lenders: &'a [L],
    /// Whether the good batches are replaced too.
    wholly: bool,
}

impl Partition {
    /// The first offset of each segment that is known to be damaged, and of its first damage.
    pub fn damaged_segments(&self) -> Vec<(Offset, Offset)> {
        self.store().damage.borrow().of_layout(self.inner.borrow().layout)
    }

    /// Notes whether every other replica has been heard to lack what a damaged segment needs.
    pub fn set_beyond_mending(&self, base: Offset, is: bool) {
        let key = self.inner.borrow().key(&self.segment_holding(base));
        self.store().damage.borrow_mut().set_beyond_mending(key, is);
    }

    /// Tells a reader to try again if another replica may yet mend the damage that it has met.
    pub(super) fn for_reader(&self, error: Error) -> Error {
        let has_others = match self.inner.borrow().replica.role {
            Role::Leader { copies, .. } => copies.replicas > 1,
            Role::Follower { .. } | Role::None => self.store().limits.replicated,
        };
        match &error {
            Error::Damaged { path, .. }
                if has_others && self.store().damage.borrow().may_be_mended(path) =>
            {
                let message = "the records are being repaired from another replica; try again";
                Refusal::Mending.because(message).into()
            }
            _ => error,
        }
    }

    /// Mends the segment at `base`, whose first damage is at `first`. It fails with
    /// [`Error::Damaged`] if the lenders do not have all that it needs.
    pub async fn mend(
        self: &Rc<Self>,
        (base, first): (Offset, Offset),
        lenders: &[impl Lender],
    ) -> Result<()> {
        // Nothing is written for as long as nobody has the first batch.
        let (mut lent, first) = (false, first.max(self.stored().start));
        for lender in lenders {
            lent = lent || lender.lend(first).await.is_some();
        }
        if !lent {
            return Err(self.lacking(base, first));
        }
        if self.inner.borrow().state.active.base == base {
            self.request(Operation::Seal).await?;
        }
        let _rewriting = self.rewriting.lock().await;
        let (is_compacted, others) = {
            let inner = self.inner.borrow();
            let (until, sealed) = (inner.state.compacted.until, inner.state.sealed.iter());
            let others = sealed.map(|it| it.base).filter(|it| *it != base && *it < until.max(base));
            (inner.config.compact || until > Offset(0), others.rev().collect::<Vec<_>>())
        };
        let mut outcome = Err(self.lacking(base, first));
        for lenders in lenders.chunks(if is_compacted { 1 } else { lenders.len() }) {
            let mender = Mender { partition: self, lenders, wholly: is_compacted };
            let mend = async {
                for other in others.iter().filter(|_| is_compacted) {
                    mender.replace(*other, None).await?;
                }
                // The damage goes last, so that all of this is done again if it is cut short.
                mender.replace(base, is_compacted.then(Compacted::default)).await
            };
            outcome = mend.await;
            if !matches!(outcome, Err(Error::Damaged { .. })) {
                break;
            }
        }
        let path = segment_path(&self.directory, base);
        outcome.inspect(|()| {
            tracing::info!("{} has been repaired from another replica", path.display())
        })
    }

    pub(super) async fn seal_now(self: &Rc<Self>) -> Result<()> {
        self.lane.check()?;
        self.lane.guard(self.wake().await)?;
        self.lane.guard(self.roll().await)
    }

    fn lacking(&self, base: Offset, offset: Offset) -> Error {
        let detail = format!("no replica that can be reached has offset {offset}");
        Error::damaged(&segment_path(&self.directory, base), detail)
    }
}

impl<L: Lender> Mender<'_, L> {
    async fn replace(&self, base: Offset, compacted: Option<Compacted>) -> Result<()> {
        let partition = self.partition;
        let (shape, sealed) = {
            let inner = partition.inner.borrow();
            (inner.shape, inner.state.sealed_holding(base))
        };
        if !partition.is_in_service() || sealed.is_none_or(|it| it.base != base) {
            return Err(Error::Closed);
        }
        let (drafting, path) = (Drafting::begin(partition), draft_path(&partition.directory));
        file::remove(&path).await?;
        let drafted = self.draft(base).await;
        // The log may have been cut meanwhile, and a lender is then not to blame.
        let unchanged = partition.inner.borrow().shape == shape && partition.is_in_service();
        let (segment, index) = match if unchanged { drafted } else { Err(Error::Closed) } {
            Ok(drafted) => drafted,
            Err(error) => return file::remove(&path).await.map_err(Error::from).and(Err(error)),
        };
        drop(drafting);
        // The lender may have compacted further than this log.
        let after = partition.inner.borrow().state.after_sealed(base);
        let (passed, swept) = match self.wholly {
            true => (partition.stored().end, after.min(partition.bounds().end)),
            false => (Offset(0), Offset(0)),
        };
        let swap =
            Swap { shape, segment, replaces: 1, index, compacted, passed, swept, is_sweep: false };
        partition.request(|done| Operation::Swap(Box::new(swap), done)).await
    }

    async fn draft(&self, base: Offset) -> Result<(Segment, Vec<IndexEntry>)> {
        let mut scan = Scan::new(self.partition, base);
        let mut draft =
            Draft::create(self.partition, &draft_path(&self.partition.directory), base).await?;
        if self.wholly {
            self.borrow(&mut draft, base, base..scan.end.offset).await?;
            return draft.finish(scan.segment).await;
        }
        scan.start_afresh();
        let mut survey = Survey::new(&scan, IndexEntry::start_of(base), None);
        while let Some(step) = survey.next().await? {
            match step {
                Step::Good(at, _) => draft.push(&scan.batch(at.boundary(), STEP).await?).await?,
                Step::Damaged(damage) => self.borrow(&mut draft, base, damage.offsets).await?,
            }
        }
        draft.finish(scan.segment).await
    }

    /// Adds the lenders' batches for `offsets`, at whose start the draft ends.
    async fn borrow(&self, draft: &mut Draft, base: Offset, offsets: Range<Offset>) -> Result<()> {
        let partition = self.partition;
        let epochs = partition.inner.borrow().state.epochs.clone();
        // Deleted records are not needed, and others may no longer have them.
        let mut next = partition.stored().start.clamp(offsets.start, offsets.end);
        while next < offsets.end {
            let before = next;
            for lender in self.lenders {
                partition.is_in_service().then_some(()).ok_or(Error::Closed)?;
                let mut bytes = lender.lend(next).await.unwrap_or_default();
                while next < offsets.end
                    && let Ok(batch) = Batch::split_from(&mut bytes)
                {
                    let span = batch.header.base_offset()..batch.header.next_offset();
                    let (end, epoch) = (span.end.min(offsets.end), batch.header.leader_epoch());
                    let fits = draft.next <= span.start && span.end == end;
                    // A filler may reach past either end, and is then made anew.
                    if !(span.contains(&next)
                        && [next, end + -1].iter().all(|offset| epochs.at(*offset) == epoch)
                        && (fits || batch.header.record_count() == 0))
                    {
                        break;
                    }
                    if fits {
                        draft.fill_to(span.start, &epochs).await?;
                        draft.push(&batch).await?;
                    }
                    draft.fill_to(end, &epochs).await?;
                    next = end;
                }
                if next > before {
                    break;
                }
            }
            if next == before {
                return Err(partition.lacking(base, next));
            }
        }
        draft.fill_to(offsets.end, &epochs).await
    }
}
