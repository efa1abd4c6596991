//! A data directory, and the quorum's or a partition's directory in it, as a start would find them.

use std::collections::BTreeMap;
use std::path::Path;

use super::items::{state_fields, topic_item};
use super::{Inspector, Item, UNKNOWN};
use crate::base::types::{Error, Result};
use crate::storage::log::LogState;
use crate::storage::metadata::Metadata;
use crate::tools::offline::disk;
use crate::tools::offline::inventory::{Inventory, Partition};
use crate::tools::offline::journals::Log;
use crate::tools::offline::locked::is_data_directory;
use crate::tools::offline::member::Member;

impl<E: From<Error>> Inspector<'_, E> {
    pub fn drive(&mut self, path: &Path) -> Result<(), E> {
        let inventory = Inventory::new(&[path.into()])?;
        let drive = &inventory.drives[0];
        let (id, cluster) = drive.identity.as_ref().map(|own| (own.id, own.cluster)).unzip();
        let clean = drive.saved.as_ref().map(|saved| saved.run.is_none());
        let path = path.to_string_lossy();
        self.show(item!(
            0,
            "drive",
            path = path,
            id = id,
            cluster_id = cluster,
            stopped_cleanly = clean
        ))?;
        inventory.findings.iter().try_for_each(|finding| self.finding(finding))?;
        inventory.member.iter().try_for_each(|member| self.member(member))?;

        let mut topics: BTreeMap<&str, Vec<&Partition>> = BTreeMap::new();
        let listed: BTreeMap<_, _> =
            inventory.metadata.iter().flat_map(Metadata::topics).map(|t| (&*t.name, t)).collect();
        let partitions = inventory.partitions(drive)?;
        topics.extend(listed.keys().map(|name| (*name, Vec::new())));
        partitions.iter().for_each(|p| topics.entry(&p.topic).or_default().push(p));
        for (name, partitions) in topics {
            self.show(match listed.get(name) {
                Some(topic) => topic_item(topic),
                None => item!(0, "topic", topic = name, id = inventory.names.id(name)),
            })?;
            partitions.into_iter().try_for_each(|partition| self.partition(1, partition))?;
        }
        Ok(())
    }

    pub fn quorum_directory(&mut self, full: &Path) -> Result<(), E> {
        let mut findings = Vec::new();
        let member = Member::read(full.parent().unwrap_or(full), &mut findings)?;
        member.iter().try_for_each(|member| self.member(member))?;
        findings.iter().try_for_each(|finding| self.finding(finding))
    }

    fn member(&mut self, Member { identity, quorum, .. }: &Member) -> Result<(), E> {
        let (identity, image) = (identity.as_ref(), quorum.image.as_ref());
        self.show(item!(
            0,
            "member",
            node = identity.map(|it| it.node),
            cluster_id = identity.map(|it| it.lineage.cluster),
            rebuilds = identity.map(|it| it.lineage.rebuilds),
            revision = image.map(|it| it.revision),
            nodes = image.map(|it| it.members.keys().collect::<Vec<_>>()),
            voters = image.map(|it| &it.voters)
        ))
    }

    pub fn partition_directory(&mut self, full: &Path, given: &Path) -> Result<(), E> {
        let drive = full.parent().filter(|drive| is_data_directory(drive));
        if let Some(inventory) = drive.map(|drive| Inventory::new(&[drive.into()])).transpose()? {
            let partitions = inventory.partitions(&inventory.drives[0])?;
            if let Some(partition) = partitions.iter().find(|p| p.directory == full) {
                return self.partition(0, partition);
            }
        }
        let name = full.file_name().unwrap_or_default().to_string_lossy();
        let (topic, index) = disk::partition_of(&name).unwrap_or((&name, 0));
        if disk::segments(full)?.is_empty() {
            return Err(Error::unusable(given, UNKNOWN).into());
        }
        let (topic, directory) = (topic.into(), full.into());
        self.partition(0, &Partition { topic, index, directory, ..Partition::default() })
    }

    fn partition(&mut self, depth: usize, partition: &Partition) -> Result<(), E> {
        let log = partition.log.filter(|_| partition.is_certain);
        let mut item =
            item!(depth, "partition", topic = partition.topic, partition = partition.index);
        if let Some(log @ Log { state, .. }) = log {
            item.fields.extend(state_fields(state));
            item.fields.push(("journaled_bytes", log.journaled_bytes().into()));
        }
        self.show(item)?;
        let unknown = LogState::default();
        for (image, end) in partition.images()? {
            let file = image.path.file_name().unwrap_or_default().to_string_lossy();
            let (next, bytes) = end.map(|end| (end.offset.0, end.position.0)).unzip();
            self.show(item!(
                depth + 1,
                "segment",
                file = file,
                first_offset = image.base.0,
                end_offset = next,
                bytes = bytes,
                file_bytes = image.stored.0
            ))?;
            if self.records {
                self.batches(depth + 2, &image, log.map_or(&unknown, |log| &log.state), end)?;
            }
        }
        Ok(())
    }
}
