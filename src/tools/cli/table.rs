//! `corelog get`, `scan`, `history` and `put`: a topic as a table.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

use super::connect::Connect;
use super::json_lines;
use super::output::{OutputError, print_json_or, write_escaped};
use crate::base::record::StoredRecord;
use crate::base::types::Offset;
use crate::storage::table::{AsOf, Row};
use crate::tools::client::AdminClient;
use crate::tools::queries::start::parse_point;
use crate::wire::protocol::tables::{Expected, TableAnswer, TableCommand, TableRequest};

const ROWS_PER_REQUEST: usize = 1000;
const KEYS_PER_REQUEST: usize = 16;
const WRONG_ANSWER: &str = "the broker's answer makes no sense; use its own version of corelog";

#[derive(clap::Args)]
struct Target {
    /// A topic with corelog.table=true
    topic: String,

    /// Use only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<u32>,

    /// Print JSON; rows are one a line, as `consume --json` has them
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Reading {
    /// Read the table as it was at an offset, a time (2026-01-31T09:00:00Z, or @ and milliseconds)
    /// or an age (15m)
    #[arg(long, value_name = "WHEN", value_parser = parse_point)]
    as_of: Option<AsOf>,
    #[command(flatten)]
    connect: Connect,
}

/// Print the values of keys; fails if one has none
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog get users ada
  corelog get users ada bo --as-of 1h --json")]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// The keys
    #[arg(required = true)]
    keys: Vec<OsString>,
    #[command(flatten)]
    reading: Reading,
}

/// Print the keys that start with a prefix, in order, with their values
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog scan users
  corelog scan users a --count 10 --as-of 2026-01-31")]
pub struct Scan {
    #[command(flatten)]
    target: Target,
    /// What the keys start with
    prefix: Option<OsString>,
    /// Stop after this many keys
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

/// Print the versions of a key that the log still has, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog history users ada
  corelog history users ada --count 3 --json")]
pub struct History {
    #[command(flatten)]
    target: Target,
    /// The key
    key: OsString,
    /// Print only the latest N
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

/// Write or delete one key, if asked only while it is unchanged
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelog put seats 12A ada --if-absent
  corelog put seats 12A --delete --if-offset 7")]
pub struct Put {
    #[command(flatten)]
    target: Target,
    /// The key
    key: OsString,
    /// Its new value
    #[arg(required_unless_present = "delete")]
    value: Option<OsString>,
    /// Write a tombstone
    #[arg(long, conflicts_with = "value")]
    delete: bool,
    /// Only if the key's value is still at this offset, as `get --json` shows it
    #[arg(long, value_name = "OFFSET")]
    if_offset: Option<i64>,
    /// Only if the key has no value
    #[arg(long, conflicts_with = "if_offset")]
    if_absent: bool,
    #[command(flatten)]
    connect: Connect,
}

fn bytes(text: &OsString) -> Bytes {
    text.clone().into_vec().into()
}

/// A connection for requests about one table, as it was at `point`.
struct Table<'a> {
    admin: AdminClient,
    target: &'a Target,
    point: AsOf,
}

impl<'a> Table<'a> {
    fn open(connect: &Connect, target: &'a Target, point: Option<AsOf>) -> Result<Table<'a>> {
        let admin = AdminClient::new(connect.cluster()?)?;
        Ok(Table { admin, target, point: point.unwrap_or_default() })
    }

    fn call(&mut self, request: TableRequest) -> Result<TableAnswer> {
        let (topic, partition) = (self.target.topic.clone(), self.target.partition);
        Ok(self.admin.table(TableCommand { topic, partition, point: self.point, request })?)
    }

    fn rows(&mut self, request: TableRequest) -> Result<Vec<Option<Row>>> {
        let TableAnswer::Rows(rows) = self.call(request)? else { bail!(WRONG_ANSWER) };
        Ok(rows)
    }

    /// Prints a row as JSON, or else its value after `label`.
    fn print(&self, row: Row, label: Option<&[u8]>) -> Result<()> {
        let Row { partition, offset, timestamp, key, value, headers } = row;
        let record = StoredRecord { offset, timestamp, key: Some(key), value, headers };
        let mut line = Vec::new();
        if self.target.json {
            json_lines::write(&mut line, &self.target.topic, partition as i32, &record)?;
        } else {
            let value = record.value.as_deref().unwrap_or(b"(deleted)");
            let label = label.map(|label| [label, b"\t"].concat()).unwrap_or_default();
            if io::stdout().is_terminal() {
                write_escaped(&mut line, &[&label, value].concat())?
            } else {
                let mut out = io::stdout().lock();
                out.write_all(&label).and_then(|()| out.write_all(value)).map_err(OutputError)?
            }
            line.push(b'\n');
        }
        Ok(io::stdout().write_all(&line).map_err(OutputError)?)
    }
}

impl Get {
    pub fn run(self) -> Result<()> {
        let mut table = Table::open(&self.reading.connect, &self.target, self.reading.as_of)?;
        let (mut missing, shows_keys) = (Vec::new(), self.keys.len() > 1);
        for keys in self.keys.chunks(KEYS_PER_REQUEST) {
            let rows = table.rows(TableRequest::Get(keys.iter().map(bytes).collect()))?;
            for (key, row) in keys.iter().zip(rows) {
                match row {
                    Some(row) => table.print(row, shows_keys.then_some(key.as_encoded_bytes()))?,
                    None => missing.push(format!("{key:?}")),
                }
            }
        }
        let topic = &self.target.topic;
        ensure!(missing.is_empty(), "topic {topic:?} has no value for {}", missing.join(", "));
        Ok(())
    }
}

impl Scan {
    pub fn run(self) -> Result<()> {
        let mut table = Table::open(&self.reading.connect, &self.target, self.reading.as_of)?;
        let prefix = self.prefix.as_ref().map(bytes).unwrap_or_default();
        let (mut left, mut after) = (self.count.unwrap_or(usize::MAX), None);
        while left > 0 {
            let limit = left.min(ROWS_PER_REQUEST);
            let request = TableRequest::Scan { prefix: prefix.clone(), after: after.take(), limit };
            for row in table.rows(request)?.into_iter().flatten() {
                (left, after) = (left.saturating_sub(1), Some(row.key.clone()));
                table.print(row, after.as_deref())?;
            }
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }
}

impl History {
    pub fn run(self) -> Result<()> {
        let mut table = Table::open(&self.reading.connect, &self.target, self.reading.as_of)?;
        let limit = self.count.unwrap_or(usize::MAX);
        let request = TableRequest::History { key: bytes(&self.key), limit };
        for row in table.rows(request)?.into_iter().flatten() {
            let time = jiff::Timestamp::from_millisecond(row.timestamp.0)
                .map_or("-".into(), |time| format!("{time:.3}"));
            let label = format!("{}\t{}\t{time}", row.partition, row.offset);
            table.print(row, Some(label.as_bytes()))?;
        }
        Ok(())
    }
}

impl Put {
    pub fn run(self) -> Result<()> {
        let offset = self.if_offset.map(Offset);
        let expected = (self.if_absent || offset.is_some()).then_some(Expected { offset });
        let value = self.value.as_ref().map(bytes);
        let request = TableRequest::Put { key: bytes(&self.key), value, expected };
        let answer = Table::open(&self.connect, &self.target, None)?.call(request)?;
        let TableAnswer::Put { partition, offset } = answer else { bail!(WRONG_ANSWER) };
        let result = serde_json::json!({ "partition": partition, "offset": offset });
        let text = format!("stored at offset {offset} of partition {partition}");
        print_json_or(self.target.json, &result, text)
    }
}
