//! Settings from a TOML file. Quoted, dotted and nested keys all mean the same.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::assignment::{Assignment, refuse_repeats};
use super::error::{Origin, SettingsError};
use super::kind::Text;
use super::names;
use super::text::{self, Legacy};

pub fn parse(path: &Path, contents: &[u8]) -> Result<Vec<Assignment>, SettingsError> {
    let source = Source { path, text: text::decode(path, contents, Legacy::Refused)? };
    let table = DeTable::parse(&source.text).map_err(|error| source.refusal(&error))?;
    let mut entries = Vec::new();
    flatten("", table.get_ref(), &mut entries);
    entries.sort_by_key(|entry| entry.position);
    let assignments =
        entries.iter().map(|entry| source.assignment(entry)).collect::<Result<Vec<_>, _>>()?;
    refuse_repeats(&assignments)?;
    Ok(assignments)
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

    fn refusal(&self, error: &toml::de::Error) -> SettingsError {
        let position = error.span().map_or(0, |span| span.start);
        let before = self.text.get(..position).unwrap_or_default();
        let line = self.text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next();
        let remedy = match line.unwrap_or_default().chars().find_map(lookalike) {
            Some((found, plain)) => format!("the line has {found}; type {plain} instead"),
            None => "write KEY = VALUE, with quotes around text and units, or end the name of a \
                     file of Kafka's in .properties"
                .to_owned(),
        };
        let problem = format!("this is not valid TOML: {}; {remedy}", error.message());
        SettingsError::new(self.origin(position), problem)
    }

    fn assignment(&self, entry: &Entry<'_>) -> Result<Assignment, SettingsError> {
        let origin = self.origin(entry.position);
        let setting = names::find(&entry.key).map_err(|why| SettingsError::new(&origin, why))?;
        let text = match entry.value {
            DeValue::Array(items) => {
                items.iter().map(|it| scalar(it.get_ref())).collect::<Option<_>>().map(Text::Many)
            }
            value => scalar(value).map(Text::One),
        };
        let text = text.ok_or_else(|| {
            SettingsError::new(&origin, format!("{} takes {}", setting.key, setting.kind))
        })?;
        Ok(Assignment { setting, text, origin })
    }
}

/// What web pages and word processors put in the place of a character that TOML needs.
fn lookalike(character: char) -> Option<(&'static str, &'static str)> {
    match character {
        '\u{a0}' | '\u{202f}' => Some(("a no-break space", "a space")),
        '“' | '”' | '„' | '‘' | '’' => Some(("a curly quote", "\"")),
        _ => None,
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
