//! What users write: settings from every source, and the input of `produce`.
//!
//! The input is a byte that says which, and then the text. No message may drive a terminal.

use std::ffi::OsString;
use std::io::Cursor;
use std::os::unix::ffi::OsStringExt;

use crate::base::types::{Offset, Timestamp, TopicConfig};
use crate::settings::{self, Flags, Settings};
use crate::tools::cli::format::Format;
use crate::tools::cli::input::{Lines, Next};
use crate::tools::cli::json_lines;
use crate::tools::cli::line_parser::Parser;
use crate::{Record, StoredRecord};

#[derive(Clone, Copy)]
enum Kind {
    Toml,
    Properties,
    /// A `--set` on each line.
    Set,
    /// A `NAME=VALUE` on each line.
    Variables,
    Lines,
    KeyedLines,
    JsonLines,
}

const KINDS: [Kind; 7] = {
    use Kind::*;
    [Toml, Properties, Set, Variables, Lines, KeyedLines, JsonLines]
};

pub fn run(input: &[u8]) -> bool {
    let [kind, text @ ..] = input else { return false };
    let file = |name: &str| Flags { config: Some(name.into()), ..Flags::default() };
    let lines = text.split(|&byte| byte == b'\n');
    match KINDS[usize::from(*kind) % KINDS.len()] {
        Kind::Toml => load(&file("corelog.toml"), Vec::new(), text),
        Kind::Properties => load(&file("server.properties"), Vec::new(), text),
        Kind::Set => {
            let set = lines.map(|line| String::from_utf8_lossy(line).into()).collect();
            load(&Flags { set, ..Flags::default() }, Vec::new(), b"")
        }
        Kind::Variables => load(&file("empty.toml"), lines.filter_map(variable).collect(), b""),
        Kind::Lines => produce(Parser::new(None, None, false), text),
        Kind::KeyedLines => produce(Parser::new(None, Some("::".into()), true), text),
        Kind::JsonLines => produce(Parser::new(Some(Format::Jsonl), None, false), text),
    }
}

fn variable(line: &[u8]) -> Option<(OsString, OsString)> {
    let mut parts = line.splitn(2, |&byte| byte == b'=').map(|it| OsString::from_vec(it.into()));
    Some((parts.next()?, parts.next()?))
}

fn load(flags: &Flags, variables: Vec<(OsString, OsString)>, file: &[u8]) -> bool {
    match Settings::load_with(flags, variables, |_| Ok(file.into())) {
        Ok((settings, warnings)) => {
            warnings.iter().for_each(|warning| check_message(warning));
            assert!(!settings.data_dirs.is_empty() && !settings.listeners.is_empty());
            TopicConfig::with(&settings.topic_defaults).expect("each default was checked");
            true
        }
        Err(error) => {
            error.to_string().split('\n').for_each(check_message);
            false
        }
    }
}

fn produce(mut parser: Parser, text: &[u8]) -> bool {
    let mut lines = Lines::new(Cursor::new(text.to_vec()));
    let mut read_all = || -> anyhow::Result<()> {
        while let Next::Line(_, line) = lines.next(None)? {
            match parser.parse(line.clone())? {
                Some((record, _)) => check_round_trip(record),
                None => assert!(line.trim_ascii().is_empty(), "a line was lost"),
            }
        }
        Ok(())
    };
    read_all().inspect_err(|error| check_message(&format!("{error:#}"))).is_ok()
}

/// `consume --json` writes any record so that `produce` reads it back.
fn check_round_trip(record: Record) {
    let Record { key, value, headers, timestamp } = record.clone();
    let timestamp = timestamp.unwrap_or(Timestamp(0));
    let stored = StoredRecord { offset: Offset(0), timestamp, key, value, headers };
    let mut line = Vec::new();
    json_lines::write(&mut line, "t", 0, &stored).unwrap();
    assert_eq!(json_lines::parse(&line).unwrap(), (record.with_timestamp(timestamp), Some(0)));
}

fn check_message(message: &str) {
    assert!(!message.contains(|c: char| c.is_control() && c != '\t'), "{message:?}");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let toml = "data-dir = ['/a', \"/b\"]\ncores = [0, '2-3'] # all\nmemory = '1.5GiB'\n\
                [log]\nretention = { ms = '7d', bytes = -1 }\ncleaner.min.cleanable.ratio = 0.5";
    let texts = [
        (Kind::Toml, toml),
        (Kind::Properties, include_str!("../../../tests/fixtures/server.properties")),
        (Kind::Properties, "broker.id 3\nlog.dir : /d\\u00e9,\\\n /b\n! ssl\nssl.client.auth=none"),
        (Kind::Set, "listeners=:1,B://[::1%lo]:2\nadvertise=B://b:2\nlog.retention.hours=1"),
        (Kind::Variables, "CORELOG_MEMORY=2 gb\nCORELOG_PORT=1\nCORELOG_VERSION=1"),
        (Kind::Lines, "one\r\n\r\ntwo"),
        (Kind::KeyedLines, "a::one\n\nb::"),
        (Kind::JsonLines, r#"{"key": "k", "value": {"a": 1}, "headers": {"h": "é"}}"#),
        (Kind::JsonLines, r#"{"value_base64": "/w==", "timestamp": "2026-01-31T09:00:00Z"}"#),
        (Kind::JsonLines, r#"{"value": null, "partition": 1, "headers": [{"key": "h"}]}"#),
    ];
    let mut seeds = Vec::new();
    for (kind, text) in texts {
        seeds.push([&[kind as u8], text.as_bytes()].concat());
        if !matches!(kind, Kind::Set | Kind::Variables) {
            let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
            seeds.push([kind as u8].into_iter().chain(utf16).collect());
        }
    }
    // Every key, with a value that it takes, if one of these is.
    for [key, ..] in settings::reference() {
        let values = ["1", "64MiB", "30s", "true", "delete", "a:1", "CreateTime"];
        let pairs = values
            .map(|value| [&[Kind::Set as u8], key.as_bytes(), b"=", value.as_bytes()].concat());
        seeds.extend(pairs.into_iter().find(|pair| run(pair)));
    }
    seeds
}
