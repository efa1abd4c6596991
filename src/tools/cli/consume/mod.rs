//! `corelog consume`: prints a topic's records, in order within each partition.

mod grouped;
mod printer;
mod shared;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};

use super::connect::Connect;
use super::format::{Format, parse_separator};
use super::group::parse_group_id;
use super::json_lines;
use super::output::{OutputError, write_escaped};
use crate::base::record::StoredRecord;
use crate::base::types::units;
use crate::tools::client::{Cluster, Consumer, Cursor, Topic};
use crate::tools::queries::start::Start;

const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// Print a topic's records, up to its present end
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog consume greetings
  corelog consume orders --from 15m --follow --json
  corelog consume orders --group billing --follow
  corelog consume emails --share mailers --follow
  corelog consume orders --partition 3 --from 1200 --count 10")]
pub struct Consume {
    /// The topic's name
    topic: String,

    /// start, end, an offset, a time (2026-01-31T09:00:00Z) or an age (15m); end implies --follow
    #[arg(long, value_name = "WHERE", default_value = "start")]
    from: Start,

    /// Read only this partition; may repeat
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    partition: Vec<i32>,

    /// Share the partitions with this group's other members, go on from its committed offsets,
    /// and commit what is printed; --from applies where nothing is committed
    #[arg(short, long, value_parser = parse_group_id, conflicts_with = "partition")]
    group: Option<String>,

    /// Take records from this share group's queue, and accept what is printed; --from applies if
    /// the topic is new to the group
    #[arg(long, value_name = "GROUP", value_parser = parse_group_id)]
    #[arg(conflicts_with_all = ["partition", "group", "committed"])]
    share: Option<String>,

    /// How long the group waits for this member if it is killed
    #[arg(long, value_name = "DURATION", default_value = "10s", requires = "group")]
    #[arg(value_parser = units::parse_duration)]
    session_timeout: Duration,

    /// Leave out aborted transactions, and stop at the first open one
    #[arg(long)]
    committed: bool,

    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,

    /// Wait for new records, instead of stopping at the end
    #[arg(short, long)]
    follow: bool,

    /// How records are printed; only jsonl keeps everything
    #[arg(long, default_value = "lines", default_value_if("json", "true", "jsonl"))]
    format: Format,

    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Print each key, and then SEP, before its value; \t means a tab
    #[arg(long, value_name = "SEP", value_parser = parse_separator)]
    key_separator: Option<String>,

    #[command(flatten)]
    connect: Connect,
}

impl Consume {
    pub fn run(self) -> Result<()> {
        if self.format == Format::Jsonl && self.key_separator.is_some() {
            bail!("--key-separator is for lines, and JSON always shows the key; drop it");
        }
        let mut cluster = self.connect.cluster()?;
        cluster.committed_only = self.committed;
        let topic = cluster.topic(&self.topic)?;
        if let Some(group) = &self.group {
            return grouped::run(&self, group, cluster);
        } else if let Some(group) = &self.share {
            return shared::run(&self, group, cluster, topic);
        }
        let cursors = self.cursors(&mut cluster, &topic)?;
        let mut consumer = Consumer::new(topic, cursors);

        let escape = io::stdout().is_terminal();
        let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock());
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 && !consumer.is_finished() {
            let Some((partition, records)) = consumer.next_batch()? else {
                out.flush().map_err(OutputError)?;
                consumer.fetch(&mut cluster)?;
                continue;
            };
            for record in records.iter().take(left.try_into().unwrap_or(usize::MAX)) {
                self.write(&mut out, partition, record, escape).map_err(OutputError)?;
                left -= 1;
            }
        }
        Ok(out.flush().map_err(OutputError)?)
    }

    fn cursors(&self, cluster: &mut Cluster, topic: &Topic) -> Result<Vec<Cursor>> {
        let mut partitions = self.partition.clone();
        if partitions.is_empty() {
            partitions.extend(topic.indexes());
        }
        partitions.sort_unstable();
        partitions.dedup();

        let located = self.from.locate(cluster, &topic.name, &partitions)?;
        if let (Start::Offset(offset), Some(end)) =
            (self.from, located.iter().map(|it| it.end).max())
            && offset > end
        {
            bail!("offset {offset} is past the end, which is {end}; lower --from");
        }
        let cursors = partitions.into_iter().zip(located).map(|(partition, it)| Cursor {
            partition,
            next: it.start,
            end: (!self.follows()).then_some(it.end),
        });
        Ok(cursors.collect())
    }

    fn follows(&self) -> bool {
        self.follow || self.from == Start::End
    }

    fn write<W: Write>(
        &self,
        out: &mut W,
        partition: i32,
        record: &StoredRecord,
        escape: bool,
    ) -> io::Result<()> {
        if self.format == Format::Jsonl {
            return json_lines::write(out, &self.topic, partition, record);
        }
        let write_field = if escape { write_escaped } else { W::write_all };
        if let Some(separator) = &self.key_separator {
            write_field(out, record.key.as_deref().unwrap_or_default())?;
            out.write_all(separator.as_bytes())?;
        }
        write_field(out, record.value.as_deref().unwrap_or_default())?;
        out.write_all(b"\n")
    }
}
