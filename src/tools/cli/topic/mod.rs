//! `corelog topic`: create, list, describe, alter and delete topics.
//! It uses only standard Kafka requests, so it works with any broker.

mod alter;

use std::collections::BTreeSet;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use kafka_protocol::ResponseError;
use serde_json::json;

use super::connect::Reporting;
use super::output::{cell, counted, print, print_json, print_json_or, print_table};
use super::setting_changes::parse_setting;
use crate::base::types::printable;
use crate::base::types::units::format_size;
use crate::tools::client::{ClientError, Cluster, NewTopic, Partition};
use crate::tools::queries::topics::{Description, describe, summarize};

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

    /// List the topics, with their sizes
    #[command(after_help = "Example:\n  corelog topic list --json")]
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },

    /// Show a topic's partitions, with their leaders, offsets and sizes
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

impl TopicCommand {
    pub fn run(self) -> Result<()> {
        let Reporting { json, connect } = self.flags;
        let cluster = &mut connect.cluster()?;
        match self.action {
            Action::Create(create) => create.run(cluster, json),
            Action::List { internal } => list(cluster, internal, json),
            Action::Describe { topic } if json => print_json(&describe(cluster, &topic)?),
            Action::Describe { topic } => print_description(&describe(cluster, &topic)?),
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
    let mut topics = cluster.topics()?;
    topics.retain(|topic| internal || !topic.internal);
    let topics = summarize(cluster, &topics);
    if json {
        return print_json(&json!({"topics": topics}));
    }
    let rows = topics.into_iter().map(|it| {
        let (partitions, replicas) = (it.partitions.to_string(), it.replication_factor.to_string());
        [it.topic, partitions, replicas, cell(it.size_bytes.map(format_size))]
    });
    print_table(["TOPIC", "PARTITIONS", "REPLICAS", "SIZE"], rows)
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

fn print_description(topic: &Description) -> Result<()> {
    print(format!("topic: {}\nid:    {}", topic.topic, cell(topic.id)))?;
    print(format!("size:  {}", cell(topic.size_bytes.map(format_size))))?;
    for (key, value) in topic.settings.iter().flatten() {
        print(format!("set:   {key}={}", printable(value)))?;
    }
    print("")?;
    let rows = topic.partitions.iter().map(|p| {
        let (start, end) = (cell(p.start_offset), cell(p.end_offset));
        let size = cell(p.size_bytes.map(format_size));
        let Partition { leader, replicas, in_sync } = &p.nodes;
        [cell([p.partition]), cell(leader), cell(replicas), cell(in_sync), start, end, size]
    });
    print_table(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END", "SIZE"], rows)
}
