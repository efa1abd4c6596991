//! Settings from a TOML file. Quoted, dotted and nested keys all mean the same.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::assignment::{Assignment, Origin, SettingsError, Text, refuse_repeats};
use super::names;
use crate::types::units::MIB;

const MAX_FILE_BYTES: u64 = MIB;
const NOT_TEXT: &str = "it is not UTF-8 text; save it as UTF-8";

pub fn read(path: &Path) -> Result<Vec<Assignment>, SettingsError> {
    let source = Source { path, text: read_text(path)? };
    let table = DeTable::parse(&source.text).map_err(|error| {
        let problem = format!(
            "this is not valid TOML: {}; write KEY = VALUE, with quotes around text and units, \
             or end the name of a file of Kafka's in .properties",
            error.message()
        );
        SettingsError::new(source.origin(error.span().map_or(0, |span| span.start)), problem)
    })?;
    let mut entries = Vec::new();
    flatten("", table.get_ref(), &mut entries);
    entries.sort_by_key(|entry| entry.position);
    let assignments =
        entries.iter().map(|entry| source.assignment(entry)).collect::<Result<Vec<_>, _>>()?;
    refuse_repeats(&assignments)?;
    Ok(assignments)
}

fn read_text(path: &Path) -> Result<String, SettingsError> {
    let text = String::from_utf8(read_bytes(path)?);
    let text = text.map_err(|_| SettingsError::new(path.display(), NOT_TEXT))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The contents of a file that could be settings: one that is small, and has no zero byte.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, SettingsError> {
    let fail = |problem: String| SettingsError::new(path.display(), problem);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            fail(format!("cannot read it: {error}; check --config or CORELOG_CONFIG"))
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(fail(
            "it is too large to be settings; check --config or CORELOG_CONFIG".into(),
        ));
    }
    if bytes.contains(&0) { Err(fail(NOT_TEXT.into())) } else { Ok(bytes) }
}

struct Source<'a> {
    path: &'a Path,
    text: String,
}

/// A value under its full, dotted key.
struct Entry<'a> {
    key: String,
    position: usize,
    value: &'a DeValue<'a>,
}

impl Source<'_> {
    fn origin(&self, position: usize) -> Origin {
        let line = 1 + self.text.bytes().take(position).filter(|&byte| byte == b'\n').count();
        Origin::File { path: self.path.to_owned(), line }
    }

    fn assignment(&self, entry: &Entry<'_>) -> Result<Assignment, SettingsError> {
        let origin = self.origin(entry.position);
        let setting = names::find(&entry.key).map_err(|why| SettingsError::new(&origin, why))?;
        let text = match entry.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| scalar(item.get_ref()))
                .collect::<Option<_>>()
                .map(Text::Many),
            value => scalar(value).map(Text::One),
        };
        let text = text.ok_or_else(|| {
            SettingsError::new(&origin, format!("{} takes {}", setting.key, setting.kind))
        })?;
        Ok(Assignment { setting, text, origin })
    }
}

fn flatten<'a>(prefix: &str, table: &'a DeTable<'a>, entries: &mut Vec<Entry<'a>>) {
    for (name, value) in table {
        let key = format!("{prefix}{}", name.get_ref());
        match value.get_ref() {
            DeValue::Table(inner) => flatten(&format!("{key}."), inner, entries),
            value => entries.push(Entry { key, position: name.span().start, value }),
        }
    }
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(n) => {
            i128::from_str_radix(n.as_str(), n.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
