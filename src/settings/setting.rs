//! The definition of one setting, and how a value for it is checked and stored.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::builder::Builder;
use super::kind::{Kind, Text};
use super::{Secret, check_file_name, cluster, listener};
use crate::base::types::{TopicSetting, parse_address_count, units};

pub struct Setting {
    /// Kafka's name where Kafka has one, and otherwise a name that starts with `corelog.`.
    pub key: &'static str,
    pub kind: Kind,
    /// Its own flag in `corelog serve`, if it has one.
    pub flag: Option<&'static str>,
    pub default: Fallback,
    pub help: &'static str,
}

/// The default, which applies when no source gives a value.
pub enum Fallback {
    Value(&'static str),
    /// The default of the topic setting for which this is the broker-wide default.
    Topic(&'static TopicSetting),
    /// A description of a default that the broker computes.
    Derived(&'static str),
}

/// Starts the definition of a setting, which has no flag and no default until it is given one.
pub struct Key(pub &'static str);

impl Key {
    pub const fn takes(self, kind: Kind) -> Setting {
        Setting { key: self.0, kind, flag: None, default: Fallback::Derived("none"), help: "" }
    }
}

impl Setting {
    pub const fn flag(self, flag: &'static str) -> Setting {
        Setting { flag: Some(flag), ..self }
    }

    pub const fn default(self, value: &'static str) -> Setting {
        Setting { default: Fallback::Value(value), ..self }
    }

    /// Describes what the broker does if the setting has no value.
    pub const fn if_unset(self, description: &'static str) -> Setting {
        Setting { default: Fallback::Derived(description), ..self }
    }

    pub const fn help(self, help: &'static str) -> Setting {
        Setting { help, ..self }
    }

    /// The topic setting for which this is the broker-wide default.
    pub fn topic_key(&self) -> Option<&'static str> {
        if let Fallback::Topic(topic) = self.default { Some(topic.key) } else { None }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Secret(..))
    }

    pub fn default_text(&self) -> Option<Text> {
        if let Fallback::Value(value) = self.default { Some(Text::One(value.into())) } else { None }
    }

    /// Checks `text` and stores its value, or says what is wrong with it.
    pub(super) fn assign(&self, text: &Text, builder: &mut Builder) -> Result<(), String> {
        let settings = &mut builder.settings;
        let not_allowed = |text: &str| format!("{text:?} is not allowed; write {}", self.kind);
        let number = |range: &RangeInclusive<u64>| {
            let text = text.single()?;
            let number = self.kind.parse_number(text)?;
            number.filter(|n| range.contains(n)).ok_or_else(|| not_allowed(text))
        };
        match &self.kind {
            Kind::Integer(range, store) | Kind::Size(range, store) => {
                store(settings, number(range)?)
            }
            Kind::Millis(range, field) => *field(settings) = Duration::from_millis(number(range)?),
            Kind::Switch(store) => match text.single()? {
                word if word.eq_ignore_ascii_case("true") => store(settings, true),
                word if word.eq_ignore_ascii_case("false") => store(settings, false),
                word => return Err(not_allowed(word)),
            },
            Kind::TopicChoice(topic, words) => {
                let text = text.single()?;
                let word = words.iter().find(|word| word.eq_ignore_ascii_case(text));
                let word = word.ok_or_else(|| not_allowed(text))?;
                settings.topic_defaults.insert(topic.key.into(), word.to_string());
            }
            Kind::Topic(topic) => {
                let value = TopicSetting::plain(topic.key, &text.items().join(","));
                let mut value = value.map_err(|error| error.to_string())?;
                if let Err(allowed) = topic.check(&value) {
                    let problem = format!("{value:?} is not allowed; write {allowed}");
                    value = value.to_lowercase();
                    topic.check(&value).or(Err(problem))?;
                }
                settings.topic_defaults.insert(topic.key.into(), value);
            }
            Kind::TopicTime(topic, unit) => {
                let text = text.single()?;
                let millis =
                    text.parse::<i64>().ok().map(|n| n.saturating_mul(*unit).max(-1).to_string());
                let millis = millis.filter(|millis| topic.check(millis).is_ok());
                builder.coarse.insert((*unit, topic.key), millis.ok_or_else(|| not_allowed(text))?);
            }
            Kind::Cpus => {
                let cpus = units::parse_cpu_list(&text.items().join(","));
                settings.cores = Some(cpus.map_err(|error| error.to_string())?);
            }
            Kind::Directories => settings.data_dirs = distinct_directories(text.paths())?,
            Kind::Address(store) => store(settings, text.single()?.parse()?),
            Kind::CountsByAddress => {
                let items = text.items();
                let items = items.iter().filter(|item| !item.is_empty());
                let counts =
                    items.map(|item| parse_address_count(item).ok_or_else(|| not_allowed(item)));
                settings.max_connections_overrides = counts.collect::<Result<_, _>>()?;
            }
            Kind::Peers => settings.cluster.peers = cluster::parse_peers(&text.items())?,
            Kind::Name(store) => match text.single()? {
                name if name.len() > 255 || name.contains(char::is_control) => {
                    return Err(not_allowed(name));
                }
                name => store(settings, name.into()),
            },
            Kind::File(field) => {
                let path = match text {
                    Text::Paths(paths) => paths[0].clone(),
                    text => text.single()?.into(),
                };
                check_file_name(&path)?;
                *field(settings) = Some(path).filter(|path| !path.as_os_str().is_empty());
            }
            Kind::Secret(_, field) => *field(settings) = Secret::new(text.single()?),
            Kind::Text(_, parse) if matches!(text, Text::One(_)) => {
                parse(settings, &[text.single()?])?
            }
            Kind::List(_, parse) | Kind::Text(_, parse) => parse(settings, &text.items())?,
            Kind::BoundAddresses => builder.bound = listener::parse_bound(&text.items())?,
            Kind::AdvertisedAddresses => {
                builder.advertised = listener::parse_advertised(&text.items())?;
            }
        }
        Ok(())
    }

    /// A valid value without units, and with commas between the items of a list.
    pub(super) fn plain(&self, text: &Text) -> String {
        let text = text.items().join(",");
        match (&self.kind, self.kind.parse_number(&text)) {
            (Kind::Switch(_), _) => text.to_ascii_lowercase(),
            (Kind::Integer(..) | Kind::Size(..) | Kind::Millis(..), Ok(Some(n))) => n.to_string(),
            _ => text,
        }
    }
}

fn distinct_directories(dirs: Vec<PathBuf>) -> Result<Vec<PathBuf>, String> {
    if dirs.is_empty() || dirs.iter().any(|dir| dir.as_os_str().is_empty()) {
        return Err("a directory's name is empty; write a path such as /var/lib/corelog".to_owned());
    }
    match dirs.iter().enumerate().find(|(index, dir)| dirs[..*index].contains(dir)) {
        Some((_, dir)) => Err(format!("{} is listed twice; remove one", dir.display())),
        None => Ok(dirs),
    }
}
