//! Giving the cluster the topics and records of one file or copy after another.
//!
//! A partition that fails is noted as a problem, and the others go on. Nothing is remembered
//! between runs: what is left to do always follows from comparing with the cluster.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::access;
use super::report::{NewPartitions, Report};
use super::source::{Flags, Kind, Source};
use crate::base::types::{TopicSettings, is_internal, printable};
use crate::storage::metadata::Metadata;
use crate::tools::cli::connect::Connect;
use crate::tools::cli::output::{shown, word};
use crate::tools::cli::terminal::agrees;
use crate::tools::client::{AdminClient, ClientError, Cluster, NewTopic, Topic};
use crate::tools::offline::{Finding, LocalPartition, NodeCopy, RecordsFile, Severity};
use crate::wire::protocol::cluster_admin::{ClusterCommand, Status};

pub struct Recovery<'a> {
    flags: &'a Flags,
    connect: &'a Connect,
    cluster: Cluster,
    cluster_id: Option<String>,
    pub report: &'a mut Report,
}

impl<'a> Recovery<'a> {
    pub fn new(flags: &'a Flags, connect: &'a Connect, report: &'a mut Report) -> Result<Self> {
        let status: Status =
            AdminClient::new(connect.cluster()?)?.cluster(ClusterCommand::Status)?;
        let (cluster, cluster_id) = (connect.cluster()?, status.cluster_id);
        Ok(Recovery { flags, connect, cluster, cluster_id, report })
    }

    /// Fails if files that know their cluster are of another.
    pub fn check_cluster(&self, own: Option<Uuid>) -> Result<()> {
        let Some(own) = own.map(|id| URL_SAFE_NO_PAD.encode(id)) else { return Ok(()) };
        ensure!(
            self.cluster_id.as_ref() == Some(&own),
            "the files are of cluster {own}, and the node at --bootstrap is in {}; give a running \
             node of theirs",
            self.cluster_id.as_ref().map_or("none yet".into(), |id| format!("cluster {id}"))
        );
        Ok(())
    }

    /// Deletes the file once the cluster lacks nothing of it.
    pub fn file(&mut self, file: &RecordsFile) -> Result<()> {
        let (description, problems) = (file.describe()?, self.report.problems.len());
        let (topic, index) = (description.name.as_str(), description.partition.index);
        let (id, log) = (Some(description.partition.topic), &file.open(&description)?);
        match (&description.topic, self.look_up(topic)?) {
            _ if is_internal(topic) => {}
            (Some(lost), found) => {
                self.ensure_topic(topic, found, lost.partitions, &lost.settings)?
            }
            (None, Some(found)) if found.id == id.map(|id| id.0) => {
                self.ensure_topic(topic, Some(found), index + 1, &TopicSettings::new())?
            }
            (None, Some(_)) if self.flags.force => {}
            (None, _) => bail!(
                "the cluster no longer has the topic {} that these records are from; give them up \
                 with --discard, or have a topic by that name and add --force",
                word(topic)
            ),
        }
        let kind = if description.topic.is_some() { Kind::Lost } else { Kind::Truncated };
        self.partition(&Source { path: &file.path, topic, index, id, log, kind })?;
        if self.report.problems.len() == problems && !self.flags.dry_run {
            file.delete()?;
            self.report.deleted.push(shown(&file.path));
        }
        Ok(())
    }

    /// Returns whether the cluster now lacks nothing of the copy.
    pub fn copy(&mut self, copy: &NodeCopy) -> Result<bool> {
        self.check_cluster(copy.cluster())?;
        let Some(inventory) = copy.inventory()? else { return Ok(true) };
        let Report { problems, partitions, topics, .. } = &self.report;
        let (problems, rows, topics) = (problems.len(), partitions.len(), topics.len());
        let findings =
            |severity| inventory.findings.iter().filter(move |it| it.severity == severity);
        self.report.damage(findings(Severity::Damaged));
        let mut refused = Vec::new();
        if let Some(metadata) = &inventory.metadata {
            for Finding { path, detail, .. } in findings(Severity::Unchecked) {
                self.report.problem(path, format!("{detail}; give it as --data-dir"));
            }
            refused = self.topics(&copy.dirs[0], metadata)?;
            match access::differences(metadata.access(), &mut self.cluster) {
                Ok(differences) => self.report.differences.extend(differences),
                Err(error) => self.report.problem(&copy.dirs[0], error),
            }
        }
        for LocalPartition { id, topic, index, directory, log } in &LocalPartition::all(&inventory)?
        {
            let (id, index, kind) = (*id, *index, Kind::Copied);
            if !refused.contains(topic)
                && let Err(error) =
                    self.partition(&Source { path: directory, topic, index, id, log, kind })
            {
                self.report.problem(directory, error);
            }
        }
        Ok(self.report.problems.len() == problems
            && (self.flags.produces() || self.report.topics.len() == topics)
            && self.report.partitions[rows..].iter().all(|row| row.recovered == row.tally.missing))
    }

    /// Creates the topics and partitions that the cluster lacks. Returns the topics left undone.
    fn topics(&mut self, dir: &Path, metadata: &Metadata) -> Result<Vec<String>> {
        let own: BTreeSet<_> = metadata.topics().map(|topic| topic.id.0).collect();
        for Topic { name, id, .. } in self.cluster.topics()? {
            let is_recovered = self.report.topics.iter().any(|it| it.topic == name && it.had == 0);
            if !is_internal(&name) && !is_recovered && id.is_some_and(|id| !own.contains(&id)) {
                let line = format!(
                    "the cluster's topic {} is not in the copy: it is newer, or was deleted",
                    word(&name)
                );
                self.report.differences.push(line);
            }
        }
        let mut refused = Vec::new();
        for topic in metadata.topics().filter(|topic| !is_internal(&topic.name)) {
            let (name, found) = (word(&topic.name), self.look_up(&topic.name)?);
            let question = format!(
                "The cluster lacks topic {name}, and this copy cannot tell whether it was lost or \
                 deleted. Create it?"
            );
            if found.is_some()
                && self.cluster.topic_settings(&topic.name)?.is_some_and(|it| it != topic.settings)
            {
                let settings = serde_json::to_string(&topic.settings)?;
                let line = format!("in the copy, topic {name} has the settings {settings}");
                self.report.differences.push(printable(&line));
            }
            let partitions = topic.drives.len() as u32;
            let ensured = match &found {
                None if self.flags.discard && !self.flags.dry_run => {
                    Err(anyhow!("the cluster lacks topic {name}"))
                }
                None if self.flags.produces() && !agrees(self.flags.yes, &question) => {
                    Err(anyhow!("topic {name} was not created; answer y, or add --yes"))
                }
                _ => self.ensure_topic(&topic.name, found, partitions, &topic.settings),
            };
            if let Err(error) = ensured {
                self.report.problem(dir, error);
                refused.push(topic.name.clone());
            }
        }
        Ok(refused)
    }

    fn look_up(&mut self, name: &str) -> Result<Option<Topic>> {
        match self.cluster.topic(name) {
            Err(ClientError::UnknownTopic(_)) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// Creates a topic, or gives the one that was `found` at least this many partitions.
    fn ensure_topic(
        &mut self,
        name: &str,
        found: Option<Topic>,
        partitions: u32,
        settings: &TopicSettings,
    ) -> Result<()> {
        let had = found.map_or(0, |topic| topic.partitions.len() as u32);
        let is_listed = |it: &NewPartitions| it.topic == name && it.partitions >= partitions;
        if had >= partitions || (self.flags.dry_run && self.report.topics.iter().any(is_listed)) {
            return Ok(());
        }
        match had {
            _ if self.flags.dry_run => {}
            _ if self.flags.discard => {
                bail!("the cluster lacks partitions of topic {}", word(name))
            }
            0 => drop(self.cluster.create_topic(&NewTopic {
                name: name.into(),
                partitions: Some(partitions as i32),
                replication_factor: None,
                settings: settings.clone().into_iter().collect(),
            })?),
            _ => self.cluster.add_partitions(name, partitions as i32, false)?,
        }
        self.report.topics.push(NewPartitions { topic: name.into(), had, partitions });
        Ok(())
    }

    fn partition(&mut self, source: &Source) -> Result<()> {
        let topic = self.look_up(source.topic)?;
        source.recover(topic, self.flags, self.connect, &mut self.cluster, self.report)
    }
}
