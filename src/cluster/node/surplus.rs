//! Counts the records that this node has set aside, for its metrics and the controller.
//!
//! The files are the only record of them, and `corelog cluster recover` removes those at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::NodeState;
use crate::base::types::Result;
use crate::runtime::io::{self, file};
use crate::storage::log::SetAside;

const INTERVAL: Duration = Duration::from_secs(1);

fn directories(state: &NodeState) -> Vec<PathBuf> {
    let online = state.node.volumes().iter().filter(|it| it.check_online().is_ok());
    online.map(|volume| SetAside::directory(&volume.path)).collect()
}

/// Removes copies that were interrupted. No partition may have a role yet.
pub async fn remove_unfinished_copies(state: &NodeState) {
    for directory in directories(state) {
        let names = file::list(&directory).await.ok().flatten().unwrap_or_default();
        let paths: BTreeSet<_> = names.iter().map(|name| directory.join(name)).collect();
        let is_batches = |path: &&PathBuf| path.extension() == Some(SetAside::BATCHES.as_ref());
        for path in paths.iter().filter(is_batches) {
            if !paths.contains(&path.with_extension(SetAside::DESCRIPTION)) {
                // It only takes space, and the next start tries again.
                let _ = file::remove(path).await;
            }
        }
    }
}

pub async fn count_forever(state: Arc<NodeState>) {
    let mut known = BTreeMap::new();
    loop {
        let mut found = BTreeMap::new();
        for directory in directories(&state) {
            if let Err(error) = scan(&state, &directory, &known, &mut found).await {
                tracing::debug!("the records that are set aside cannot be counted: {error}");
            }
        }
        known = found;
        let (mut committed, mut all) = (0, 0);
        for it in known.values().flatten() {
            committed += (it.committed.clamp(it.first, it.next) - it.first) as u64;
            all += (it.next - it.first) as u64;
        }
        state.observed.set_aside_committed.store(committed, Relaxed);
        state.observed.set_aside_uncertain.store(all - committed, Relaxed);
        io::sleep(INTERVAL).await;
    }
}

/// Also removes the records of topics that have been deleted.
async fn scan(
    state: &NodeState,
    directory: &Path,
    known: &Descriptions,
    found: &mut Descriptions,
) -> Result<()> {
    let names = file::list(directory).await?.unwrap_or_default();
    let paths = names.iter().map(|name| directory.join(name));
    for path in paths.filter(|it| it.extension() == Some(SetAside::DESCRIPTION.as_ref())) {
        let description = match known.get(&path) {
            Some(description) => description.clone(),
            None => {
                let Some(contents) = file::read_all(&path).await? else { continue };
                let parsed = SetAside::parse(&path, &contents);
                parsed.inspect_err(|error| tracing::error!("{error}")).ok()
            }
        };
        let image = state.image();
        if description.as_ref().is_some_and(|it| image.deleted.contains_key(&it.partition.topic)) {
            file::remove(&path.with_extension(SetAside::BATCHES)).await?;
            file::remove(&path).await?;
        } else {
            found.insert(path, description);
        }
    }
    Ok(())
}

/// The descriptions by their paths. One that cannot be parsed is `None`.
type Descriptions = BTreeMap<PathBuf, Option<SetAside>>;
