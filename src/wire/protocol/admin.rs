//! corelog's own request, by which its commands monitor and control one broker.
//!
//! The headers are Kafka's, without tagged fields. Each body is one `BYTES` field of JSON: a
//! [`Command`] in, and an [`Outcome`] out. Unknown fields are ignored, so adding one needs no new
//! version. Large values of a table follow the JSON as they are.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::backup::BackupStep;
use super::cluster_admin::ClusterCommand;
use super::tables::TableCommand;
use super::writer::Writer;
use super::{ProtocolError, Request, RequestHeader};
use crate::base::metrics::Sample;

const MAX_COMMAND_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Anyone may ask, and learns only that this is corelog.
    Ping,
    /// Answered with a [`CoreReport`] for each shard.
    Cores,
    /// Answered with a [`Layout`].
    Layout,
    /// Answered with a [`Placed`] for each. If one is wrong, none is carried out.
    Place(Vec<Instruction>),
    /// Answered with a [`DriveReport`] for each data directory. The moves go on after that.
    Drives(DriveCommand),
    Cluster(ClusterCommand),
    Table(TableCommand),
    Backup(BackupStep),
    /// For a share group's coordinator. Answered with a report for each of its queues.
    Queues(String),
    /// Answered with the node's [`Vitals`](super::vitals::Vitals).
    Vitals,
}

/// Each names a data directory by its full path.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriveCommand {
    Show,
    Move {
        topic: String,
        partition: u32,
        to: String,
    },
    /// Cordons the directory, and moves its partitions to the others.
    Drain(String),
    /// Lets it take partitions again, and cancels the moves away from it.
    Undrain(String),
}

#[derive(Serialize, Deserialize)]
pub struct DriveReport {
    pub dir: String,
    pub has_metadata: bool,
    /// Whether it has records that were set aside, which do not move with their partition.
    pub has_set_aside: bool,
    pub cordoned: bool,
    pub partitions: usize,
    pub used_bytes: u64,
    pub free_bytes: u64,
    /// The moves to this directory that have not ended, or have failed.
    pub arriving: Vec<Arrival>,
}

#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub topic: String,
    pub partition: u32,
    /// The directory that has the partition now.
    pub from: String,
    pub failure: Option<String>,
}

/// An error is a message for the operator.
pub type Outcome<T> = Result<T, String>;

/// A shard, and the CPU that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardCpu {
    pub shard: usize,
    pub core: usize,
}

#[derive(Serialize, Deserialize)]
pub struct CoreReport {
    #[serde(rename = "seat")]
    pub cpu: ShardCpu,
    /// Counts only Kafka's APIs, so that watching a broker does not show as load.
    pub requests: u64,
    pub metrics: Sample,
}

#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub cores: Vec<CoreReport>,
    pub drives: Vec<String>,
    /// By topic and index.
    pub partitions: Vec<PartitionReport>,
}

/// The counts are since the partition came to its shard.
#[derive(Serialize, Deserialize)]
pub struct PartitionReport {
    pub topic: Arc<str>,
    pub partition: u32,
    #[serde(rename = "seat")]
    pub cpu: ShardCpu,
    /// An index into the layout's drives.
    pub drive: usize,
    pub pinned: bool,
    pub appended_bytes: u64,
    pub read_bytes: u64,
    pub operations: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub topic: String,
    pub partition: u32,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Refused if that would take a partition from where it is pinned.
    Move(Target),
    /// Without a target, where the partition is.
    Pin(Option<Target>),
    Unpin,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Core(usize),
    Shard(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Placed {
    pub topic: String,
    pub partition: u32,
    pub from: ShardCpu,
    pub to: ShardCpu,
    pub pinned: bool,
}

impl Request {
    /// A body that is well framed and is no command gets an answer, since a newer client may have
    /// sent it.
    pub fn admin_command(&self) -> Result<Outcome<Command>, ProtocolError> {
        let json = self.body_reader().bytes()?.unwrap_or_default();
        if json.len() > MAX_COMMAND_BYTES {
            return Err(ProtocolError::TooLarge { size: json.len(), limit: MAX_COMMAND_BYTES });
        }
        Ok(serde_json::from_slice(json).map_err(|error| {
            format!("the broker cannot read the command: {error}; use its own version of corelog")
        }))
    }
}

/// The whole frame that answers `request`.
pub fn encode_outcome(
    request: &RequestHeader,
    outcome: Outcome<impl Serialize>,
) -> Result<Vec<Bytes>, ProtocolError> {
    encode_with(request, outcome, Vec::new())
}

/// The same, with bytes that follow the outcome.
pub fn encode_with(
    request: &RequestHeader,
    outcome: Outcome<impl Serialize>,
    attached: Vec<Bytes>,
) -> Result<Vec<Bytes>, ProtocolError> {
    let json = serde_json::to_vec(&outcome)
        .map_err(|error| ProtocolError::Unencodable(error.to_string()))?;
    let mut writer = Writer::new(request, 4 + json.len());
    writer.len(Some(json.len()));
    writer.buffer.extend(json);
    let head = writer.finish(attached.iter().map(Bytes::len).sum())?;
    Ok([head.into()].into_iter().chain(attached).collect())
}
