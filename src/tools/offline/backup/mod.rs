//! Writing a new data directory from copied batches, as a single broker leaves one at a clean stop.
//!
//! The identity is written last, once all else is durable. A broker refuses to start without it.

mod log;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

pub use self::log::LogCopy;
use self::log::{create_directory, create_file};
use super::disk::{self, failed, sync_directory};
use crate::base::access::Access;
use crate::base::record::{Batch, Compression, Record};
use crate::base::types::{
    DriveId, Error, LeaderEpoch, Offset, PartitionId, Result, Scope, Timestamp, TopicConfig,
    TopicId, TopicSettings,
};
use crate::broker::coordinator::codec::Stored;
use crate::broker::coordinator::partition_of;
use crate::broker::group::{self, Committed, GroupId, TopicPartition};
use crate::storage::engine::files::{IDENTITY, Identity, METADATA};
use crate::storage::engine::metadata_file::metadata_bytes;
use crate::storage::journal;
use crate::storage::log::{STATE_FILES, StateFile};
use crate::storage::metadata::{Change, Drive, Metadata, NewTopic, Topic};

/// For each group, its offsets and the text that came with each.
pub type Commits = BTreeMap<String, BTreeMap<TopicPartition, (Offset, String)>>;

pub struct Backup {
    /// The id of the broker that will serve it.
    pub cluster: Uuid,
    dir: PathBuf,
    metadata: Metadata,
    states: StateFile,
}

impl Backup {
    pub fn check_empty(dir: &Path) -> Result<()> {
        if disk::list(dir)?.iter().flatten().any(|name| name != "lost+found") {
            return Err(Error::unusable(dir, "is not empty; give a new directory"));
        }
        Ok(())
    }

    pub fn create(dir: &Path) -> Result<Backup> {
        Backup::check_empty(dir)?;
        let dir = std::path::absolute(dir).map_err(failed("find", dir))?;
        // A broker refuses a directory that has a journal and no identity, and does not format it.
        create_directory(&dir.join(journal::DIRECTORY))?;
        let drive = Drive { id: DriveId(Uuid::new_v4()), path: dir.to_string_lossy().into() };
        let metadata = Metadata::made_offline([drive], Timestamp::now());
        Ok(Backup { cluster: Uuid::new_v4(), dir, metadata, states: StateFile::default() })
    }

    pub fn set_defaults(&mut self, defaults: TopicSettings) -> Result<()> {
        TopicConfig::check_defaults(&defaults)?;
        self.metadata.apply(Change::Defaults(Scope::Cluster, defaults));
        Ok(())
    }

    pub fn set_access(&mut self, access: Access) {
        self.metadata.apply(Change::Access(access.into()));
    }

    /// Each topic gets a new id, since its history may diverge from the original's.
    pub fn add_topics(&mut self, topics: Vec<NewTopic>) -> Result<Vec<Arc<Topic>>> {
        let requests = topics.into_iter().map(|topic| (topic, TopicId(Uuid::new_v4())));
        self.metadata.create_topics(requests, &[])
    }

    pub fn start_log(&self, topic: &Topic, index: u32) -> Result<LogCopy> {
        let defaults = self.metadata.defaults(Scope::Cluster);
        let config = TopicConfig::with(defaults.iter().chain(&topic.settings))?;
        let directory = crate::storage::log::directory(&self.dir, &topic.name, index);
        let id = PartitionId { topic: topic.id, index };
        Ok(LogCopy::new(id, directory, config.segment_bytes))
    }

    pub fn keep(&mut self, log: LogCopy) -> Result<()> {
        let (id, state) = log.finish()?;
        self.states.states.insert(id, state);
        Ok(())
    }

    /// Fills the `offsets` topic with the commits that are for partitions of this backup, and
    /// with other `records` of groups.
    pub fn add_groups(
        &mut self,
        offsets: &Topic,
        commits: &Commits,
        mut records: Vec<(GroupId, group::Record)>,
    ) -> Result<()> {
        let topics: BTreeMap<_, _> =
            self.metadata.topics().map(|topic| (topic.name.clone(), topic.clone())).collect();
        let (now, mut by_index) = (Timestamp::now(), BTreeMap::<_, Vec<_>>::new());
        for (group, commits) in commits {
            for (partition, (offset, metadata)) in commits {
                let Some(topic) = topics.get(&*partition.topic) else { continue };
                let committed = Some(Committed {
                    topic_id: topic.id,
                    offset: *offset,
                    leader_epoch: LeaderEpoch::UNKNOWN,
                    metadata: metadata.clone(),
                    time: now,
                    expires: None,
                });
                let (group, partition) = (GroupId::from(group.as_str()), partition.clone());
                records
                    .push((group.clone(), group::Record::Offset { group, partition, committed }));
            }
        }
        for (group, record) in records {
            let (index, (key, value)) =
                (partition_of(&group, offsets.drives.len()), record.encode());
            by_index
                .entry(index)
                .or_default()
                .push(Record::new(value.unwrap_or_default()).with_key(key));
        }
        for (index, records) in by_index {
            let mut log = self.start_log(offsets, index as u32)?;
            for records in records.chunks(16) {
                let batch = Batch::build(records, Compression::None, now, None);
                log.append(batch.map_err(Error::invalid_records)?)?;
            }
            self.keep(log)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let states = self.states.to_bytes();
        STATE_FILES.iter().try_for_each(|name| self.write(name, &states))?;
        self.write(METADATA, &metadata_bytes(&self.metadata))?;
        let home = self.metadata.drives()[0].clone();
        let identity = Identity { id: home.id, cluster: self.cluster, home, replicated: false };
        self.write(IDENTITY, &identity.to_bytes())?;
        // A parent that this user may not read is not one that it has just made.
        let parents = self.dir.ancestors().skip(1).filter(|parent| File::open(parent).is_ok());
        parents.take(1).try_for_each(sync_directory)
    }

    pub fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.dir.join(name);
        let mut file = create_file(&path)?;
        file.write_all(contents).and_then(|()| file.sync_all()).map_err(failed("write", &path))?;
        sync_directory(&self.dir)
    }
}
