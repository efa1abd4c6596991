//! Rewriting a damaged segment with batches from other replicas.
//!
//! A fetched batch is taken only if it has the epoch that this log has at its offsets, which makes
//! it the same batch. So it does not matter what role the source replica has.
//!
//! Replicas compact at their own pace, so one may still hold a value whose tombstone another has
//! dropped. A compacted log therefore takes all that is before the damage, and all that it has
//! compacted, from a single source.

use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use crate::base::record::Batch;
use crate::base::types::{Error, Offset, Result};
use crate::runtime::io::file;
use crate::storage::log::cache::IndexEntry;
use crate::storage::log::files::{segment_path, temp_segment_path};
use crate::storage::log::partition::{Partition, Swap};
use crate::storage::log::read::{Step, Verification};
use crate::storage::log::segment::{STEP, TempSegment};
use crate::storage::log::state::{Compacted, Segment};

/// Another replica of a partition.
pub trait SourceReplica {
    /// Stored batches from the one that holds `offset` on. They are checked here.
    async fn fetch(&self, offset: Offset) -> Option<Bytes>;
}

struct Repair<'a, L> {
    partition: &'a Rc<Partition>,
    sources: &'a [L],
    /// Whether the good batches are replaced too.
    wholly: bool,
}

/// Repairs the segment at `base`, whose first damage is at `first`. It fails with
/// [`Error::Damaged`] if the sources do not have all that it needs.
pub async fn repair(
    partition: &Rc<Partition>,
    (base, first): (Offset, Offset),
    sources: &[impl SourceReplica],
) -> Result<()> {
    // Nothing is written for as long as nobody has the first batch.
    let (mut is_available, first) = (false, first.max(partition.segments.stored().start));
    for source in sources {
        is_available = is_available || source.fetch(first).await.is_some();
    }
    if !is_available {
        return Err(lacking(partition, base, first));
    }
    if partition.segments.active().base == base {
        partition.seal().await?;
    }
    let _temp_name = partition.segments.temp_name.lock().await;
    let (is_compacted, others) = {
        let state = partition.segments.state();
        let (until, sealed) = (state.compacted.until, state.sealed.iter());
        let others = sealed.map(|it| it.base).filter(|it| *it != base && *it < until.max(base));
        (partition.config().compact || until > Offset(0), others.rev().collect::<Vec<_>>())
    };
    let mut outcome = Err(lacking(partition, base, first));
    for sources in sources.chunks(if is_compacted { 1 } else { sources.len() }) {
        let repair = Repair { partition, sources, wholly: is_compacted };
        let repaired = async {
            for other in others.iter().filter(|_| is_compacted) {
                repair.replace(*other, None).await?;
            }
            // The damage goes last, so that all of this is done again if it is interrupted.
            repair.replace(base, is_compacted.then(Compacted::default)).await
        };
        outcome = repaired.await;
        if !matches!(outcome, Err(Error::Damaged { .. })) {
            break;
        }
    }
    let path = segment_path(&partition.context.directory, base);
    outcome
        .inspect(|()| tracing::info!("{} has been repaired from another replica", path.display()))
}

fn lacking(partition: &Partition, base: Offset, offset: Offset) -> Error {
    partition.segments.damaged(base, format!("no replica that can be reached has offset {offset}"))
}

impl<L: SourceReplica> Repair<'_, L> {
    async fn replace(&self, base: Offset, compacted: Option<Compacted>) -> Result<()> {
        let partition = self.partition;
        let (shape, sealed) =
            (partition.segments.shape(), partition.segments.state().sealed_holding(base));
        if !partition.context.is_in_service() || sealed.is_none_or(|it| it.base != base) {
            return Err(Error::Closed);
        }
        let (files, path) =
            (partition.context.use_files(), temp_segment_path(&partition.context.directory));
        file::remove(&path).await?;
        let written = self.rewrite(base).await;
        // The log may have been truncated meanwhile, and a source is then not to blame.
        let unchanged = partition.segments.shape() == shape && partition.context.is_in_service();
        let (segment, index) = match if unchanged { written } else { Err(Error::Closed) } {
            Ok(written) => written,
            Err(error) => return file::remove(&path).await.map_err(Error::from).and(Err(error)),
        };
        drop(files);
        // The source may have compacted further than this log.
        let after = partition.segments.state().after_sealed(base);
        let (passed, swept) = match self.wholly {
            true => (partition.segments.stored().end, after.min(partition.bounds().end)),
            false => (Offset(0), Offset(0)),
        };
        let swap =
            Swap { shape, segment, replaces: 1, index, compacted, passed, swept, is_sweep: false };
        partition.swap(swap).await
    }

    async fn rewrite(&self, base: Offset) -> Result<(Segment, Vec<IndexEntry>)> {
        let mut scan = self.partition.reader.scan(base);
        let mut temp = TempSegment::create(
            &self.partition.context,
            &temp_segment_path(&self.partition.context.directory),
            base,
        )
        .await?;
        if self.wholly {
            self.copy(&mut temp, base, base..scan.end.offset).await?;
            return temp.finish(scan.segment).await;
        }
        scan.bypass_caches();
        let mut verification = Verification::new(&scan, IndexEntry::start_of(base), None);
        while let Some(step) = verification.next().await? {
            match step {
                Step::Good(at, _) => temp.push(&scan.batch(at.boundary(), STEP).await?).await?,
                Step::Damaged(damage) => self.copy(&mut temp, base, damage.offsets).await?,
            }
        }
        temp.finish(scan.segment).await
    }

    /// Adds the sources' batches for `offsets`, at whose start the new segment ends.
    async fn copy(
        &self,
        temp: &mut TempSegment,
        base: Offset,
        offsets: Range<Offset>,
    ) -> Result<()> {
        let partition = self.partition;
        let epochs = partition.segments.state().epochs.clone();
        // Deleted records are not needed, and others may no longer have them.
        let mut next = partition.segments.stored().start.clamp(offsets.start, offsets.end);
        while next < offsets.end {
            let before = next;
            for source in self.sources {
                partition.context.is_in_service().then_some(()).ok_or(Error::Closed)?;
                let mut bytes = source.fetch(next).await.unwrap_or_default();
                while next < offsets.end
                    && let Ok(batch) = Batch::split_from(&mut bytes)
                {
                    let span = batch.header.base_offset()..batch.header.next_offset();
                    let (end, epoch) = (span.end.min(offsets.end), batch.header.leader_epoch());
                    let fits = temp.next <= span.start && span.end == end;
                    // A filler may reach past either end, and is then made anew.
                    if !(span.contains(&next)
                        && [next, end + -1].iter().all(|offset| epochs.at(*offset) == epoch)
                        && (fits || batch.header.record_count() == 0))
                    {
                        break;
                    }
                    if fits {
                        temp.fill_to(span.start, &epochs).await?;
                        temp.push(&batch).await?;
                    }
                    temp.fill_to(end, &epochs).await?;
                    next = end;
                }
                if next > before {
                    break;
                }
            }
            if next == before {
                return Err(lacking(partition, base, next));
            }
        }
        temp.fill_to(offsets.end, &epochs).await
    }
}
