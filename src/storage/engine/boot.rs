//! Starting the shards on recovered data, and bringing them to a clean end.
//!
//! Between runs all states are in each drive's state file, so no run depends on the shards of the
//! one before it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use uuid::Uuid;

use super::control::{CONTROLLER, Control, all_routes, save_metadata};
use super::drives::{self, Claimed};
use super::topics::purge;
use super::{Node, Shard};
use crate::base::types::{Error, PartitionId, Result};
use crate::runtime::io::file::SharedLock;
use crate::runtime::io::{self, File};
use crate::runtime::shard::Routes;
use crate::storage::journal::{self, Journal, Kept, RunId};
use crate::storage::log::{self, Lane, LogState, StateFile};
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

impl Node {
    /// Opens the data directories and starts every shard. Returns the cluster's id.
    pub(super) async fn boot(&self) -> Result<Uuid> {
        let (cluster, handovers) = self.mailbox(CONTROLLER).call(Shard::recover).await?;
        let start = |(shard, handover)| self.mailbox(shard).call(|shard| shard.start(handover));
        try_join_all(self.shards().zip(handovers).map(start)).await?;
        Ok(cluster)
    }

    /// Writes everything to the segments, so that the next opening needs no journal. After a
    /// failure the journals stay as they are.
    pub(super) async fn close(&self) -> Result<()> {
        self.volumes().iter().for_each(|volume| volume.stop_waiting());
        let end_moves = async |shard: Rc<Shard>| {
            let moving = &shard.control().moving;
            let _last = moving.acquire().await;
            moving.close();
            Ok(())
        };
        self.mailbox(CONTROLLER).call(end_moves).await?;
        let close = |shard| self.mailbox(shard).call(Shard::close_partitions);
        let closed: Result<Vec<_>> = join_all(self.shards().map(close)).await.into_iter().collect();
        let states = closed?.into_iter().flatten().collect();
        self.mailbox(CONTROLLER).call(|shard| shard.save_states(states)).await
    }
}

impl Shard {
    async fn recover(self: Rc<Self>) -> Result<(Uuid, Vec<Handover>)> {
        let options = &self.node.options;
        let Claimed { cluster, home, is_member, mut metadata, drives, locks } =
            drives::claim(options).await?;
        self.node.home.get_or_init(|| super::node::Home { drive: home, was_member: is_member });
        let routes = all_routes(&metadata, options)?;
        let recover = async |(number, (path, claimed)): (usize, &(PathBuf, Result<()>))| {
            claimed.clone()?;
            self.recover_drive(number, path, &routes).await
        };
        let recovered = join_all(drives.iter().enumerate().map(recover)).await;
        if recovered.iter().all(Result::is_err) {
            return Err(recovered.into_iter().find_map(Result::err).expect("a drive exists"));
        }

        let mut handovers: Vec<_> = self.node.shards().map(|_| Handover::default()).collect();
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
                let unknown = |_| Error::damaged(path, "the metadata lacks one of its partitions");
                let owner = routes.placement(id).map_err(unknown)?.shard;
                handovers[owner.0].states.push((id, state));
            }
        }

        let (purged, home) = (purge(metadata.deleting(), &volumes).await, volumes[home].clone());
        if !purged.is_empty() {
            purged.into_iter().for_each(|change| metadata.apply(change));
            save_metadata(&home.path, &metadata).await?;
        }
        self.node.routes.store(Arc::new(routes));
        self.node.volumes.get_or_init(|| volumes);
        self.control.get_or_init(|| Control::new(home, metadata));
        self.watch_volumes().await;
        Ok((cluster, handovers))
    }

    async fn recover_drive(
        &self,
        number: usize,
        drive: &Path,
        routes: &Routes,
    ) -> Result<Recovered> {
        let options = &self.node.options;
        let directory =
            |id: PartitionId| Some(log::directory(drive, &routes.by_id(id.topic)?.name, id.index));
        let placed = routes.sorted().into_iter().flat_map(|route| {
            let here =
                (0..).zip(&route.partitions).filter(|(_, placement)| placement.drive == number);
            here.map(|(index, _)| PartitionId { topic: route.id, index })
        });
        let memory = options.share(50) / options.data_dirs.len();
        let states = log::recover(drive, directory, placed, memory).await?;
        // No journal file is touched before the states are safe without it, and a run does not
        // begin before its journals have a directory.
        let mut file = StateFile::at_rest(states);
        file.save(drive).await?;
        let (shards, run) = (self.node.ports.len(), RunId(io::random()));
        let slots = journal::prepare_directory(drive, shards, options.journal_shape()).await?;
        (file.run, file.shards) = (Some(run), shards);
        file.save(drive).await?;
        Ok(Recovered { run, slots, states: file.states })
    }

    async fn start(self: Rc<Self>, handover: Handover) -> Result<()> {
        for lock in handover.locks {
            lock.hold().await?;
        }
        let shape = self.node.options.journal_shape();
        let lane = |(volume, journal): (&Arc<Volume>, Option<_>)| {
            let metrics = self.node.ports[self.id.0].metrics.clone();
            let journal = journal.map(|(run, slots)| {
                Journal::new(volume.clone(), self.id, run, shape, slots, metrics)
            });
            Lane::start(volume.clone(), self.store.clone(), journal, shape)
        };
        self.lanes
            .get_or_init(|| self.node.volumes().iter().zip(handover.journals).map(lane).collect());
        let routes = self.node.routes.load();
        for (id, state) in handover.states {
            self.adopt(routes.by_id(id.topic).expect("it was placed"), id.index, state);
        }
        self.start_housekeeping();
        Ok(())
    }

    async fn close_partitions(self: Rc<Self>) -> Result<Vec<(PartitionId, LogState)>> {
        self.closing.set(true);
        let close = |(id, partition): (&PartitionId, &Rc<log::Partition>)| {
            let (id, (done, closed)) = (*id, log::awaited());
            partition.close(done);
            async move { Ok((id, closed.await?)) }
        };
        let closing: Vec<_> = self.partitions.borrow().iter().map(close).collect();
        join_all(closing).await.into_iter().collect()
    }

    async fn save_states(self: Rc<Self>, states: Vec<(PartitionId, LogState)>) -> Result<()> {
        let control = self.control();
        // A close that was cancelled may have got here first.
        let Ok(_turn) = control.turn.acquire().await else { return Ok(()) };
        let routes = self.node.routes.load_full();
        let mut by_drive = vec![BTreeMap::new(); self.node.volumes().len()];
        for (id, state) in states {
            by_drive[routes.placement(id)?.drive].insert(id, state);
        }
        for (volume, states) in self.node.volumes().iter().zip(by_drive) {
            if volume.check_online().is_ok() {
                let file = StateFile::at_rest(states);
                volume.with_reserve(&mut async || file.save(&volume.path).await).await?;
                // Nothing erases them while the engine is closed.
                if volume.has_deleted() {
                    journal::remove_files(&volume.path).await?;
                }
            }
        }
        control.turn.close();
        Ok(())
    }
}
