//! `corelog topic`: create, list, describe, alter and delete topics.
//! It uses only standard Kafka requests, so it works with any broker.

mod alter;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use kafka_protocol::ResponseError;
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::connect::Reporting;
use super::output::{cell, counted, print, print_json, print_json_or, print_table};
use super::setting_changes::parse_setting;
use crate::base::types::{Offset, printable};
use crate::tools::client::{ClientError, Cluster, NewTopic, OffsetSpec, Partition, Topic};

/// Create, list, describe, alter and delete topics
#[derive(Args)]
#[command(after_help = "Example:\n  corelog topic create orders --partitions 8")]
pub struct TopicCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    flags: Reporting,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic
    #[command(
        after_help = "Example:\n  corelog topic create orders -p 8 --set segment.bytes=256MiB"
    )]
    Create(Create),

    /// List the topics
    #[command(after_help = "Example:\n  corelog topic list --json")]
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },

    /// Show a topic's partitions, with their leaders and offsets
    #[command(after_help = "Example:\n  corelog topic describe orders")]
    Describe {
        /// The topic's name
        topic: String,
    },

    Alter(alter::Alter),

    /// Delete topics, with all their records
    #[command(after_help = "Example:\n  corelog topic delete orders orders-copy")]
    Delete {
        /// The topics' names
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,

        /// Pass over a topic that does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Args)]
struct Create {
    /// Up to 249 letters, digits, '.', '_' and '-'
    topic: String,

    /// How many partitions it has [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many brokers keep each partition [default: the broker's choice]
    #[arg(long, visible_alias = "replicas", value_name = "N")]
    #[arg(value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// A topic setting, such as max.message.bytes=4MiB; may repeat
    #[arg(long, alias = "config", value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,

    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Serialize)]
struct Description {
    topic: String,
    id: Option<Uuid>,
    settings: Option<BTreeMap<String, String>>,
    partitions: Vec<PartitionDescription>,
}

#[derive(Serialize)]
struct PartitionDescription {
    partition: i32,
    #[serde(flatten)]
    nodes: Partition,
    start_offset: Option<Offset>,
    end_offset: Option<Offset>,
}

impl TopicCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let cluster = &mut connect.cluster()?;
        match self.action {
            Action::Create(create) => create.run(cluster, json),
            Action::List { internal } => list(cluster, internal, json),
            Action::Describe { topic } if json => print_json(&describe(cluster, &topic)?),
            Action::Describe { topic } => describe(cluster, &topic)?.print(),
            Action::Alter(alter) => alter.run(cluster, json),
            Action::Delete { topics, if_exists } => delete(cluster, &topics, if_exists, json),
        }
    }
}

impl Create {
    fn run(self, cluster: &mut Cluster, json: bool) -> Result<()> {
        let Create { topic: name, partitions, replication_factor, set: settings, .. } = self;
        let new = NewTopic { name, partitions, replication_factor, settings };
        let (topic, created) = match cluster.create_topic(&new) {
            Err(e) if self.if_not_exists && e.code() == Some(ResponseError::TopicAlreadyExists) => {
                (cluster.await_topic(&new.name, false)?, false)
            }
            topic => (topic?, true),
        };
        let (name, partitions) = (topic.name, topic.partitions.len() as u64);
        let count = counted(partitions, "partition");
        let text = match created {
            true => format!("Created {name} with {count}."),
            false => format!("{name} exists, with {count}."),
        };
        let result = json!({"topic": name, "partitions": partitions, "created": created});
        print_json_or(json, &result, text)
    }
}

fn list(cluster: &mut Cluster, internal: bool, json: bool) -> Result<()> {
    let topics = cluster.topics()?;
    let topics = topics.iter().filter(|topic| internal || !topic.internal);
    let replicas = |topic: &Topic| topic.partitions.first().map_or(0, |p| p.replicas.len());
    if json {
        let topics = topics.map(|topic| {
            json!({
                "topic": topic.name,
                "partitions": topic.partitions.len(),
                "replication_factor": replicas(topic),
                "internal": topic.internal,
            })
        });
        return print_json(&json!({"topics": topics.collect::<Vec<_>>()}));
    }
    let row = |t: &Topic| [t.name.clone(), t.partitions.len().to_string(), replicas(t).to_string()];
    print_table(["TOPIC", "PARTITIONS", "REPLICAS"], topics.map(row))
}

/// Looks every name up before it deletes any topic.
fn delete(cluster: &mut Cluster, names: &[String], if_exists: bool, json: bool) -> Result<()> {
    let mut topics = Vec::new();
    for name in BTreeSet::from_iter(names) {
        match cluster.topic(name) {
            Err(ClientError::UnknownTopic(_)) if if_exists => {}
            topic => topics.push(topic?),
        }
    }
    // A closed stdout ends a command quietly, so nothing is printed until all are deleted.
    topics.iter().try_for_each(|topic| cluster.delete_topic(topic))?;
    let names: Vec<_> = topics.iter().map(|topic| &topic.name).collect();
    if json {
        return print_json(&json!({"deleted": names}));
    }
    names.iter().try_for_each(|name| print(format!("Deleted {name}.")))
}

fn describe(cluster: &mut Cluster, name: &str) -> Result<Description> {
    let topic = cluster.topic(name)?;
    // A partition without a leader has no offsets to show, but must not hide the others.
    let led: Vec<_> = topic.indexes().filter(|&index| topic.leader(index).is_ok()).collect();
    let starts = cluster.offsets(name, &led, OffsetSpec::Start)?;
    let mut bounds = starts.into_iter().zip(cluster.offsets(name, &led, OffsetSpec::End)?);
    let mut partitions = Vec::new();
    for (partition, nodes) in (0..).zip(topic.partitions) {
        let (start_offset, end_offset) =
            nodes.leader.and_then(|_| bounds.next()).unwrap_or_default();
        partitions.push(PartitionDescription { partition, nodes, start_offset, end_offset });
    }
    let settings = cluster.topic_settings(name)?;
    Ok(Description { topic: topic.name, id: topic.id, settings, partitions })
}

impl Description {
    fn print(&self) -> Result<()> {
        print(format!("topic: {}\nid:    {}", self.topic, cell(self.id)))?;
        for (key, value) in self.settings.iter().flatten() {
            print(format!("set:   {key}={}", printable(value)))?;
        }
        print("")?;
        let rows = self.partitions.iter().map(|p| {
            let (start, end) = (cell(p.start_offset), cell(p.end_offset));
            let Partition { leader, replicas, in_sync } = &p.nodes;
            [cell([p.partition]), cell(leader), cell(replicas), cell(in_sync), start, end]
        });
        print_table(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"], rows)
    }
}
