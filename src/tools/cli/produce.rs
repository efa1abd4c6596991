//! `corelog produce`: sends lines to a topic. It succeeds only if every record was acknowledged.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde_json::json;

use super::connect::Connect;
use super::format::{Format, parse_separator};
use super::input::{Lines, Next};
use super::line_parser::{Parsed, Parser};
use super::output::{counted, print_json_or};
use crate::base::record::{Compression, DELIVER_AT, Header, MAX_DELAY_MS};
use crate::base::types::Timestamp;
use crate::base::types::units::parse_duration;
use crate::tools::client::{ClientError, Producer, Topic};

/// How long a record waits for more to join its batch when there is no input.
const LINGER: Duration = Duration::from_millis(10);

/// Send records to a topic, one for each line of input
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | corelog produce greetings
  echo remind | corelog produce emails --delay 10m
  corelog produce orders orders.txt --key-separator : --header source=import --compression zstd
  corelog consume orders --json | corelog produce orders-copy --format jsonl")]
pub struct Produce {
    /// The topic, which the broker may create on demand
    topic: String,

    /// The file to read [default: stdin]
    file: Option<PathBuf>,

    /// How the input is written [default: lines]
    #[arg(long)]
    format: Option<Format>,

    /// The key of every record that has none of its own
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,

    /// Split each line at the first SEP into a key and a value; \t means a tab
    #[arg(long, value_name = "SEP", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// A header to add to every record; may repeat
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Vec<Header>,

    /// Keep each record from share groups for this long, such as 10m; at most 366d
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<Duration>,

    /// The partition of every record [default: chosen by the key]
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,

    /// Ignore the partitions that JSON records name, and choose by the key
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,

    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    compression: Compression,

    /// Send an empty line as a record with an empty value, instead of skipping it
    #[arg(long)]
    keep_empty: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connect: Connect,
}

impl Produce {
    pub fn run(self) -> Result<()> {
        if self.format == Some(Format::Jsonl) && (self.key_separator.is_some() || self.keep_empty) {
            bail!("--key-separator and --keep-empty are for lines; drop them, or --format jsonl");
        }
        let mut lines = self.open_input()?;
        let mut producer = Producer::new(self.connect.cluster()?, &self.topic, self.compression)?;
        self.partition.map(|index| producer.topic().partition(index)).transpose()?;

        if let Err(mut error) = self.send_all(&mut lines, &mut producer) {
            if let Some(&ClientError::BadRecord { label, .. }) = error.downcast_ref() {
                error = error.context(format!("line {label}"));
            }
            bail!("{error:#} ({} acknowledged)", counted(producer.acknowledged(), "record"));
        }
        let (topic, records) = (&self.topic, producer.acknowledged());
        let text = format!("Produced {} to {topic}.", counted(records, "record"));
        print_json_or(self.json, &json!({"topic": topic, "records": records}), text)
    }

    fn open_input(&self) -> Result<Lines> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            if io::stdin().is_terminal() {
                eprintln!("Type one record on each line, and Ctrl-D to finish.");
            }
            return Ok(Lines::new(io::stdin()));
        };
        let remedy = "name a file of records, or pipe them in";
        let unreadable = |error| anyhow!("cannot open {}: {error}; {remedy}", path.display());
        File::open(path).map(Lines::new).map_err(unreadable)
    }

    fn send_all(&self, lines: &mut Lines, producer: &mut Producer) -> Result<()> {
        let mut flush_at = None;
        let mut parser = Parser::new(self.format, self.key_separator.clone(), self.keep_empty);
        let outcome = loop {
            let (number, line) = match lines.next(flush_at) {
                Ok(Next::Line(number, line)) => (number, line),
                Ok(Next::Quiet) => {
                    producer.flush()?;
                    flush_at = None;
                    continue;
                }
                Ok(Next::End) => break Ok(()),
                Err(error) => break Err(error),
            };
            match self.parse(&mut parser, line, producer.topic()) {
                Ok(Some((record, partition))) => producer.send(record, partition, number)?,
                Ok(None) => continue,
                Err(error) => break Err(error.context(format!("line {number}"))),
            }
            flush_at.get_or_insert_with(|| Instant::now() + LINGER);
        };
        // All before a bad line is stored, so that the input can be resumed from that line.
        producer.flush()?;
        outcome
    }

    /// The line's record and its partition, with what the flags add.
    fn parse(&self, parser: &mut Parser, line: Bytes, topic: &Topic) -> Result<Option<Parsed>> {
        let Some((mut record, own_partition)) = parser.parse(line)? else { return Ok(None) };
        record.key = record.key.or_else(|| self.key.clone().map(Bytes::from));
        record.headers.extend_from_slice(&self.header);
        if let Some(delay) = self.delay {
            record.headers.retain(|it| it.name != DELIVER_AT);
            let due = Timestamp::now().0 + delay.as_millis() as i64;
            record = record.with_header(DELIVER_AT, due.to_string());
        }
        let partition = self.partition.or(own_partition.filter(|_| !self.repartition));
        if let Some(Err(error)) = partition.map(|index| topic.partition(index)) {
            bail!("{error}, or pass --repartition");
        }
        Ok(Some((record, partition)))
    }
}

fn parse_delay(text: &str) -> Result<Duration> {
    let delay = parse_duration(text)?;
    ensure!(delay.as_millis() <= MAX_DELAY_MS as u128, "it is too long; write 366d or less");
    Ok(delay)
}

fn parse_header(pair: &str) -> Result<Header> {
    let (name, value) = pair.split_once('=').context("it has no value; write NAME=VALUE")?;
    Ok(Header::new(name, Some(value.to_owned().into())))
}
