//! Moving partitions between drives while clients use them, one at a time.
//!
//! 1. The metadata notes the copy on the new drive as a stray.
//! 2. The owner copies the segments, until little is left.
//! 3. It [relocates](crate::storage::log::Partition::relocate) the partition. That ends with the
//!    metadata naming the new drive, and the old copy as the stray.
//! 4. The stray is removed.
//!
//! After a crash at any point, start-up removes the stray. A move does not resume.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::metadata_store::{FIRST_SHARD, route};
use super::topics::remove_all;
use super::wanted_moves::DriveMove;
use super::{Node, Shard};
use crate::base::types::{DRIVE_MOVE_RATE, Error, PartitionId, Result};
use crate::runtime::io;
use crate::runtime::shard::{Placement, Routes};
use crate::storage::log::{self, Destination, DirectoryCopy, LogState, Partition};

/// Appends wait while the last bytes are copied, so that starts when no more than this is left.
const LAST_BYTES: u64 = if cfg!(test) { 8 << 10 } else { 4 << 20 };
/// Or after this many passes, if the partition grows faster than it is copied.
const MAX_PASSES: usize = 16;

impl Node {
    /// Has each partition moved to its drive, in the background. That replaces any earlier wish, so
    /// naming a partition's present drive cancels its move.
    pub async fn move_to_drives(&self, moves: Vec<(PartitionId, usize)>) -> Result<()> {
        for (id, to) in moves {
            let mut wanted = self.drive_moves.lock();
            wanted.entry(id).and_modify(|it| it.failure = None);
            if wanted.get(&id).is_none_or(|it| it.to != to) {
                wanted
                    .insert(id, DriveMove { to, copied_bytes: 0, is_begun: false, failure: None });
            }
        }
        self.mailbox(FIRST_SHARD).send(|shard: &Rc<Shard>| io::spawn(move_all(shard.clone()))).await
    }
}

async fn move_all(shard: Rc<Shard>) {
    let moves = &shard.node.drive_moves;
    let Ok(_turn) = moves.turn.try_lock() else { return };
    let next = || {
        let mut wanted = moves.lock();
        let (id, wish) = wanted.iter_mut().find(|(_, it)| it.failure.is_none())?;
        (wish.is_begun, wish.copied_bytes) = (true, 0);
        Some((*id, wish.to))
    };
    while let Some((id, to)) = next() {
        let outcome = move_one(&shard, id, to).await;
        let mut wanted = moves.lock();
        let Some(wish) = wanted.get_mut(&id).filter(|it| it.is_begun) else { continue };
        match (outcome, shard.node.routes.load().by_id(id.topic)) {
            (Err(error), Some(route)) => {
                tracing::warn!("{}-{} has not moved: {error}", route.name, id.index);
                wish.failure = Some(error.to_string());
            }
            _ => drop(wanted.remove(&id)),
        }
    }
}

/// On the first shard.
async fn move_one(shard: &Shard, id: PartitionId, to: usize) -> Result<()> {
    let node = &shard.node;
    let (from, name) = {
        let routes = node.routes.load();
        (routes.placement(id)?, routes.by_id(id.topic).expect("it is placed").name.clone())
    };
    if from.drive == to || !from.placed {
        return Ok(());
    }
    remove_stray(shard, id).await?;
    node.volumes()[to].check_healthy()?;
    shard.metadata().change(|it| it.set_drives(id, from.drive, Some(to)), || ()).await?;
    let directory = log::directory(&node.volumes()[to].path, &name, id.index);
    let moved = loop {
        let Placement { shard: owner, .. } = node.routes.load().placement(id)?;
        let directory = directory.clone();
        let moved =
            node.mailbox(owner).call(move |shard| copy_and_switch(shard, id, to, directory)).await;
        // A partition that has gone to another shard meanwhile starts again.
        if !matches!(moved, Ok(false)) {
            break moved;
        }
    };
    let removed = remove_stray(shard, id).await;
    moved.and(removed)
}

async fn remove_stray(shard: &Shard, id: PartitionId) -> Result<()> {
    let store = shard.metadata();
    // A deletion of the topic would remove the same files, and could then free its name.
    let _rerouting = store.lock_rerouting().await?;
    let topic = store.get().topic(id.topic)?.clone();
    let Some(volume) = topic.strays.get(&id.index).map(|at| &shard.node.volumes()[*at]) else {
        return Ok(());
    };
    // A commit that may or may not be durable stops both drives, and either copy may then count.
    volume.check_healthy()?;
    remove_all(volume, vec![log::directory(&volume.path, &topic.name, id.index)]).await?;
    store.change(|it| it.set_drives(id, topic.drives[id.index as usize], None), || ()).await
}

/// On the owner. Returns false if the partition has left the shard.
async fn copy_and_switch(
    shard: Rc<Shard>,
    id: PartitionId,
    to: usize,
    directory: PathBuf,
) -> Result<bool> {
    let (node, volume) = (&shard.node, shard.node.volumes()[to].clone());
    let has_left = || node.routes.load().placement(id).is_ok_and(|it| it.shard != shard.id);
    let copied = async {
        let partition = shard.readable(id).await?;
        partition.context.check_in_service()?;
        // A tenth more leaves the drive's producers some room.
        let bytes = partition.segments.state().stored_bytes();
        volume.check_room_for(bytes + bytes / 10)?;
        let files = partition.context.use_files();
        remove_all(&volume, vec![directory.clone()]).await?;
        drop(files);
        let mut copy = DirectoryCopy::new(volume, directory);
        copy_segments(node, &partition, &mut copy, to).await.map(|()| (partition, copy))
    };
    let (partition, copy) = match copied.await {
        Err(_) if has_left() => return Ok(false),
        copied => copied?,
    };

    // No partition moves, and no topic changes, until `release` is dropped.
    let ((locked, is_locked), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
    let hold = async move |first: Rc<Shard>| {
        let rerouting = first.metadata().lock_rerouting().await;
        let _ = (locked.send(rerouting.is_ok()), released.await);
    };
    node.mailbox(FIRST_SHARD).send(|first: &Rc<Shard>| io::spawn(hold(first.clone()))).await?;
    is_locked.await.ok().filter(|is_locked| *is_locked).ok_or(Error::Closed)?;
    if !shard.partitions.loaded(id).is_some_and(|present| Rc::ptr_eq(&present, &partition)) {
        return Ok(false);
    }
    partition.context.check_in_service().and(node.drive_moves.count(id, to, 0))?;
    let switched = switch(&shard, partition, copy, to).await;
    node.mailbox(FIRST_SHARD).call(move |first| reroute(first, id)).await?;
    drop(release);
    switched.map(|()| true)
}

async fn copy_segments(
    node: &Node,
    partition: &Partition,
    copy: &mut DirectoryCopy,
    to: usize,
) -> Result<()> {
    for _ in 0..MAX_PASSES {
        let lacking = copy.lacking(partition);
        if lacking.iter().map(|(_, range)| range.end - range.start).sum::<u64>() <= LAST_BYTES {
            break;
        }
        for (key, range) in lacking {
            let mut began = io::now();
            while let bytes @ 1.. = copy.advance(partition, key, range.end).await? {
                // The rate may be raised, or the move cancelled, during a long pause.
                let due = || {
                    node.routes.load().dynamic(DRIVE_MOVE_RATE).map_or(began, |rate: f64| {
                        began + Duration::from_secs_f64(bytes as f64 / rate)
                    })
                };
                node.drive_moves.count(partition.context.id, to, bytes)?;
                while io::now() < due() {
                    io::sleep_until(due().min(io::now() + Duration::from_secs(1))).await;
                    node.drive_moves.count(partition.context.id, to, 0)?;
                }
                began = io::now();
            }
        }
    }
    Ok(())
}

async fn switch(
    shard: &Rc<Shard>,
    partition: Rc<Partition>,
    copy: DirectoryCopy,
    to: usize,
) -> Result<()> {
    let (id, node, owner) = (partition.context.id, shard.node.clone(), shard.clone());
    let route = node.routes.load().by_id(id.topic).cloned().expect("no topic is being deleted");
    let from = route.placement(id.index)?.drive;
    let record = async move |first: Rc<Shard>| {
        let change =
            async || first.metadata().change(|it| it.set_drives(id, to, Some(from)), || ()).await;
        first.node.home().retry_while_full(change).await
    };
    let destination = Destination {
        partition: shard.partitions.adopt_on(to, &route, id.index, LogState::default()),
        copy,
        commit: Box::pin(async move { node.mailbox(FIRST_SHARD).call(record).await }),
        go_back: Box::new(move |old| match old {
            Some(old) => owner.partitions.put(old),
            None => owner.partitions.adopt(&route, id.index, LogState::default()),
        }),
    };
    partition.relocate(destination).await
}

/// Also after a failure, since the partition's users find its new object by a new route.
async fn reroute(first: Rc<Shard>, id: PartitionId) -> Result<()> {
    let mut routes = Routes::clone(&first.node.routes.load());
    let new = route(
        first.metadata().get().topic(id.topic)?,
        &routes,
        &first.node.options.topic_defaults,
    )?;
    routes.insert(Arc::new(new));
    first.metadata().publish(routes);
    Ok(())
}
