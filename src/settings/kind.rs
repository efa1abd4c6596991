//! The types of settings: how each is parsed, bounded, stored and described.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{HostPort, Secret, Settings};
use crate::base::types::{SettingKind, TopicSetting, units};

pub const INT32: u64 = i32::MAX as u64;
pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// Kafka's way to write "no limit" in milliseconds.
const UNBOUNDED: u64 = i64::MAX as u64;

type Parser = fn(&mut Settings, &[&str]) -> Result<(), String>;

pub enum Kind {
    Integer(RangeInclusive<u64>, fn(&mut Settings, u64)),
    Size(RangeInclusive<u64>, fn(&mut Settings, u64)),
    /// Plain milliseconds, as Kafka writes them, or a duration with a unit.
    Millis(RangeInclusive<u64>, fn(&mut Settings) -> &mut Duration),
    Switch(fn(&mut Settings, bool)),
    /// A topic default that is one of these words.
    TopicChoice(&'static TopicSetting, &'static [&'static str]),
    /// A topic default that the topic's own table checks. Sizes and times may have units.
    Topic(&'static TopicSetting),
    /// A topic's setting in milliseconds, given in units of this many. A finer unit takes
    /// precedence.
    TopicTime(&'static TopicSetting, i64),
    Cpus,
    Directories,
    Address(fn(&mut Settings, HostPort)),
    BoundAddresses,
    AdvertisedAddresses,
    CountsByAddress,
    Peers,
    Name(fn(&mut Settings, String)),
    File(fn(&mut Settings) -> &mut Option<PathBuf>),
    /// A password or a key, with a description of it. Its value is never shown.
    Secret(&'static str, fn(&mut Settings) -> &mut Option<Secret>),
    /// A comma-separated list, with a description of its items.
    List(&'static str, Parser),
    /// A value that is not split at commas, with a description of it.
    Text(&'static str, Parser),
}

impl Kind {
    /// The type that DescribeConfigs reports.
    pub fn kafka_type(&self) -> SettingKind {
        match self {
            Kind::Switch(_) => SettingKind::Boolean,
            Kind::Integer(range, _) | Kind::Size(range, _) if *range.end() <= INT32 => {
                SettingKind::Int
            }
            Kind::Integer(..) | Kind::Size(..) | Kind::Millis(..) => SettingKind::Long,
            Kind::Cpus | Kind::Directories | Kind::BoundAddresses | Kind::AdvertisedAddresses => {
                SettingKind::List
            }
            _ => SettingKind::String,
        }
    }

    /// The number in `text`, or `None` if it is no number that this kind can hold.
    pub(super) fn parse_number(&self, text: &str) -> Result<Option<u64>, String> {
        if let Ok(plain) = text.parse::<i128>() {
            return Ok(plain.try_into().ok());
        }
        let number = match self {
            Kind::Size(..) => units::parse_size(text).map(Some),
            Kind::Millis(..) if text.eq_ignore_ascii_case("unbounded") => Ok(Some(UNBOUNDED)),
            Kind::Millis(..) => units::parse_duration(text).map(|d| d.as_millis().try_into().ok()),
            _ => Ok(None),
        };
        number.map_err(|error| error.to_string())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |&bytes: &u64| match units::format_size(bytes) {
            shown if units::parse_size(&shown) == Ok(bytes) => shown,
            _ => bytes.to_string(),
        };
        let time = |&millis: &u64| units::format_duration(Duration::from_millis(millis));
        match self {
            Kind::Topic(_) => write!(f, "the values of the topic setting"),
            Kind::TopicTime(..) => write!(f, "a whole number"),
            Kind::Integer(r, _) => write!(f, "a whole number from {} to {}", r.start(), r.end()),
            Kind::Size(r, _) => write!(f, "a size from {} to {}", size(r.start()), size(r.end())),
            Kind::Millis(r, _) => {
                write!(f, "a duration from {} to {}", time(r.start()), time(r.end()))
            }
            Kind::Switch(_) => f.write_str("true or false"),
            Kind::TopicChoice(_, words) => f.write_str(&words.join(" or ")),
            Kind::Cpus => f.write_str("CPU ids such as 0,1,4-7"),
            Kind::Directories => f.write_str("a list of directories"),
            Kind::Address(_) => f.write_str("HOST:PORT"),
            Kind::Peers => f.write_str("a list of ID@HOST:PORT"),
            Kind::Name(_) => f.write_str("a name of up to 255 bytes"),
            Kind::File(_) => f.write_str("a file"),
            Kind::List(words, _) | Kind::Text(words, _) | Kind::Secret(words, _) => {
                f.write_str(words)
            }
            Kind::CountsByAddress => f.write_str("a list of IP:COUNT"),
            Kind::BoundAddresses | Kind::AdvertisedAddresses => {
                f.write_str("a list of HOST:PORT or NAME://HOST:PORT")
            }
        }
    }
}

/// A value as its source gave it.
pub enum Text {
    /// One value, or a list with commas.
    One(String),
    /// A TOML array.
    Many(Vec<String>),
    /// Paths from flags, which may hold commas and need not be UTF-8.
    Paths(Vec<PathBuf>),
}

impl Text {
    pub fn single(&self) -> Result<&str, String> {
        match self {
            Text::One(text) => Ok(text.trim()),
            _ => Err("this takes one value, not a list".to_owned()),
        }
    }

    pub fn items(&self) -> Vec<&str> {
        match self {
            Text::One(text) => super::text::items(text).collect(),
            Text::Many(items) => items.iter().map(|item| item.trim()).collect(),
            Text::Paths(paths) => paths.iter().filter_map(|path| path.to_str()).collect(),
        }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        match self {
            Text::Paths(paths) => paths.clone(),
            _ => self.items().into_iter().map(PathBuf::from).collect(),
        }
    }
}
