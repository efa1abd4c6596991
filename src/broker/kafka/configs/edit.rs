//! One change to one setting, as IncrementalAlterConfigs defines them.

use std::collections::HashSet;

use crate::base::types::{
    BROKER_SETTINGS, Error, Result, SettingKind, TOPIC_SETTINGS, TopicSettings,
};

/// A value must fit a string of any version, or DescribeConfigs could not return it.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds the items that the list lacks.
    Append(String),
    Subtract(String),
}

impl Edit {
    /// Reads an operation's number and its value, or says what is wrong with them.
    pub fn parse(operation: i8, value: Option<&str>) -> Result<Edit, &'static str> {
        match (operation, value.map(str::to_owned)) {
            (0, Some(value)) => Ok(Edit::Set(value)),
            (1, _) => Ok(Edit::Delete),
            (2, Some(items)) => Ok(Edit::Append(items)),
            (3, Some(items)) => Ok(Edit::Subtract(items)),
            (0..=3, None) => Err("has no value; give one"),
            _ => Err("has an unknown operation; use set, delete, append or subtract"),
        }
    }

    /// Changes `key` in `settings`. Whether the new value suits the key is checked later.
    pub fn apply(&self, key: &str, settings: &mut TopicSettings) -> Result<()> {
        let value = match self {
            Edit::Set(value) => value.trim().to_owned(),
            Edit::Delete => {
                settings.remove(key);
                return Ok(());
            }
            Edit::Append(added) => {
                let mut seen = HashSet::new();
                let all = items(list(key, settings)?).chain(items(added));
                all.filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")
            }
            Edit::Subtract(removed) => {
                let removed: HashSet<_> = items(removed).collect();
                let kept = items(list(key, settings)?).filter(|item| !removed.contains(item));
                kept.collect::<Vec<_>>().join(",")
            }
        };
        if value.len() > MAX_VALUE_BYTES {
            let problem = format!("{key} is too long; use at most {MAX_VALUE_BYTES} bytes");
            return Err(Error::InvalidSetting { problem });
        }
        settings.insert(key.to_owned(), value);
        Ok(())
    }
}

/// The list to change. As in Kafka, one that is not set starts from its built-in value.
fn list<'a>(key: &str, settings: &'a TopicSettings) -> Result<&'a str> {
    match TOPIC_SETTINGS
        .iter()
        .chain(BROKER_SETTINGS)
        .find(|it| it.key == key && matches!(it.kind, SettingKind::List))
    {
        Some(setting) => Ok(settings.get(key).map_or(setting.default, String::as_str)),
        None => Err(Error::invalid_setting(format!("{key} is not a list; set it or delete it"))),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
