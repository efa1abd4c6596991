//! Rebuilding the metadata from the directories and the states.
//!
//! | a topic has | it becomes |
//! |---|---|
//! | states, and the directories that fit them | itself |
//! | directories alone | a new topic of that name, read from its segments |
//! | states, and all its records in the journal | itself, under a made-up name |
//! | states, and no records to be found | nothing |
//! | records in the journal, and several names that fit | a reason to refuse |

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use uuid::Uuid;

use super::plan::Plan;
use crate::base::types::units::format_size;
use crate::base::types::{
    DriveId, Error, PartitionId, Result, ShardId, Timestamp, TopicId, TopicSettings,
};
use crate::broker::group::offsets_topic;
use crate::broker::transaction::transactions_topic;
use crate::settings::Settings;
use crate::storage::engine::files::{Identity, METADATA};
use crate::storage::log;
use crate::storage::metadata::{Change, Drive, Metadata, Topic};
use crate::tools::offline::disk;
use crate::tools::offline::inventory::{Inventory, Partition};
use crate::tools::offline::naming::durable_end;

const GIVEN_UP: &str = "rebuilt from the directories and their states; given up are all settings \
    of topics, the defaults that were set while the broker ran, users, ACLs, quotas, pins, and \
    partitions that were never used. \
    Each topic gets retention.ms=-1, so that nothing is deleted until its settings are \
    set again. A drive that is not given now loses its partitions";

/// Names every topic in `inventory` that is to be kept. `adopted` gets those that have no states.
pub fn rebuild(
    inventory: &mut Inventory,
    identities: &[Identity],
    adopted: &mut BTreeSet<String>,
    plan: &mut Plan,
) -> Result<Metadata> {
    let path = inventory.drives[inventory.home.expect("it is given")].path.join(METADATA);
    plan.note(&path, GIVEN_UP);

    // For each topic without a name, its bytes in segments and in the journal.
    let mut unnamed: BTreeMap<TopicId, (u64, u64)> = BTreeMap::new();
    for (id, log) in inventory.drives.iter().flat_map(|drive| &drive.journals.logs) {
        if inventory.names.name(id.topic).is_none() {
            let (stored, journaled) = unnamed.entry(id.topic).or_default();
            *stored += log.state.spans().map(|(s, _)| durable_end(log, s).0).sum::<u64>();
            *journaled += log.journaled_bytes();
        }
    }
    for (id, (stored, journaled)) in unnamed {
        let (uuid, size) = (id.0, format_size(journaled));
        let detail = match (stored, journaled, inventory.names.ambiguous.get(&id)) {
            (0, 0, _) => {
                format!("topic {uuid} has no records, and its name is lost; create it again")
            }
            (0, ..) => {
                let name = format!("recovered-{}", uuid.simple());
                inventory.names.insert(id, &name);
                format!(
                    "a topic has all its records in the journal, which has no names; it is now \
                     {name}"
                )
            }
            (_, 1.., Some(names)) => {
                let problem = format!(
                    "cannot be rebuilt: the journal has records of a topic whose files could be \
                     those of any of {}; restore it from a backup",
                    names.join(", ")
                );
                return Err(Error::unusable(&path, problem));
            }
            (_, 0, Some(_)) => continue,
            (.., None) => format!(
                "no directory fits topic {uuid}, which may have been deleted; its state and its \
                 {size} in the journal are given up"
            ),
        };
        plan.note(&path, detail);
    }

    let mut copies: BTreeMap<PartitionId, BTreeSet<_>> = BTreeMap::new();
    for (place, drive) in inventory.drives.iter().enumerate() {
        for (name, index) in disk::partitions(&drive.path)? {
            let directory = log::directory(&drive.path, &name, index);
            if inventory.names.id(&name).is_none() && !disk::segments(&directory)?.is_empty() {
                inventory.names.insert(TopicId(Uuid::new_v4()), &name);
                let detail = format!(
                    "no state fits topic {name}, which is read from its segments and gets a new \
                     id; its start offsets and idempotent producers are given up"
                );
                plan.note(&path, detail);
                adopted.insert(name);
            }
        }
        for Partition { id, directory, log, .. } in inventory.partitions(drive)? {
            let last = disk::segments(&directory)?.into_iter().max();
            let size = last.and_then(|it| log::segment_path(&directory, it).metadata().ok());
            let rank = (log.is_some(), last, size.map(|it| it.len()), place);
            if let Some(id) = id {
                copies.entry(id).or_default().insert(rank);
            }
        }
    }
    // A directory with no state, or with less than another, is the start of a move to its drive.
    let mut places: BTreeMap<TopicId, BTreeMap<u32, usize>> = BTreeMap::new();
    for (id, mut copies) in copies {
        let (.., place) = copies.pop_last().expect("it was seen on a drive");
        places.entry(id.topic).or_default().insert(id.index, place);
        copies.into_iter().for_each(|(.., at)| _ = inventory.drives[at].superseded.insert(id));
    }

    let drives = inventory.drives.iter().zip(identities).map(|(it, own)| listed(own.id, &it.path));
    let mut metadata = Metadata::made_offline(drives, Timestamp::now());
    for (id, places) in places {
        let name = inventory.names.name(id).expect("it has partitions").to_owned();
        let mut count = places.last_key_value().map_or(1, |(index, _)| index + 1);
        let mut settings = TopicSettings::from([("retention.ms".into(), "-1".into())]);
        let Settings { groups, transactions, .. } = Settings::standard();
        let internal = [offsets_topic(&groups), transactions_topic(&transactions)];
        if let Some(usual) = internal.into_iter().find(|topic| topic.name == name) {
            // The count says which partition has a key. A clean stop saves all of them.
            let saved = inventory.drives.iter().flat_map(|drive| &drive.saved);
            let saved = saved.flat_map(|file| file.states.keys()).filter(|key| key.topic == id);
            if saved.count() != count as usize {
                count = count.max(usual.partitions);
            }
            settings = usual.settings;
        }
        plan.note(&path, format!("topic {name} is kept, with partitions 0 to {}", count - 1));
        let place =
            |index| places.get(&index).copied().unwrap_or(index as usize % identities.len());
        let (drives, shards) = (0..count).map(|index| (place(index), ShardId(0))).unzip();
        let (pinned, unplaced) = Default::default();
        let strays =
            inventory.drives.iter().enumerate().flat_map(|(at, it)| it.strays_of(id, at)).collect();
        let topic = Topic { id, name, drives, shards, pinned, unplaced, strays, settings };
        metadata.apply(Change::Topic(topic.into()));
    }
    Ok(metadata)
}

/// A drive as the metadata lists it.
pub fn listed(id: DriveId, dir: &Path) -> Drive {
    Drive { id, path: disk::absolute(dir).to_string_lossy().into_owned() }
}
