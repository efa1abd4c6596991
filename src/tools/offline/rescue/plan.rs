//! Deciding what a node gives up for its damaged and adopted drives, and which files that changes.
//!
//! A replacement takes the old drive's place in the metadata under a new id, so the old drive is
//! refused if it comes back. Every replica whose records the node no longer has is reported to the
//! controller as lost, unless the node leaves all its in-sync sets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::commit::Changes;
use super::inventory::{NodeInventory, pair, partitions_on};
use super::unrecovered;
use crate::base::types::{
    DriveId, Error, NodeId, PartitionId, Result, ShardId, Timestamp, TopicId,
};
use crate::cluster::node::{ClusterSummary, Membership, TopicSummary};
use crate::storage::engine::files::{
    HOLDER, IDENTITY, Identity, MEMBERSHIP, METADATA, QUORUM_DIRECTORY, SET_ASIDE, TIER,
};
use crate::storage::engine::metadata_file::{SNAPSHOTS, metadata_bytes};
use crate::storage::log;
use crate::storage::log::{STATE_FILES, StateFile};
use crate::storage::metadata::{self, Change, Metadata, Topic};
use crate::tools::offline::drive::Drive;
use crate::tools::offline::journals::Log;
use crate::tools::offline::{ORIGINALS, disk};

/// What a damaged drive keeps, as it does not belong to the logs.
const KEPT: [&str; 7] =
    [METADATA, TIER, QUORUM_DIRECTORY, HOLDER, SET_ASIDE, ORIGINALS, "lost+found"];
/// Nothing may be deleted or compacted before the node has the topic's real settings.
const KEEP_ALL: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

pub enum Action {
    Replace(Plan),
    /// The node may have records that the cluster lacks, so all its files are set aside together.
    StartEmpty,
    /// Why the node must keep its files as they are.
    Refuse(String),
}

pub struct Plan {
    /// The home is first.
    pub changes: Vec<Changes>,
    /// For the log.
    pub notes: Vec<String>,
}

/// A directory that is a drive of the node afterwards.
struct Slot<'a> {
    path: &'a Path,
    /// `None` if it was empty.
    drive: Option<&'a Drive>,
    /// The id that it has, or that the drive had which it replaces.
    old_id: Option<DriveId>,
    id: DriveId,
    /// Whether its logs stay.
    is_kept: bool,
}

/// `view` is the controller's view of the cluster. It may be `None` if the inventory needs none.
pub fn choose(
    inventory: &NodeInventory,
    me: NodeId,
    summary: Option<&ClusterSummary>,
) -> Result<Action> {
    if let Some(Membership { node, diverged, .. }) = inventory.membership {
        if node != me {
            return Ok(Action::Refuse(format!("its files are node {node}'s")));
        } else if diverged {
            return Ok(Action::Refuse("it has metadata that the cluster lacks".into()));
        }
    }
    let slots = slots(inventory)?;
    let topics = summary.and_then(|it| it.topics.as_deref());
    let refuse = |name: &str| {
        let name = name.escape_debug();
        Ok(Action::Refuse(format!("no other replica of {name} is running and in sync")))
    };
    // The operator has agreed to the loss of adopted drives, and of nothing else.
    let is_agreed = inventory.adopted().next().is_some()
        && slots.iter().all(|it| it.is_kept || it.drive.is_none())
        && (!inventory.is_membership_lost || inventory.home.is_none());
    let any_needed = summary.and_then(|it| it.needed.get(&me));

    // A controller of release 0.1.0 names no topics, and reports only on the node as a whole.
    let is_unmatched = match summary.filter(|_| topics.is_some()) {
        Some(summary) => unrecovered::would_be_hidden(inventory, summary),
        None => inventory.metadata.is_none(),
    };
    if is_unmatched || (inventory.is_membership_lost && !fits_cluster(inventory, topics)) {
        return match any_needed.filter(|_| is_unmatched || !is_agreed) {
            Some(name) => refuse(name),
            None => Ok(Action::StartEmpty),
        };
    }
    let needed = needed_from(me, topics.unwrap_or_default());
    let (metadata, lost) = match &inventory.metadata {
        Some(metadata) => with_replacements(metadata, &slots),
        None => {
            let metadata = rebuild(&slots, topics.expect("they are named"));
            let kept = partitions_on(&metadata, |_| true);
            (metadata, needed.keys().filter(|id| !kept.contains(id)).copied().collect())
        }
    };
    let gives_up = |id: &PartitionId| inventory.is_membership_lost || lost.contains(id);
    let offline: Vec<_> = match topics {
        Some(_) => needed.iter().filter(|(id, _)| gives_up(id)).map(|(_, name)| name).collect(),
        None => any_needed.into_iter().collect(),
    };
    if let Some(name) = offline.first().filter(|_| !is_agreed) {
        return refuse(name);
    }
    let mut plan = Plan::new(inventory, &slots, &metadata, lost)?;
    plan.notes.extend(offline.iter().map(|name| {
        format!(
            "{} has no other replica in sync, so it is offline until `corelog cluster \
             force-leader` gives it a leader",
            name.escape_debug()
        )
    }));
    Ok(Action::Replace(plan))
}

/// The home is first.
fn slots(inventory: &NodeInventory) -> Result<Vec<Slot<'_>>> {
    let adopted: Vec<_> = inventory.adopted().collect();
    // Without these files, nothing else would notice that a drive is away.
    if inventory.metadata.is_none() || inventory.is_membership_lost {
        inventory.failure.clone().map_or(Ok(()), Err)?;
        let mut empty = inventory.empty.iter().map(|(dir, _)| dir);
        if let Some(dir) = empty.find(|dir| adopted.iter().all(|(other, _)| other != dir)) {
            return Err(Error::MissingDrive { dir: dir.clone() });
        }
    }
    let mut unclaimed = inventory.unclaimed();
    unclaimed.retain(|it| adopted.iter().all(|(_, replaces)| *replaces != Some(it.id)));
    let unidentified = inventory.drives.iter().filter(|it| it.identity.is_none());
    let unidentified: Vec<_> = unidentified.map(|it| it.path.as_path()).collect();
    let mut paired = pair(&unidentified, &mut unclaimed).into_iter();

    let (mut slots, new_id) = (Vec::new(), || DriveId(Uuid::new_v4()));
    let home = inventory.sibling().map(|it| &it.home);
    for (place, drive) in inventory.drives.iter().enumerate() {
        let old_id = drive.identity.as_ref().map(|it| it.id).or_else(|| paired.next()?);
        if old_id.is_none() && inventory.metadata.is_some() {
            let problem = "has a damaged identity, and the metadata does not show which of the \
                           node's drives it is; mount it where the node last had it";
            return Err(Error::unusable(&drive.path, problem));
        }
        let (is_kept, is_home) = (!inventory.is_damaged(place), inventory.home == Some(place));
        // Every drive names the home, and one that is away could not be told of a new id.
        let kept_id = if is_home { home.map(|it| it.id) } else { old_id.filter(|_| is_kept) };
        let (path, id) = (&drive.path, kept_id.unwrap_or_else(new_id));
        let slot = Slot { path, drive: Some(drive), old_id, id, is_kept };
        slots.insert(if is_home { 0 } else { slots.len() }, slot);
    }
    let mut has_home = inventory.home.is_some();
    for (path, old_id) in adopted {
        let is_home = !has_home && old_id == home.map(|it| it.id);
        let slot = Slot { path, drive: None, old_id, id: new_id(), is_kept: false };
        slots.insert(if is_home { 0 } else { slots.len() }, slot);
        has_home |= is_home;
    }
    match home.filter(|_| !has_home) {
        Some(home) => Err(Error::MissingDrive { dir: home.path.clone().into() }),
        None => Ok(slots),
    }
}

/// Whether a node that has lost its cluster's id has any topic of this one, or none at all.
fn fits_cluster(inventory: &NodeInventory, topics: Option<&[TopicSummary]>) -> bool {
    let listed = inventory.metadata.iter().flat_map(Metadata::topics).map(|topic| topic.id);
    let stored = inventory.drives.iter().flat_map(|it| it.journals.logs.keys()).map(|id| id.topic);
    let own: BTreeSet<TopicId> = listed.chain(stored).collect();
    own.is_empty() || topics.unwrap_or_default().iter().any(|topic| own.contains(&topic.id))
}

/// The partitions that no other running node has in sync, with their names.
fn needed_from(me: NodeId, topics: &[TopicSummary]) -> BTreeMap<PartitionId, String> {
    let mut needed = BTreeMap::new();
    for topic in topics {
        for &index in topic.needed.get(&me).into_iter().flatten() {
            needed
                .insert(PartitionId { topic: topic.id, index }, format!("{}-{index}", topic.name));
        }
    }
    needed
}

/// The metadata with each replacement in its drive's place, and the partitions that were there.
fn with_replacements(old: &Metadata, slots: &[Slot]) -> (Metadata, BTreeSet<PartitionId>) {
    let replacement = |id| slots.iter().find(|it| !it.is_kept && it.old_id == Some(id));
    let changes = old.snapshot().into_iter().map(|change| match change {
        Change::Drive(drive) => Change::Drive(replacement(drive.id).map_or(drive, Slot::listed)),
        other => other,
    });
    (Metadata::replay(changes), partitions_on(old, |id| replacement(id).is_some()))
}

/// Metadata for the logs on the healthy drives. The node adds the rest when it follows the cluster.
fn rebuild(slots: &[Slot], topics: &[TopicSummary]) -> Metadata {
    let mut places: BTreeMap<TopicId, BTreeMap<u32, usize>> = BTreeMap::new();
    let names = BTreeMap::from_iter(topics.iter().map(|it| (it.id, it.name.as_str())));
    let kept = || {
        let kept = slots.iter().enumerate().filter(|(_, slot)| slot.is_kept);
        kept.filter_map(|(place, slot)| Some((place, slot.drive?)))
    };
    for (place, drive) in kept() {
        // A journal still has the state of a log that has moved to a drive which is now lost.
        let is_here = |(id, log): &(&PartitionId, &Log)| {
            let directory = |name| log::directory(&drive.path, name, id.index);
            log.state.stored_bytes() <= log.journaled_bytes()
                || names.get(&id.topic).is_none_or(|name| directory(name).exists())
        };
        for (id, _) in drive.journals.logs.iter().filter(is_here) {
            places.entry(id.topic).or_default().insert(id.index, place);
        }
    }
    let mut metadata = Metadata::made_offline(slots.iter().map(Slot::listed), Timestamp::now());
    for TopicSummary { id, name, partitions, .. } in topics {
        let Some(places) = places.get(id) else { continue };
        let count = places.keys().map(|index| index + 1).fold(*partitions, u32::max);
        let topic = Topic {
            id: *id,
            name: name.clone(),
            drives: (0..count).map(|index| places.get(&index).copied().unwrap_or(0)).collect(),
            shards: vec![ShardId(0); count as usize],
            pinned: BTreeSet::new(),
            unplaced: (0..count).filter(|index| !places.contains_key(index)).collect(),
            strays: kept()
                .flat_map(|(place, drive)| drive.strays_of(*id, place))
                .filter(|it| places.get(&it.0).is_some_and(|at| *at != it.1))
                .collect(),
            settings: KEEP_ALL.map(|(key, value)| (key.into(), value.into())).into(),
        };
        metadata.apply(Change::Topic(topic.into()));
    }
    metadata
}

impl Plan {
    fn new(
        inventory: &NodeInventory,
        slots: &[Slot],
        metadata: &Metadata,
        lost: BTreeSet<PartitionId>,
    ) -> Result<Plan> {
        let sibling = inventory.sibling();
        let cluster = sibling.map_or_else(Uuid::new_v4, |it| it.cluster);
        let mut plan = Plan { changes: Vec::new(), notes: Vec::new() };
        for (place, slot) in slots.iter().enumerate() {
            let mut changes = Changes { dir: slot.path.into(), ..Changes::default() };
            if !slot.is_kept {
                let names = disk::list(slot.path)?.filter(|_| slot.drive.is_some());
                changes.old.extend(names.into_iter().flatten().filter(|it| !KEPT.contains(&&**it)));
                let states = StateFile::default().to_bytes();
                changes.new.extend(STATE_FILES.map(|name| (name.into(), states.clone())));
                plan.notes.push(format!(
                    "{} starts empty, and its replicas are copied from the other nodes",
                    slot.path.display()
                ));
            } else if inventory.metadata.is_none() {
                changes.old.extend(orphans(slot.path, place, metadata)?);
            }
            if !slot.is_kept || sibling.is_none_or(|it| it.home.id != slots[0].id) {
                let (id, home) = (slot.id, slots[0].listed());
                let identity = Identity { id, cluster, home, replicated: place > 0 };
                changes.new.push((IDENTITY.into(), identity.to_bytes()));
            }
            plan.changes.push(changes);
        }

        let (home, member) =
            (&mut plan.changes[0], PathBuf::from(QUORUM_DIRECTORY).join(MEMBERSHIP));
        home.new.push((METADATA.into(), metadata_bytes(metadata)));
        if inventory.metadata.is_none() {
            home.old.extend([METADATA].into_iter().chain(SNAPSHOTS).map(String::from));
            plan.notes.push("the metadata is rebuilt from the drives and the cluster".into());
        }
        if inventory.is_membership_lost {
            home.old.push(QUORUM_DIRECTORY.into());
            home.new.push((member, Membership::to_bytes(None)));
            plan.notes.push(
                "this node has lost its membership, so it leaves its in-sync sets until it has \
                 caught up; the records on its healthy drives stay"
                    .into(),
            );
        } else if let Some(mut membership) = inventory.membership.clone() {
            let earlier = membership.lost.drain(..);
            membership.lost = earlier.chain(lost).collect::<BTreeSet<_>>().into_iter().collect();
            home.new.push((member, Membership::to_bytes(Some(&membership))));
        }
        Ok(plan)
    }
}

/// The partitions' directories on a drive that the rebuilt metadata does not have there. A topic
/// that gets one of their names must not find files in it.
fn orphans(dir: &Path, place: usize, metadata: &Metadata) -> Result<Vec<String>> {
    let by_name: BTreeMap<_, _> = metadata.topics().map(|topic| (&topic.name, topic)).collect();
    let is_placed = |name: &String, index: u32| {
        by_name.get(name).is_some_and(|topic| {
            topic.drives.get(index as usize) == Some(&place) && !topic.unplaced.contains(&index)
        })
    };
    let orphans =
        disk::partitions(dir)?.into_iter().filter(|(name, index)| !is_placed(name, *index));
    Ok(orphans.map(|(name, index)| format!("{name}-{index}")).collect())
}

impl Slot<'_> {
    fn listed(&self) -> metadata::Drive {
        metadata::Drive { id: self.id, path: self.path.to_string_lossy().into_owned() }
    }
}
