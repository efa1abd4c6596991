//! Planning a repair: the files to write and to take away, and what is given up by that.
//!
//! Planning only reads. No good batch is given up, every record keeps its offset, and a log's end
//! never moves back as far as anything on the drive shows.

mod commit;
mod member;
mod plan;
mod rebuild;
mod segment;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use uuid::Uuid;

pub use self::commit::finish_repair;
pub use self::member::Rebuild;
use self::plan::Changes;
pub use self::plan::Plan;
use super::disk;
use super::drive::Drive;
use super::finding::Severity;
use super::inventory::{Inventory, Partition, drop_superseded};
use super::journals::Log;
use super::verify::Verification;
use crate::base::types::{DriveId, Error, Result};
use crate::storage::engine::files::{IDENTITY, Identity, METADATA, TIER};
use crate::storage::engine::metadata_file::{SNAPSHOTS, metadata_bytes};
use crate::storage::journal;
use crate::storage::log::{LogState, STATE_FILES, StateFile};
use segment::SegmentPlan;

pub fn plan_repair(mut inventory: Inventory, verification: &Verification) -> Result<Plan> {
    let mut plan = Plan::default();
    let (damaged, caches) =
        (verification.paths(Severity::Damaged), verification.paths(Severity::Rebuildable));
    if damaged.is_empty() && caches.is_empty() {
        return Ok(plan);
    }
    inventory.obstacle.take().map_or(Ok(()), Err)?;
    let home = inventory.home.expect("its absence is an obstacle");
    for drive in &mut inventory.drives {
        if !drive.journals.gaps.is_empty() || drive.saved.is_none() {
            drive.read_journals(inventory.metadata.as_ref(), true)?;
        }
    }
    drop_superseded(&mut inventory.drives, inventory.metadata.as_ref());
    let identities = identities(&mut plan, &inventory, home)?;
    let mut adopted = BTreeSet::new();
    let metadata = match inventory.metadata {
        Some(_) => None,
        None => Some(topics::rebuild(&mut inventory, &identities, &mut adopted, &mut plan)?),
    };
    for (place, (drive, identity)) in inventory.drives.iter().zip(identities).enumerate() {
        let replicated = inventory.member.is_some();
        let is_tiered = inventory.drives[home].path.join(TIER).exists();
        let mut changes =
            Changes { drive: drive.path.clone(), replicated, is_tiered, ..Changes::default() };
        if drive.identity.is_none() {
            changes.files.push((drive.path.join(IDENTITY), identity.to_bytes()));
        }
        if let Some(metadata) = metadata.as_ref().filter(|_| place == home) {
            changes.files.push((drive.path.join(METADATA), metadata_bytes(metadata)));
            changes.removed.extend(SNAPSHOTS.map(|name| drive.path.join(name)));
        }
        let mut partitions = inventory.partitions(drive)?;
        partitions.iter_mut().for_each(|p| p.is_certain &= !adopted.contains(&p.topic));
        repair_logs(&mut plan, drive, &partitions, &damaged, &mut changes)?;
        for index in caches.iter().filter(|index| index.ancestors().nth(2) == Some(&drive.path)) {
            plan.note(index, "removed; the broker builds it again when it is needed");
            changes.removed.insert(index.into());
        }
        plan.drives.push(changes);
    }
    let binding = inventory.drives[home].path.join(TIER);
    if binding.exists() && (metadata.is_some() || plan.drives.iter().any(|it| it.gives_up)) {
        plan.note(
            &binding,
            "the object store has a copy of the topics, so `corelog restore` \
                            may lose less than this repair",
        );
    }
    let mut first = None;
    if let Some(member) = &inventory.member {
        let gives_up = metadata.is_some() || plan.drives.iter().any(|it| it.gives_up);
        let mut changes =
            Changes { drive: inventory.drives[home].path.clone(), ..Changes::default() };
        member::repair_member(&mut plan, member, &damaged, gives_up, &mut changes);
        first = Some(changes);
    }
    plan.drives.sort_by_key(|changes| changes.drive == inventory.drives[home].path);
    // The membership must record the loss of data before any data is removed.
    plan.drives.splice(..0, first);
    plan.drives.retain(|changes| !(changes.files.is_empty() && changes.removed.is_empty()));
    Ok(plan)
}

/// Each drive's identity, made up from the other drives and the metadata where it is damaged.
fn identities(plan: &mut Plan, inventory: &Inventory, home: usize) -> Result<Vec<Identity>> {
    let sibling = inventory.drives.iter().find_map(|drive| drive.identity.clone());
    let mut ids = Vec::new();
    for (place, drive) in inventory.drives.iter().enumerate() {
        let id = match (&drive.identity, &inventory.metadata, &sibling) {
            (Some(identity), ..) => Some(identity.id),
            (None, Some(metadata), _) => inventory.place(drive).map(|at| metadata.drives()[at].id),
            (None, None, Some(sibling)) if place == home => Some(sibling.home.id),
            (None, None, _) => Some(DriveId(Uuid::new_v4())),
        };
        let problem = "has a damaged identity, and the metadata does not show which of the \
                       broker's drives it is; mount it where the broker last had it";
        let id = id.filter(|id| !ids.contains(id));
        ids.push(id.ok_or_else(|| Error::unusable(&drive.path, problem))?);
    }
    let (cluster, home) = match &sibling {
        Some(sibling) => (sibling.cluster, sibling.home.clone()),
        None => (Uuid::new_v4(), topics::listed(ids[home], &inventory.drives[home].path)),
    };
    for drive in inventory.drives.iter().filter(|drive| drive.identity.is_none()) {
        let detail = match sibling {
            Some(_) => "rebuilt from the other drives; nothing is given up",
            None => "rebuilt with a new cluster id; restart the clients that knew the old one",
        };
        plan.note(&drive.path.join(IDENTITY), detail);
    }
    let replicated = |id| inventory.member.is_some() && id != home.id;
    let identity = |id| Identity { id, cluster, home: home.clone(), replicated: replicated(id) };
    Ok(ids.into_iter().map(identity).collect())
}

fn repair_logs(
    plan: &mut Plan,
    drive: &Drive,
    partitions: &[Partition],
    damaged: &BTreeSet<&Path>,
    changes: &mut Changes,
) -> Result<()> {
    let (journals, first_file) = (&drive.journals, drive.path.join(STATE_FILES[0]));
    if drive.saved.is_none() {
        let detail = "rebuilt from the segments and the journal; records that were deleted \
                      from the front of a segment come back, and idempotent producers are \
                      forgotten, so a batch that one is retrying may be stored twice";
        plan.note(&first_file, detail);
    }
    let directory = drive.path.join(journal::DIRECTORY);
    for path in damaged.iter().filter(|path| path.starts_with(&directory)) {
        let detail = "what can be read of this journal goes to the segments; the partitions \
                      that the rest may have been about forget their idempotent producers";
        plan.note(path, detail);
    }
    let (mut states, mut changed) = (BTreeMap::new(), false);
    for partition in partitions {
        let Some(id) = partition.id else { continue };
        let rewritten = changes.segments.len();
        let mut state = match partition.log {
            _ if !partition.is_certain => {
                changed = true;
                rebuild::rebuild(partition, journals.orphans.get(&id), plan, changes)?
            }
            Some(log) => fill_damage(plan, &partition.directory, log, damaged, changes)?,
            None => continue,
        };
        let gives_up = !partition.is_certain || changes.segments.len() > rewritten;
        state.has_gaps |= gives_up && changes.replicated;
        changes.gives_up |= gives_up;
        states.insert(id, state);
    }
    changed |= drive.saved.is_none() || !journals.gaps.is_empty() || !changes.segments.is_empty();

    let contents = match &drive.saved {
        Some(saved) if !changed => {
            changes.recovered.clear();
            saved.to_bytes()
        }
        _ => StateFile::clean(states).to_bytes(),
    };
    for path in STATE_FILES.map(|name| drive.path.join(name)) {
        let is_damaged = damaged.contains(path.as_path());
        if is_damaged && drive.saved.is_some() {
            plan.note(&path, "rebuilt from its copy; nothing is given up");
        }
        if changed || is_damaged {
            changes.files.push((path, contents.clone()));
        }
    }
    // The broker would write over a damaged journal, which is then the only copy of its frames.
    for name in disk::list(&directory)?.unwrap_or_default() {
        let shard = journal::parse_name(&name).map(|(shard, _)| shard);
        if shard.is_some() && journals.gaps.iter().any(|gap| gap.shard == shard) {
            changes.removed.insert(directory.join(name));
        }
    }
    Ok(())
}

/// Puts fillers in the place of the damaged batches of a log whose state is certain.
fn fill_damage(
    plan: &mut Plan,
    directory: &Path,
    log: &Log,
    damaged: &BTreeSet<&Path>,
    changes: &mut Changes,
) -> Result<LogState> {
    let (mut state, mut in_place) = (log.state.clone(), log.clone());
    let replaced_before = changes.segments.len();
    let segments = state.sealed.iter_mut().chain([&mut state.active]);
    for (segment, (image, end)) in segments.zip(log.images(directory)?) {
        if !damaged.contains(image.path.as_path()) {
            continue;
        }
        let mut planned = SegmentPlan::new(image.clone(), &log.state.epochs);
        image.check(&log.state, end, |finding| {
            planned.take(finding, None);
            Ok::<_, Error>(())
        })?;
        (segment.end, segment.max_timestamp) = (planned.segment.end, planned.segment.max_timestamp);
        in_place.tail.take_if(|_| segment.base == log.state.active.base);
        changes.replace_segment(directory, planned, log.state.start, plan);
    }
    if log.is_journaled() {
        changes.recovered.push((directory.into(), in_place));
    }
    if changes.segments.len() > replaced_before {
        state.on_repair();
    }
    (state.swapping, state.garbage) = Default::default();
    Ok(state)
}
