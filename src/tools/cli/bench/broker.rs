//! `corelog bench broker`: its flags.

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;

use super::Output;
use crate::base::record::Compression;
use crate::base::types::units::{GIB, MIB, parse_duration, parse_size};
use crate::tools::bench::Interrupt;
use crate::tools::bench::broker::{
    self, BACKLOG_PARTITIONS, Fill, Limit, Load, Payload, Sending, Shape,
};
use crate::tools::cli::connect::Connect;
use crate::tools::cli::durations::parse_positive_duration;
use crate::tools::client::NewTopic;

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const DEFAULT_MAX_BYTES: u64 = 4 * GIB;
/// The flags that only apply to a load with producers.
const RECORD_FLAGS: [&str; 16] = [
    "record_size",
    "batch_size",
    "batch_records",
    "payload",
    "compression",
    "keyed",
    "producers",
    "partitions_per_request",
    "in_flight",
    "acks",
    "rate",
    "max_bytes",
    "consumers",
    "commit_interval",
    "replay_rate",
    "verify_partitions",
];

/// Put load on any Kafka-protocol broker, and verify what it stored
///
/// The records stay in the topic afterwards.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog bench broker --bootstrap 127.0.0.1:9092
  corelog bench broker --producers 100 --partitions 1000 --batch-size 1KiB --record-size 100 --keyed --topic many
  corelog bench broker --rate 20000 --batch-size 16KiB --consumers 2 --replayers 5 --report latency.html
  corelog bench broker --compression zstd --record-size 300 --batch-records 250 --consumers 2 --commit-interval 100ms
  corelog bench broker --committers 100
  corelog bench broker --drainers 8 --backlog 2GiB")]
pub struct BrokerCommand {
    /// The topic, which is created if there is none. Nothing else may write to it
    #[arg(long, default_value = "corelog-bench")]
    topic: String,
    /// Partitions to write to
    #[arg(long, value_name = "N", default_value = "16", value_parser = count(1))]
    partitions: usize,
    /// The bytes of a record's key and value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = batch_bytes)]
    record_size: usize,
    /// A batch has as many records as fit in this before compression, and at least one
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = batch_bytes)]
    batch_size: usize,
    /// The records in a batch, in place of --batch-size
    #[arg(long, value_name = "N", value_parser = count(1), conflicts_with = "batch_size")]
    batch_records: Option<usize>,
    /// What the values hold [default: random, or json with a codec]
    #[arg(long, value_name = "KIND")]
    payload: Option<Payload>,
    /// The codec: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Compression,
    /// Make 16 bytes of each record its key
    #[arg(long)]
    keyed: bool,
    /// Producers, each with its own connection to each leader
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1))]
    producers: usize,
    /// Batches in a request. Each producer takes the partitions in turn
    #[arg(long, value_name = "N", default_value = "4", value_parser = count(1))]
    partitions_per_request: usize,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", default_value = "5", value_parser = count(1))]
    in_flight: usize,
    /// The acknowledgement to wait for
    #[arg(long, default_value = "all", value_parser = ["0", "1", "all"])]
    acks: String,
    /// Send no producer ids or sequences. --acks 0 or 1, or --in-flight above 5, implies this
    #[arg(long)]
    no_idempotence: bool,
    /// Records per second over all producers; latency then counts from the intended send time
    /// [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// The measured window [default: 5s]
    #[arg(long, value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// Load before the window, which is not measured
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
    warm_up: Duration,
    /// Stop after this much payload, of which the warm-up gets at most a quarter [default: 4GiB,
    /// or no limit with --duration]
    #[arg(long, value_name = "SIZE", value_parser = some_bytes)]
    max_bytes: Option<u64>,
    /// Consumers that each follow every partition, and measure end-to-end latency
    #[arg(long, value_name = "N", default_value = "0", value_parser = count(0))]
    consumers: usize,
    /// Make each of --consumers a group, which commits its offsets this often [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    #[arg(requires = "consumers")]
    commit_interval: Option<Duration>,
    /// Measure only this: groups that each commit offsets for every partition, again and again
    #[arg(long, value_name = "N", value_parser = count(1))]
    #[arg(conflicts_with_all = RECORD_FLAGS, conflicts_with_all = ["backlog_readers", "backlog"])]
    committers: Option<usize>,
    /// Consumers that each read one backlog again and again, from the topic TOPIC-backlog
    #[arg(long, value_name = "N", default_value = "0", value_parser = count(0))]
    #[arg(group = "backlog_readers")]
    replayers: usize,
    /// Measure only this: consumers that share the 16 partitions of TOPIC-backlog, and read it once
    #[arg(long, value_name = "N", group = "backlog_readers")]
    #[arg(value_parser = count(1).range(1..=BACKLOG_PARTITIONS as u64))]
    #[arg(conflicts_with_all = RECORD_FLAGS)]
    #[arg(conflicts_with_all = ["partitions", "duration", "warm_up"])]
    drainers: Option<usize>,
    /// The backlog to write first
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = some_bytes)]
    #[arg(requires = "backlog_readers")]
    backlog: u64,
    /// Bytes per second of each replayer [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = some_bytes, requires = "replayers")]
    replay_rate: Option<u64>,
    /// Without consumers, read back only this many partitions. All are counted [default: all]
    #[arg(long, value_name = "N", value_parser = count(0))]
    verify_partitions: Option<usize>,
    /// Before and after the window, say "paused" on stderr and wait for a line on stdin, so that
    /// a script can read counters, or restart the broker
    #[arg(long)]
    pause: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

impl BrokerCommand {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.commit_interval.is_none() || self.consumers > 0,
            "--commit-interval has no consumer to apply to; give --consumers 1 or more"
        );
        let load = self.load();
        crate::runtime::io::system::raise_open_file_limit();
        self.output.run(|interrupt| {
            let at_edge = |edge: &str| if self.pause { pause(edge, interrupt) } else { Ok(()) };
            let cluster = &mut self.connect.cluster()?;
            match (self.drainers, self.committers) {
                (Some(consumers), _) => {
                    broker::drain(&load, consumers, cluster, interrupt, at_edge)
                }
                (_, Some(groups)) => broker::commit(&load, groups, cluster, interrupt, at_edge),
                _ => broker::run(&load, cluster, interrupt, at_edge),
            }
        })
    }

    fn load(&self) -> Load {
        let default_max_bytes = if self.duration.is_some() { u64::MAX } else { DEFAULT_MAX_BYTES };
        let is_compressed = self.compression != Compression::None;
        let default_payload = if is_compressed { Payload::Json } else { Payload::Random };
        Load {
            topic: NewTopic {
                name: self.topic.clone(),
                partitions: Some(self.partitions as i32),
                ..NewTopic::default()
            },
            shape: Shape {
                record_size: self.record_size,
                fill: self.batch_records.map_or(Fill::Bytes(self.batch_size), Fill::Records),
                keyed: self.keyed,
                payload: self.payload.unwrap_or(default_payload),
                compression: self.compression,
            },
            sending: Sending {
                producers: self.producers,
                partitions_per_request: self.partitions_per_request.min(self.partitions),
                in_flight: self.in_flight,
                acks: self.acks.parse().unwrap_or(-1),
                rate: self.rate.map(|rate| rate as f64),
                wants_idempotence: !self.no_idempotence,
            },
            warm_up: self.warm_up,
            limit: Limit {
                duration: self.duration.unwrap_or(DEFAULT_DURATION),
                bytes: self.max_bytes.unwrap_or(default_max_bytes),
            },
            consumers: self.consumers,
            commit_interval: self.commit_interval,
            replayers: self.replayers,
            replay_rate: self.replay_rate,
            backlog_bytes: self.backlog,
            verify_partitions: self.verify_partitions,
        }
    }
}

fn pause(edge: &str, interrupt: &Interrupt) -> Result<()> {
    writeln!(io::stderr(), "paused {edge}; press Enter to go on")?;
    // A signal does not end a read, so another thread waits for the line.
    let reader = thread::spawn(|| io::stdin().read_line(&mut String::new()));
    while !reader.is_finished() {
        interrupt.check()?;
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

fn count(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=1_000_000)
}

fn some_bytes(text: &str) -> Result<u64> {
    let size = parse_size(text)?;
    ensure!(size > 0, "it is zero; write 1 or more");
    Ok(size)
}

fn batch_bytes(text: &str) -> Result<usize> {
    let size = some_bytes(text)?;
    ensure!(size <= 64 * MIB, "it is too large; write 64MiB or less");
    Ok(size as usize)
}
