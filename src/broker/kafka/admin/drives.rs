//! Reports on the data directories, and moves between them.

use crate::base::types::{CORDONED_DIRS, PartitionId, TopicSettings, is_cordoned};
use crate::broker::kafka::cluster::alter_log_dirs::{find_drive, plan};
use crate::broker::state::Broker;
use crate::cluster::controller::Target;
use crate::runtime::io::file;
use crate::storage::log::SetAside;
use crate::wire::protocol::admin::{Arrival, DriveCommand, DriveReport, Outcome};

pub async fn execute(broker: &Broker, command: DriveCommand) -> Outcome<Vec<DriveReport>> {
    let find = |dir: &str| find_drive(broker, dir).map_err(|it| it.message);
    let moves = match command {
        DriveCommand::Show => return Ok(report(broker).await),
        DriveCommand::Move { topic, partition, to } => {
            vec![plan(broker, (&topic, partition as i32), &to).map_err(|it| it.message)?]
        }
        DriveCommand::Drain(dir) => drain(broker, find(&dir)?).await?,
        DriveCommand::Undrain(dir) => {
            let drive = find(&dir)?;
            cordon(broker, drive, false).await?;
            partitions_on(broker, drive).into_iter().map(|id| (id, drive)).collect()
        }
    };
    broker.node.move_to_drives(moves).await.map_err(|error| error.to_string())?;
    Ok(report(broker).await)
}

/// Spreads the drive's partitions, and those on their way to it, so that the others have about
/// equally many.
async fn drain(broker: &Broker, drive: usize) -> Outcome<Vec<(PartitionId, usize)>> {
    let (volumes, unavailable) = (broker.node.volumes(), broker.node.unavailable_drives());
    volumes[drive].check_healthy().map_err(|error| error.to_string())?;
    let others = (0..volumes.len()).filter(|it| *it != drive && !unavailable.contains(it));
    let mut counts = Vec::from_iter(others.map(|it| (partitions_on(broker, it).len(), it)));
    if counts.is_empty() {
        return Err("no other data directory takes partitions; add one with --data-dir".into());
    }
    cordon(broker, drive, true).await?;
    let routes = broker.node.routes.load();
    let arriving = broker.node.drive_moves.all().into_iter().filter(|(_, it)| it.to == drive);
    let cancelled = arriving.filter_map(|(id, _)| Some((id, routes.placement(id).ok()?.drive)));
    let leaving = partitions_on(broker, drive).into_iter().map(|id| {
        let (count, emptiest) = counts.iter_mut().min().expect("there is one");
        *count += 1;
        (id, *emptiest)
    });
    Ok(cancelled.chain(leaving).collect())
}

async fn cordon(broker: &Broker, drive: usize, is_on: bool) -> Outcome<()> {
    let paths = broker.node.volumes().iter().map(|volume| &volume.path).enumerate();
    let change = |settings: &mut TopicSettings| {
        let listed = paths
            .clone()
            .filter(|(at, path)| if *at == drive { is_on } else { is_cordoned(settings, path) });
        let listed = Vec::from_iter(listed.map(|(_, path)| path.to_string_lossy())).join(",");
        settings.remove(CORDONED_DIRS);
        settings.extend((!listed.is_empty()).then(|| (CORDONED_DIRS.into(), listed)));
        Ok(())
    };
    let changed = broker.catalog.configure(Target::Node(broker.catalog.id), change, false).await;
    changed.map_err(|error| error.to_string())
}

fn partitions_on(broker: &Broker, drive: usize) -> Vec<PartitionId> {
    let routes = broker.node.routes.load();
    let all = routes.sorted().into_iter().flat_map(|route| {
        let here = (0..).zip(&route.partitions).filter(|(_, it)| it.placed && it.drive == drive);
        here.map(|(index, _)| PartitionId { topic: route.id, index })
    });
    all.collect()
}

async fn report(broker: &Broker) -> Vec<DriveReport> {
    let mut has_set_aside = Vec::new();
    for volume in broker.node.volumes() {
        let names = file::list(&SetAside::directory(&volume.path)).await;
        has_set_aside.push(names.is_ok_and(|it| it.is_some_and(|names| !names.is_empty())));
    }
    let (node, moves, routes) =
        (&broker.node, broker.node.drive_moves.all(), broker.node.routes.load());
    let dir = |drive: usize| node.volumes()[drive].path.display().to_string();
    let report = |drive| {
        let arriving = moves.iter().filter(|(_, it)| it.to == drive).filter_map(|(id, it)| {
            let (topic, from) =
                (routes.by_id(id.topic)?.name.to_string(), dir(routes.placement(*id).ok()?.drive));
            Some(Arrival { topic, partition: id.index, from, failure: it.failure.clone() })
        });
        let volume = &node.volumes()[drive];
        DriveReport {
            dir: dir(drive),
            has_metadata: volume.path == node.home().path,
            has_set_aside: has_set_aside[drive],
            cordoned: routes.is_cordoned(&volume.path),
            partitions: partitions_on(broker, drive).len(),
            used_bytes: volume.used_bytes(),
            free_bytes: volume.free_bytes(),
            arriving: arriving.collect(),
        }
    };
    (0..node.volumes().len()).map(report).collect()
}
