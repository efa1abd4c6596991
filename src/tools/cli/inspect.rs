//! `corelog inspect`: prints what a data directory, or one file of it, holds.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::output::{OutputError, safe_json, word};
use crate::tools::offline::{self, Item};

/// Print what a data directory or one of its files holds
#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing, and shows as much of a damaged file as it can. While a broker is writing to the
files, they may seem damaged.

Examples:
  corelog inspect ./data
  corelog inspect ./data/orders-0/00000000000000000000.log --records
  corelog inspect ./data/journal/0-0.journal --json")]
pub struct Inspect {
    /// A data directory, a partition's directory, or a segment, index, journal,
    /// state or metadata file
    path: PathBuf,

    /// Also print each batch's records
    #[arg(long)]
    records: bool,

    /// Print a JSON array, with an object on each line
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let (mut out, mut count) = (BufWriter::new(io::stdout().lock()), 0);
        offline::inspect::<anyhow::Error>(&self.path, self.records, &mut |item| {
            count += 1;
            let written = match self.json {
                true => write!(out, "{}\n{}", if count == 1 { "[" } else { "," }, as_json(&item)),
                false => writeln!(out, "{}", as_text(&item)),
            };
            Ok(written.map_err(OutputError)?)
        })?;
        let end = match (self.json, count) {
            (false, _) => "",
            (true, 0) => "[]\n",
            (true, _) => "\n]\n",
        };
        Ok(out.write_all(end.as_bytes()).and_then(|()| out.flush()).map_err(OutputError)?)
    }
}

fn as_text(Item { depth, kind, fields }: &Item) -> String {
    let field = |(name, value): &(&str, Value)| match value {
        Value::String(text) if text != "null" => format!(" {name}={}", word(text)),
        other => format!(" {name}={}", safe_json(&other.to_string())),
    };
    format!("{}{kind}{}", "  ".repeat(*depth), fields.iter().map(field).collect::<String>())
}

fn as_json(Item { kind, fields, .. }: &Item) -> String {
    let field = |(name, value): &(&str, Value)| format!(",\"{name}\":{value}");
    let fields: String = fields.iter().map(field).collect();
    safe_json(&format!("{{\"type\":\"{kind}\"{fields}}}"))
}
