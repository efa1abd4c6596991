//! `corelog consume`: prints a topic's records, in order within each partition.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, bail};

use super::connect::Connect;
use super::format::{Format, parse_separator};
use super::json_lines;
use super::output::{OutputError, write_escaped};
use super::start::Start;
use crate::client::{Cluster, Consumer, Cursor, Landmark, Topic};
use crate::record::StoredRecord;

const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// Print a topic's records, up to its present end
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog consume greetings
  corelog consume orders --from 15m --follow --json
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
        let topic = cluster.topic(&self.topic)?;
        let cursors = self.cursors(&mut cluster, &topic)?;
        let mut consumer = Consumer::new(cluster, topic, cursors);

        let escape = io::stdout().is_terminal();
        let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout().lock());
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 && !consumer.is_finished() {
            let Some((partition, records)) = consumer.next_batch()? else {
                out.flush().map_err(OutputError)?;
                consumer.fetch()?;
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

        // The ends are read first: a time that matches nothing falls back on them, and must not
        // skip a record that arrives in between.
        let ends = cluster.offsets(&topic.name, &partitions, Landmark::End)?;
        let starts = match self.from {
            Start::End => ends.clone(),
            Start::Time(time) => cluster.offsets(&topic.name, &partitions, Landmark::Time(time))?,
            Start::Beginning | Start::Offset(_) => {
                cluster.offsets(&topic.name, &partitions, Landmark::Start)?
            }
        };
        if let (Start::Offset(offset), Some(&Some(end))) = (self.from, ends.iter().max())
            && offset > end
        {
            bail!("offset {offset} is past the end, which is {end}; lower --from");
        }
        let follow = self.follow || self.from == Start::End;
        let cursors =
            partitions.into_iter().zip(starts).zip(ends).map(|((partition, start), end)| {
                let end = end.unwrap_or_default();
                let mut next = start.unwrap_or(end);
                if let Start::Offset(offset) = self.from {
                    next = next.max(offset.min(end));
                }
                Cursor { partition, next, end: (!follow).then_some(end) }
            });
        Ok(cursors.collect())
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
