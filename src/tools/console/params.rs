//! The fields of a query or of a form, and links that are made of them.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;

/// A field whose value is itself a query. Browsers change the line breaks in an ordinary one.
pub const ENCODED: &str = "encoded";

pub struct Params {
    path: &'static str,
    pairs: Vec<(String, String)>,
}

/// Relative to the console's base. Fields without a value are left out.
pub fn link(path: &str, pairs: &[(&str, &str)]) -> String {
    let given = Vec::from_iter(pairs.iter().filter(|it| !it.1.is_empty()));
    let query = serde_urlencoded::to_string(given).expect("they are pairs of text");
    format!("./{path}{}{query}", if query.is_empty() { "" } else { "?" })
}

pub fn hex(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(bytes)
}

pub fn parse_hex(text: &str) -> Result<Bytes> {
    let digits: String = text.split_whitespace().collect();
    let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(digits.as_bytes());
    Ok(bytes
        .map_err(|_| anyhow!("that is not hexadecimal; write two digits for each byte"))?
        .into())
}

impl Params {
    pub fn parse(path: &'static str, encoded: &[u8]) -> Params {
        let pairs = |text: &[u8]| -> Vec<(String, String)> {
            serde_urlencoded::from_bytes(text).unwrap_or_default()
        };
        let unwrap = |(name, value): (String, String)| match name == ENCODED {
            true => pairs(value.as_bytes()),
            false => vec![(name, value)],
        };
        Params { path, pairs: pairs(encoded).into_iter().flat_map(unwrap).collect() }
    }

    /// Empty if it is missing.
    pub fn get(&self, name: &str) -> &str {
        self.pairs.iter().find(|it| it.0 == name).map_or("", |it| &it.1)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let text = Some(self.get(name).trim()).filter(|it| !it.is_empty());
        let invalid = |cause| anyhow!("{name} cannot be {:?}: {cause}", self.get(name));
        text.map(str::parse).transpose().map_err(invalid)
    }

    /// `None` for all of them.
    pub fn partition(&self) -> Result<Option<i32>> {
        let is_all = self.get("partition").trim().eq_ignore_ascii_case("all");
        if is_all { Ok(None) } else { self.optional("partition") }
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("{name} is missing; fill it in"))
    }

    /// The lines of a text area that have text.
    pub fn lines(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).lines().map(str::trim).filter(|it| !it.is_empty())
    }

    /// A link to the same page with some fields changed, and without its notice.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.pairs.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept =
            kept.filter(|it| it.0 != "done" && changes.iter().all(|change| change.0 != it.0));
        link(self.path, &Vec::from_iter(kept.chain(changes.iter().copied())))
    }
}
