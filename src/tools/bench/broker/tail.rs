//! A consumer that follows the producers, and may commit its offsets.
//!
//! Commits have a connection of their own, so no fetch waits for one.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Result;
use futures_lite::future::or;
use futures_util::future::try_join;

use super::committer::Committer;
use super::consumer::Consumer;
use super::producer::Production;
use super::template::Tag;
use crate::runtime::io::{Signal, sleep};
use crate::tools::bench::Latency;

/// Follows until `has_ended`, and then compares what it has read with what the producers were told.
/// With `committing`, it commits at that interval, and once more when it has read everything.
pub async fn follow(
    mut consumer: Consumer<'_>,
    committing: Option<(Committer<'_>, Duration)>,
    production: &Production<'_>,
    has_ended: &Cell<bool>,
    latency: &RefCell<Latency>,
) -> Result<()> {
    let record = |tag: Tag| latency.borrow_mut().record(production.since_due_of_stored(tag));
    let positions = RefCell::new(Vec::from_iter(consumer.positions()));
    let (commits, has_read_all, changed) =
        (committing.is_some(), Cell::new(false), Signal::default());
    let reading = async {
        while !has_ended.get() {
            if consumer.fetch(record).await? > 0 && commits {
                positions.replace(consumer.positions().collect());
            }
        }
        let digests = production.acknowledged.borrow().clone();
        consumer.finish(&digests, record).await?;
        positions.replace(consumer.positions().collect());
        has_read_all.set(true);
        changed.notify();
        anyhow::Ok(())
    };
    let committing = async {
        let Some((mut committer, interval)) = committing else { return Ok(()) };
        loop {
            or(changed.until(|| has_read_all.get()), sleep(interval)).await;
            let (is_last, positions) = (has_read_all.get(), positions.borrow().clone());
            committer.commit(positions.into_iter()).await?;
            if is_last {
                return Ok(());
            }
        }
    };
    try_join(reading, committing).await.map(drop)
}
