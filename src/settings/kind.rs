//! The types of settings: how each is parsed, bounded, stored and described.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::assignment::Text;
use super::table::Setting;
use super::{Draft, HostPort, Settings, check_file_name, cluster, listener};
use crate::base::types::{TopicSetting, units};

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
    TopicChoice(&'static [&'static str]),
    /// A topic default that the topic's own table checks. Sizes and times may have units.
    Topic,
    /// A topic's setting in milliseconds, given in units of this many. A finer unit is stronger.
    TopicTime(&'static str, i64),
    Cpus,
    Directories,
    Address(fn(&mut Settings, HostPort)),
    BoundAddresses,
    AdvertisedAddresses,
    CountsByAddress,
    Peers,
    Name(fn(&mut Settings, String)),
    File(fn(&mut Settings) -> &mut Option<PathBuf>),
    /// What these words describe, as items with commas between them.
    List(&'static str, Parser),
    /// The same, where a comma parts nothing.
    Text(&'static str, Parser),
}

impl Setting {
    /// Checks `text` and stores its value, or says what is wrong with it.
    pub(super) fn assign(&self, text: &Text, draft: &mut Draft) -> Result<(), String> {
        let settings = &mut draft.settings;
        let unfit = |text: &str| format!("{text:?} is not allowed; write {}", self.kind);
        let number = |range: &RangeInclusive<u64>| {
            let text = text.single()?;
            self.kind.parse_number(text)?.filter(|n| range.contains(n)).ok_or_else(|| unfit(text))
        };
        match &self.kind {
            Kind::Integer(range, store) | Kind::Size(range, store) => {
                store(settings, number(range)?)
            }
            Kind::Millis(range, field) => *field(settings) = Duration::from_millis(number(range)?),
            Kind::Switch(store) => match text.single()? {
                word if word.eq_ignore_ascii_case("true") => store(settings, true),
                word if word.eq_ignore_ascii_case("false") => store(settings, false),
                word => return Err(unfit(word)),
            },
            Kind::TopicChoice(words) => {
                let text = text.single()?;
                let word = words.iter().find(|word| word.eq_ignore_ascii_case(text));
                self.store_topic_default(settings, word.ok_or_else(|| unfit(text))?);
            }
            Kind::Topic => {
                let (key, text) = (self.topic_key().expect("it has one"), text.items().join(","));
                let value = TopicSetting::plain(key, &text).map_err(|error| error.to_string())?;
                let setting = TopicSetting::find(key).expect("it is in the table");
                let spellings = [value.to_lowercase(), value.clone()];
                let known = spellings.into_iter().rfind(|value| setting.check(value).is_ok());
                let value = known.unwrap_or(value);
                setting
                    .check(&value)
                    .map_err(|allowed| format!("{value:?} is not allowed; write {allowed}"))?;
                self.store_topic_default(settings, value);
            }
            Kind::TopicTime(key, unit) => {
                let (text, setting) = (text.single()?, TopicSetting::find(key).expect("it exists"));
                let millis =
                    text.parse::<i64>().ok().map(|n| n.saturating_mul(*unit).max(-1).to_string());
                let millis = millis.filter(|millis| setting.check(millis).is_ok());
                draft.coarse.insert((*unit, key), millis.ok_or_else(|| unfit(text))?);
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
                let counts = items.map(|item| parse_count(item).ok_or_else(|| unfit(item)));
                settings.max_connections_overrides = counts.collect::<Result<_, _>>()?;
            }
            Kind::Peers => settings.cluster.peers = cluster::parse_peers(&text.items())?,
            Kind::Name(store) => match text.single()? {
                name if name.len() > 255 || name.contains(char::is_control) => {
                    return Err(unfit(name));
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
            Kind::Text(_, parse) if matches!(text, Text::One(_)) => {
                parse(settings, &[text.single()?])?
            }
            Kind::List(_, parse) | Kind::Text(_, parse) => parse(settings, &text.items())?,
            Kind::BoundAddresses => draft.bound = listener::parse_bound(&text.items())?,
            Kind::AdvertisedAddresses => {
                draft.advertised = listener::parse_advertised(&text.items())?;
            }
        }
        Ok(())
    }

    fn store_topic_default(&self, settings: &mut Settings, value: impl ToString) {
        let key = self.topic_key().expect("a topic default has a topic key");
        settings.topic_defaults.insert(key.to_owned(), value.to_string());
    }
}

impl Kind {
    /// The number in `text`, or `None` if the kind's own description says best what is wrong.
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
            Kind::Topic => write!(f, "the values of the topic setting"),
            Kind::TopicTime(..) => write!(f, "a whole number"),
            Kind::Integer(r, _) => write!(f, "a whole number from {} to {}", r.start(), r.end()),
            Kind::Size(r, _) => write!(f, "a size from {} to {}", size(r.start()), size(r.end())),
            Kind::Millis(r, _) => {
                write!(f, "a duration from {} to {}", time(r.start()), time(r.end()))
            }
            Kind::Switch(_) => f.write_str("true or false"),
            Kind::TopicChoice(words) => f.write_str(&words.join(" or ")),
            Kind::Cpus => f.write_str("CPU ids such as 0,1,4-7"),
            Kind::Directories => f.write_str("a list of directories"),
            Kind::Address(_) => f.write_str("HOST:PORT"),
            Kind::Peers => f.write_str("a list of ID@HOST:PORT"),
            Kind::Name(_) => f.write_str("a name of up to 255 bytes"),
            Kind::File(_) => f.write_str("a file"),
            Kind::List(words, _) | Kind::Text(words, _) => f.write_str(words),
            Kind::CountsByAddress => f.write_str("a list of IP:COUNT"),
            Kind::BoundAddresses | Kind::AdvertisedAddresses => {
                f.write_str("a list of HOST:PORT or NAME://HOST:PORT")
            }
        }
    }
}

fn parse_count(item: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = item.rsplit_once(':')?;
    let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
    Some((address.to_canonical(), count.trim().parse().ok()?))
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
