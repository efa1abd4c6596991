//! Starting the shards on recovered data, and bringing them to a clean end.
//!
//! Between runs all states are in each drive's state file, so no run depends on the shards of the
//! one before it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use uuid::Uuid;

use super::drives::{self, Claimed};
use super::metadata_file::save_metadata;
use super::metadata_store::{FIRST_SHARD, MetadataStore, all_routes};
use super::topics::{purge, purge_strays};
use super::{Node, Shard, housekeeping};
use crate::base::types::{Error, PartitionId, Result};
use crate::runtime::io::file::SharedLock;
use crate::runtime::io::{self, File, file};
use crate::runtime::shard::Routes;
use crate::storage::journal::{self, Journal, Kept, RunId};
use crate::storage::log::{self, JournalWriter, LogState, Resources, StateFile};
use crate::storage::metadata::Metadata;
use crate::storage::volume::Volume;

/// What one shard starts with.
#[derive(Default)]
struct Handover {
    /// For each drive that is online, its run and the shard's journal files there.
    journals: Vec<Option<(RunId, Kept)>>,
    states: Vec<(PartitionId, LogState)>,
    locks: Vec<SharedLock>,
}

/// A drive whose run has begun.
struct Recovered {
    run: RunId,
    /// Each shard's journal files.
    slots: Vec<Kept>,
    states: BTreeMap<PartitionId, LogState>,
}

/// Opens the data directories and starts every shard. Returns the cluster's id.
pub async fn boot(node: &Node) -> Result<Uuid> {
    let (cluster, handovers) = node.mailbox(FIRST_SHARD).call(recover).await?;
    let start = |(shard, handover)| node.mailbox(shard).call(|shard| start_shard(shard, handover));
    try_join_all(node.shards().zip(handovers).map(start)).await?;
    Ok(cluster)
}

/// Writes everything to the segments, so that the next opening needs no journal. After a
/// failure the journals stay as they are.
pub async fn close(node: &Node) -> Result<()> {
    node.volumes().iter().for_each(|volume| volume.stop_waiting());
    let end_moves = async |shard: Rc<Shard>| {
        shard.metadata().end_rerouting().await;
        Ok(())
    };
    node.mailbox(FIRST_SHARD).call(end_moves).await?;
    let close = |shard| node.mailbox(shard).call(async |shard| shard.partitions.close().await);
    let closed: Result<Vec<_>> = join_all(node.shards().map(close)).await.into_iter().collect();
    let states = closed?.into_iter().flatten().collect();
    node.mailbox(FIRST_SHARD).call(|shard| save_states(shard, states)).await
}

async fn recover(shard: Rc<Shard>) -> Result<(Uuid, Vec<Handover>)> {
    let options = &shard.node.options;
    let Claimed { cluster, home, is_member, mut metadata, drives, locks } =
        drives::claim(options).await?;
    shard.node.home.get_or_init(|| (home, is_member));
    let routes = all_routes(&metadata, options)?;
    let recover_one = async |(number, (path, claimed)): (usize, &(PathBuf, Result<()>))| {
        claimed.clone()?;
        recover_drive(&shard, number, path, (&metadata, &routes)).await
    };
    let recovered = join_all(drives.iter().enumerate().map(recover_one)).await;
    if recovered.iter().all(Result::is_err) {
        return Err(recovered.into_iter().find_map(Result::err).expect("a drive exists"));
    }

    let mut handovers: Vec<_> = shard.node.shards().map(|_| Handover::default()).collect();
    for handover in &mut handovers[1..] {
        handover.locks = locks.iter().map(File::share_lock).collect::<Result<_, _>>()?;
    }
    let mut volumes = Vec::new();
    for ((path, _), recovered) in drives.iter().zip(recovered) {
        let Recovered { run, slots, states } = match recovered {
            Ok(recovered) => recovered,
            Err(error) => {
                tracing::error!("the partitions in {} are offline: {error}", path.display());
                volumes.push(Arc::new(Volume::offline(path, options.budget(), error)));
                handovers.iter_mut().for_each(|handover| handover.journals.push(None));
                continue;
            }
        };
        let volume = Volume::new(path, options.budget());
        if slots.iter().any(|kept| !kept.is_empty()) {
            volume.on_journals_kept();
        }
        volumes.push(Arc::new(volume));
        for (handover, slots) in handovers.iter_mut().zip(slots) {
            handover.journals.push(Some((run, slots)));
        }
        for (id, state) in states {
            let unknown = || Error::damaged(path, "the metadata lacks one of its partitions");
            let here = routes.placement(id).ok().filter(|it| it.drive + 1 == volumes.len());
            let owner = here.ok_or_else(unknown)?.shard;
            handovers[owner.0].states.push((id, state));
        }
    }

    let (purged, home) = (purge(metadata.deleting(), &volumes).await, volumes[home].clone());
    if purge_strays(&mut metadata, &volumes).await? || !purged.is_empty() {
        metadata.extend(purged);
        save_metadata(&home.path, &metadata).await?;
    }
    shard.node.routes.store(Arc::new(routes));
    shard.node.volumes.get_or_init(|| volumes);
    let table = (shard.node.routes.clone(), shard.node.routed.clone());
    shard.keep_metadata(MetadataStore::new(home, metadata, options, table));
    housekeeping::watch_volumes(&shard.node).await;
    Ok((cluster, handovers))
}

async fn recover_drive(
    shard: &Shard,
    number: usize,
    drive: &Path,
    (metadata, routes): (&Metadata, &Routes),
) -> Result<Recovered> {
    let options = &shard.node.options;
    let names = file::list(drive).await?.into_iter().flatten();
    let present: BTreeSet<_> = names.map(|name| drive.join(name)).collect();
    // The journal still has the states of partitions that have moved to another drive, or nearly
    // moved here. One whose files are here for no known reason is kept, and then reported.
    let directory = |id: PartitionId| {
        let topic = metadata.topic(id.topic).ok()?;
        let directory = log::directory(drive, &topic.name, id.index);
        let is_elsewhere = topic.drives.get(id.index as usize).is_some_and(|at| *at != number);
        let is_stray = topic.strays.get(&id.index) == Some(&number);
        (!is_elsewhere || (present.contains(&directory) && !is_stray)).then_some(directory)
    };
    let placed = routes.sorted().into_iter().flat_map(|route| {
        let here = (0..).zip(&route.partitions).filter(|(_, placement)| placement.drive == number);
        here.map(|(index, _)| PartitionId { topic: route.id, index })
    });
    let memory = options.share(50) / options.data_dirs.len();
    let states = log::recover(drive, directory, placed, memory).await?;
    // No journal file is touched before the states are safe without it, and a run does not
    // begin before its journals have a directory.
    let mut file = StateFile::clean(states);
    file.save(drive).await?;
    let (shards, run) = (shard.node.ports.len(), RunId(io::random()));
    let slots = journal::prepare_directory(drive, shards, options.journal_shape()).await?;
    (file.run, file.shards) = (Some(run), shards);
    file.save(drive).await?;
    Ok(Recovered { run, slots, states: file.states })
}

async fn start_shard(shard: Rc<Shard>, handover: Handover) -> Result<()> {
    for lock in handover.locks {
        lock.hold().await?;
    }
    let shape = shard.node.options.journal_shape();
    let writer = |(volume, journal): (&Arc<Volume>, Option<_>)| {
        let metrics = shard.node.ports[shard.id.0].metrics.clone();
        let journal = journal
            .map(|(run, slots)| Journal::new(volume.clone(), shard.id, run, shape, slots, metrics));
        let Resources { limits, metrics, .. } = &*shard.partitions.resources;
        JournalWriter::start(volume.clone(), limits, metrics.clone(), journal, shape)
    };
    shard
        .partitions
        .start(shard.node.volumes().iter().zip(handover.journals).map(writer).collect());
    let routes = shard.node.routes.load();
    for (id, state) in handover.states {
        shard.partitions.adopt(routes.by_id(id.topic).expect("it was placed"), id.index, state);
    }
    housekeeping::start(&shard);
    Ok(())
}

async fn save_states(shard: Rc<Shard>, states: Vec<(PartitionId, LogState)>) -> Result<()> {
    // A close that was cancelled may have got here first.
    let Ok(_turn) = shard.metadata().lock_changes().await else { return Ok(()) };
    let routes = shard.node.routes.load_full();
    let mut by_drive = vec![BTreeMap::new(); shard.node.volumes().len()];
    for (id, state) in states {
        by_drive[routes.placement(id)?.drive].insert(id, state);
    }
    for (volume, states) in shard.node.volumes().iter().zip(by_drive) {
        if volume.check_online().is_ok() {
            let file = StateFile::clean(states);
            volume.with_reserve(&mut async || file.save(&volume.path).await).await?;
            // Nothing erases them while the engine is closed.
            if volume.has_deleted() {
                journal::remove_files(&volume.path).await?;
            }
        }
    }
    shard.metadata().close();
    Ok(())
}
