//! The settings that a single group can have, under Kafka's names.

use std::borrow::Cow;
use std::time::Duration;

use super::GroupSettings;
use crate::base::types::{SettingKind, TopicSettings};

pub const MAX_STANDBYS: u64 = 8;

pub struct GroupSetting {
    pub key: &'static str,
    /// The name of its broker-wide default.
    pub broker_key: &'static str,
    pub help: &'static str,
    value: Value,
}

enum Value {
    /// With the least that is allowed.
    Millis(u64, fn(&mut GroupSettings) -> &mut Duration),
    Standbys,
    Assignor,
    /// It is stored, and has no effect.
    Unused(SettingKind, &'static str),
}

const AT_ONCE: &str = "No effect: a new assignment is computed as soon as it is needed.";
const NO_SHARING: &str = "No effect: there are no share groups.";

macro_rules! rows {
    ($($key:literal $(from $broker_key:literal)?: $value:expr, $help:expr;)*) => {
        &[$(GroupSetting {
            key: $key,
            broker_key: [$($broker_key,)? concat!("group.", $key)][0],
            help: $help,
            value: $value,
        },)*]
    };
}

pub static GROUP_SETTINGS: &[GroupSetting] = {
    use SettingKind::{Boolean, Int, List, String};
    use Value::*;
    rows! {
        "consumer.assignment.interval.ms": Unused(Int, "1000"), AT_ONCE;
        "consumer.heartbeat.interval.ms": Millis(1, |it| &mut it.consumer_heartbeat_interval),
            "The time between a consumer's heartbeats, at most half of the session time-out.";
        "consumer.session.timeout.ms": Millis(1000, |it| &mut it.consumer_session_timeout),
            "How long a consumer may send no heartbeat before it is removed.";
        "errors.deadletterqueue.copy.record.enable" from "": Unused(Boolean, "false"), NO_SHARING;
        "errors.deadletterqueue.topic.name" from "": Unused(String, ""), NO_SHARING;
        "share.assignment.interval.ms": Unused(Int, "1000"), NO_SHARING;
        "share.auto.offset.reset" from "": Unused(String, "latest"), NO_SHARING;
        "share.delivery.count.limit": Unused(Int, "5"), NO_SHARING;
        "share.heartbeat.interval.ms": Unused(Int, "5000"), NO_SHARING;
        "share.isolation.level" from "": Unused(String, "read_uncommitted"), NO_SHARING;
        "share.partition.max.record.locks": Unused(Int, "2000"), NO_SHARING;
        "share.record.lock.duration.ms": Unused(Int, "30000"), NO_SHARING;
        "share.renew.acknowledge.enable" from "": Unused(Boolean, "true"), NO_SHARING;
        "share.session.timeout.ms": Unused(Int, "45000"), NO_SHARING;
        "streams.assignment.interval.ms": Unused(Int, "1000"), AT_ONCE;
        "streams.assignor.name" from "group.streams.assignors": Assignor,
            "The assignor of a Streams group. There is only `sticky`.";
        "streams.heartbeat.interval.ms": Millis(1, |it| &mut it.streams_heartbeat_interval),
            "The time between a Streams member's heartbeats, at most half of the session time-out.";
        "streams.initial.rebalance.delay.ms":
            Millis(0, |it| &mut it.streams_initial_rebalance_delay),
            "How long an empty Streams group waits for more members after the first has joined.";
        "streams.num.standby.replicas": Standbys,
            "How many other instances keep a copy of each task's state.";
        "streams.rack.aware.assignment.tags": Unused(List, ""),
            "No effect: standbys are spread over instances, whatever their tags.";
        "streams.session.timeout.ms": Millis(1000, |it| &mut it.streams_session_timeout),
            "How long a Streams member may send no heartbeat before it is removed.";
    }
};

impl GroupSetting {
    pub fn kind(&self) -> SettingKind {
        match self.value {
            Value::Millis(..) | Value::Standbys => SettingKind::Int,
            Value::Assignor => SettingKind::String,
            Value::Unused(kind, _) => kind,
        }
    }

    /// What a group has if it does not set this.
    pub fn default_in(&self, defaults: &GroupSettings) -> String {
        match self.value {
            Value::Millis(_, field) => field(&mut defaults.clone()).as_millis().to_string(),
            Value::Standbys => defaults.streams_standbys.to_string(),
            Value::Assignor => "sticky".into(),
            Value::Unused(_, default) => default.into(),
        }
    }

    fn set(&self, settings: &mut GroupSettings, text: &str) -> Result<(), String> {
        let refuse = |allowed: &str| format!("{} cannot be {text:?}; use {allowed}", self.key);
        let number = |least: u64, most: u64| {
            let parsed = text.parse().ok().filter(|number| (least..=most).contains(number));
            parsed.ok_or_else(|| refuse(&format!("a whole number from {least} to {most}")))
        };
        let is_switch = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        match self.value {
            Value::Millis(least, field) => {
                *field(settings) = Duration::from_millis(number(least, i32::MAX as u64)?)
            }
            Value::Standbys => settings.streams_standbys = number(0, MAX_STANDBYS)? as usize,
            Value::Assignor if text != "sticky" => return Err(refuse("sticky")),
            Value::Unused(SettingKind::Int, _) => drop(number(0, i32::MAX as u64)?),
            Value::Unused(SettingKind::Boolean, _) if !is_switch => {
                return Err(refuse("true or false"));
            }
            Value::Assignor | Value::Unused(..) => {}
        }
        Ok(())
    }
}

impl GroupSettings {
    /// These settings, changed by those of one group.
    pub fn with_own(&self, own: Option<&TopicSettings>) -> Cow<'_, GroupSettings> {
        own.and_then(|own| self.changed_by(own).ok()).map_or(Cow::Borrowed(self), Cow::Owned)
    }

    /// The error says what is wrong with one of `own`.
    pub fn check_own(&self, own: &TopicSettings) -> Result<(), String> {
        let it = self.changed_by(own)?;
        let pairs = [
            ("consumer", it.consumer_heartbeat_interval, it.consumer_session_timeout),
            ("streams", it.streams_heartbeat_interval, it.streams_session_timeout),
        ];
        for (kind, interval, session) in pairs {
            let key = format!("{kind}.heartbeat.interval.ms");
            if own.contains_key(&key) && interval >= session {
                return Err(format!("{key} must be less than {kind}.session.timeout.ms"));
            }
        }
        Ok(())
    }

    fn changed_by(&self, own: &TopicSettings) -> Result<GroupSettings, String> {
        let mut settings = self.clone();
        for (key, value) in own {
            let unknown =
                || format!("{key:?} is not a group setting; describe a group to list them");
            let setting = GROUP_SETTINGS.iter().find(|it| it.key == key).ok_or_else(unknown)?;
            setting.set(&mut settings, value)?;
        }
        Ok(settings)
    }
}
