//! What a line of `produce`'s input means: a record, nothing, or a mistake.

use anyhow::{Result, bail};
use bytes::Bytes;

use super::format::Format;
use super::json_lines;
use crate::base::record::Record;

/// A record, and the partition that its line names.
pub type Parsed = (Record, Option<i32>);

pub struct Parser {
    /// `None` means lines, unless they are plainly something else.
    format: Option<Format>,
    /// Never empty.
    key_separator: Option<String>,
    keep_empty: bool,
    is_first: bool,
}

impl Parser {
    pub fn new(format: Option<Format>, key_separator: Option<String>, keep_empty: bool) -> Parser {
        Parser { format, key_separator, keep_empty, is_first: true }
    }

    /// `None` for a line that is skipped, which is always a blank one.
    pub fn parse(&mut self, line: Bytes) -> Result<Option<Parsed>> {
        let is_blank = line.trim_ascii().is_empty();
        if self.format == Some(Format::Jsonl) {
            return (!is_blank).then(|| json_lines::parse(&line)).transpose();
        }
        let is_first = !is_blank && std::mem::take(&mut self.is_first);
        if is_first && self.format.is_none() && json_lines::is_consumed_record(&line) {
            bail!(
                "this looks like the output of `corelog consume --json`; pass --format jsonl to \
                 copy the records, or --format lines to store the JSON itself"
            );
        }
        let record = match &self.key_separator {
            None => (self.keep_empty || !line.is_empty()).then(|| Record::new(line)),
            Some(separator) => match split_key(&line, separator.as_bytes()) {
                Some(record) => Some(record),
                None if is_blank => self.keep_empty.then(|| Record::new(line)),
                None => {
                    bail!("it has no {separator:?} after a key; add one, or change --key-separator")
                }
            },
        };
        Ok(record.map(|record| (record, None)))
    }
}

fn split_key(line: &Bytes, separator: &[u8]) -> Option<Record> {
    let at = line.windows(separator.len()).position(|window| window == separator)?;
    Some(Record::new(line.slice(at + separator.len()..)).with_key(line.slice(..at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(separator: Option<&str>, keep_empty: bool, line: &'static str) -> Option<Record> {
        let mut parser = Parser::new(None, separator.map(String::from), keep_empty);
        parser.parse(line.into()).unwrap().map(|(record, _)| record)
    }

    #[test]
    fn a_line_of_spaces_is_a_value_but_not_a_key_without_its_separator() {
        assert_eq!(record(None, false, "  "), Some(Record::new("  ")));
        assert_eq!(record(Some(":"), false, "  "), None);
        assert_eq!(record(Some("\t"), false, "\t"), Some(Record::new("").with_key("")));
    }

    #[test]
    fn an_empty_line_that_is_kept_needs_no_key() {
        assert_eq!(record(Some(":"), true, ""), Some(Record::new("")));
    }
}
