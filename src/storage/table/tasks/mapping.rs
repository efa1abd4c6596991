//! Keeping a map for each segment that is long enough to need one.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use crate::base::types::{FilePosition, Offset, Result};
use crate::runtime::io::{self, file};
use crate::storage::table::indexed_log::IndexedLog;
use crate::storage::table::maps::{Identity, Map, SPAN, SUFFIX};

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// This much at the end of a segment is not worth writing a slot again.
const UNMAPPED: usize = SPAN as usize / 32;

pub(super) async fn run(log: &IndexedLog) {
    let (IndexedLog { partition, lifecycle, .. }, mut is_tidy) = (log, false);
    while lifecycle.keep_running() {
        let outcome = update(log, &mut is_tidy).await;
        if let Err(error) = &outcome {
            tracing::debug!("a table's lookups read whole batches for now: {error}");
            close(log, |_| true);
            is_tidy = false;
        }
        lifecycle.pause(if outcome.is_ok() { INTERVAL } else { RETRY_DELAY }).await;
    }
    close(log, |_| true);
    if partition.context.is_in_service() && !partition.config().table {
        lifecycle.on_write(remove_all_but(log, BTreeSet::new()).await).await;
    }
}

/// Returns whether it has closed any.
fn close(log: &IndexedLog, is_chosen: impl Fn(&Identity) -> bool) -> bool {
    let maps = &mut *log.maps.borrow_mut();
    let (chosen, kept): (std::collections::BTreeMap<_, _>, _) =
        std::mem::take(maps).into_iter().partition(|(it, _)| is_chosen(it));
    *maps = kept;
    chosen.into_values().map(|map| map.close(log)).count() > 0
}

async fn remove_all_but(log: &IndexedLog, kept: BTreeSet<String>) -> Result<()> {
    let directory = &log.partition.context.directory;
    for name in file::list(directory).await?.unwrap_or_default() {
        if name.ends_with(SUFFIX) && !kept.contains(&name) {
            file::remove(&directory.join(name)).await?;
        }
    }
    Ok(())
}

/// `is_tidy` tells whether the directory has no maps of former segments.
async fn update(log: &IndexedLog, is_tidy: &mut bool) -> Result<()> {
    let partition = &log.partition;
    let at = |base: Offset| Identity::at(partition, base);
    let all = BTreeSet::from_iter(partition.segments.all().map(|segment| at(segment.base).0));
    if close(log, |it| !all.contains(it)) || !*is_tidy {
        remove_all_but(log, all.iter().map(|it| it.file_name()).collect()).await?;
        *is_tidy = true;
    }
    for identity in all {
        let mut len = at(identity.0).1;
        while log.lifecycle.keep_running() && at(identity.0).0 == identity {
            len = len.min(at(identity.0).1);
            let map = log.maps.borrow().get(&identity).cloned();
            if len <= map.as_ref().map_or(FilePosition(0), |it| it.end.get()) + UNMAPPED {
                break;
            }
            let _turn = log.caches.mapping.acquire().await;
            match map {
                _ if at(identity.0).0 != identity => {}
                Some(map) => map.extend(log, len).await?,
                None => {
                    let map = Rc::new(Map::open(log, identity).await?);
                    log.maps.borrow_mut().insert(identity, map);
                }
            }
            io::yield_now().await;
        }
    }
    Ok(())
}
