//! Settings from Kafka's `server.properties`.
//!
//! Such a file was written for another program, so a key that means nothing here is listed and
//! skipped. A key about security, listeners or durability is never skipped: if corelog cannot
//! provide what it asks for, the broker does not start.

mod guarantees;
mod listeners;
#[cfg(test)]
mod tests;
pub mod variables;

use std::collections::HashMap;
use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use self::listeners::{CONTROLLERS, PROTOCOLS, for_clients, with_host_name};
use super::assignment::Assignment;
use super::error::{Origin, SettingsError};
use super::kind::Text;
use super::names;
use super::text::{self, Legacy};

/// Older names, each with the key that replaces it when both are there.
const OLD_NAMES: [(&str, &str); 2] = [("broker.id", "node.id"), ("log.dir", "log.dirs")];

pub const PEERS: &str = "corelog.cluster.peers";
const MIN_IN_SYNC: &str = "min.insync.replicas";
const QUOTED: &str = "quotes are part of the value; remove them";
const COMMENTED: &str =
    "a comment after a value is part of the value; move it to a line of its own";

struct Property {
    key: String,
    value: String,
    origin: Origin,
}

/// Whether the file's name says that it holds properties, as `server.properties.old` also does.
pub fn is_properties_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.contains(".properties") && !name.ends_with(".toml")
}

/// The file's settings, and warnings about what it has or lacks. Every refusal is reported at once.
/// `has_peers` tells whether another source puts the node in a cluster.
pub fn parse(
    path: &Path,
    contents: &[u8],
    has_peers: bool,
) -> Result<(Vec<Assignment>, Vec<String>), SettingsError> {
    let (assignments, skipped) = translate(&properties(path, contents)?, has_peers)?;
    let mut warnings = Vec::new();
    if !skipped.is_empty() {
        let (path, keys) = (path.display(), skipped.join(", "));
        warnings.push(format!("{path}: these keys do not apply to corelog: {keys}"));
    }
    if !assignments.iter().any(|assignment| assignment.setting.key == "listeners") {
        warnings.push(format!(
            "{} sets no listeners; unlike Kafka's, corelog's default takes only local clients",
            path.display()
        ));
    }
    Ok((assignments, warnings))
}

/// The settings among `properties`, and the keys that mean nothing here.
fn translate(
    properties: &[Property],
    has_peers: bool,
) -> Result<(Vec<Assignment>, Vec<String>), SettingsError> {
    let value_of = |key: &str| properties.iter().find(|p| p.key == key).map(|p| p.value.as_str());
    let names_peers = |it: &Property| names::exact(&it.key).is_some_and(|s| s.key == PEERS);
    let in_cluster = has_peers || properties.iter().any(names_peers);
    let [controllers, protocols] = [CONTROLLERS, PROTOCOLS].map(|key| value_of(key).unwrap_or(""));
    let (mut assignments, mut skipped, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    for Property { key, value, origin } in properties {
        let newer = OLD_NAMES.iter().find(|(old, new)| old == key && value_of(new).is_none());
        let outcome = match names::exact(newer.map_or(key, |(_, new)| new)) {
            // Kafka's way to have an id generated.
            Some(_) if key == "broker.id" && value == "-1" => Ok(None),
            Some(setting) if setting.key.ends_with("listeners") => {
                let is_advertised = setting.key == "advertised.listeners";
                let value = if is_advertised { &with_host_name(value) } else { value };
                for_clients(value, controllers, protocols).map(|value| Some((setting, value)))
            }
            Some(setting) if ["default.replication.factor", MIN_IN_SYNC].contains(&setting.key) => {
                guarantees::check(key, value, in_cluster).map(|()| Some((setting, value.clone())))
            }
            Some(setting) => Ok(Some((setting, value.clone()))),
            None if key.starts_with("corelog.") => names::find(key).map(|_| None),
            None => guarantees::check(key, value, in_cluster).map(|()| None),
        };
        let quoted =
            ['"', '\''].iter().any(|&mark| value.starts_with(mark) && value.ends_with(mark));
        let mut refuse = |problem: &str| {
            refusals.push(SettingsError::new(format!("{origin}: {key}"), problem));
        };
        let place = match origin {
            Origin::Variable(_) => "in a variable",
            _ => "in a properties file",
        };
        // A password may have any character.
        let is_secret = matches!(&outcome, Ok(Some((setting, _))) if setting.is_secret());
        let has_comment = value.contains(" #") || value.contains("\t#");
        match outcome {
            Ok(Some(_)) | Err(_) if quoted && !is_secret => refuse(&format!("{place}, {QUOTED}")),
            Ok(Some(_)) if has_comment && !is_secret => refuse(&format!("{place}, {COMMENTED}")),
            Ok(Some((setting, value))) => {
                assignments.push(Assignment {
                    setting,
                    text: Text::One(value),
                    origin: origin.clone(),
                });
            }
            Ok(None) if key == CONTROLLERS => {}
            Ok(None) => skipped.push(with_hint(key)),
            Err(problem) => refuse(&problem),
        }
    }
    if let Some(all) = refusals.into_iter().reduce(SettingsError::and) {
        return Err(all);
    }
    Ok((assignments, skipped))
}

/// All of any properties file, such as a client's.
pub fn read(path: &Path, contents: &[u8]) -> Result<HashMap<String, String>, SettingsError> {
    Ok(properties(path, contents)?.into_iter().map(|it| (it.key, it.value)).collect())
}

/// A key that was skipped, with the setting that it may be a typo of.
fn with_hint(key: &str) -> String {
    let is_near = |name: &&str| {
        name.len().abs_diff(key.len()) <= char::MAX.len_utf8()
            && strsim::damerau_levenshtein(name, key) == 1
            && !OLD_NAMES.contains(&(key, name))
    };
    match names::spellings().map(|(_, setting)| setting.key).find(is_near) {
        Some(name) => format!("{} (a typo for {name}?)", key.escape_debug()),
        None => key.escape_debug().to_string(),
    }
}

/// The properties in the order of their lines. As in Java, the last of a repeated key wins.
fn properties(path: &Path, contents: &[u8]) -> Result<Vec<Property>, SettingsError> {
    // Java reads these files as Latin-1, and people save them as UTF-8.
    let text = text::decode(path, contents, Legacy::Latin1)?;
    let lines: Vec<_> = text.lines().collect();
    // The mark makes the parser read UTF-8, and the last newline ends a continued line.
    let marked = format!("\u{feff}{text}\n");
    let mut last = HashMap::new();
    for parsed in PropertiesIter::new(marked.as_bytes()) {
        match parsed.map(|line| (line.line_number(), line.consume_content())) {
            Ok((line, LineContent::KVPair(key, value))) if !key.trim().is_empty() => {
                last.insert(key.trim().to_owned(), (line, value.trim().to_owned()));
            }
            Ok(_) => {}
            Err(error) => {
                // Unlike Java, the parser also looks for escapes in comments.
                let line = error.line_number().unwrap_or(1);
                if !lines.get(line - 1).is_some_and(|it| it.trim_start().starts_with(['#', '!'])) {
                    return Err(SettingsError::new(
                        Origin::File { path: path.into(), line },
                        "\\u is not followed by a character's four hex digits; write \\\\ for a \
                         backslash",
                    ));
                }
            }
        }
    }
    let mut last: Vec<_> = last.into_iter().collect();
    last.sort_by_key(|(_, (line, _))| *line);
    let origin = |line| Origin::File { path: path.into(), line };
    Ok(last
        .into_iter()
        .map(|(key, (line, value))| Property { key, value, origin: origin(line) })
        .collect())
}
