//! The settings that a single group can have, under Kafka's names.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::GroupSettings;
use super::share::{MAX_DELIVERIES, MAX_WINDOW, MIN_LOCK_MS, StartPoint};
use crate::base::types::{AT_ONCE, SettingKind, TopicSettings, check_topic_name};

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
    Count(RangeInclusive<u64>, fn(&mut GroupSettings) -> &mut usize),
    Switch(fn(&mut GroupSettings) -> &mut bool),
    /// With its default. The error says what is allowed.
    Text(&'static str, fn(&mut GroupSettings, &str) -> Result<(), &'static str>),
    /// It is stored, and has no effect.
    Unused(SettingKind, &'static str),
}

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
    use SettingKind::{Int, List};
    use Value::*;
    rows! {
        "consumer.assignment.interval.ms": Unused(Int, "1000"), AT_ONCE;
        "consumer.heartbeat.interval.ms": Millis(1, |it| &mut it.consumer_heartbeat_interval),
            "The time between a consumer's heartbeats, at most half of the session time-out.";
        "consumer.session.timeout.ms": Millis(1000, |it| &mut it.consumer_session_timeout),
            "How long a consumer may send no heartbeat before it is removed.";
        "corelog.share.key.order" from "": Switch(|it| &mut it.share.key_order),
            "Whether a record waits until the earlier ones of its key are finished.";
        "corelog.share.retry.backoff.max.ms" from "corelog.share.retry.backoff.max.ms":
            Millis(0, |it| &mut it.share.max_backoff),
            "The longest that a record waits between two attempts.";
        "corelog.share.retry.backoff.ms" from "corelog.share.retry.backoff.ms":
            Millis(0, |it| &mut it.share.backoff),
            "How long a record waits after its first failed attempt. It doubles with each.";
        "errors.deadletterqueue.copy.record.enable" from "":
            Switch(|it| &mut it.share.copies_dead_letters),
            "Whether a dead letter has the record's key, value and headers, or only its place.";
        "errors.deadletterqueue.topic.name" from "": Text("", set_dead_letter_topic),
            "The topic that gets the records that are rejected or run out of attempts.";
        "share.assignment.interval.ms": Unused(Int, "1000"), AT_ONCE;
        "share.auto.offset.reset" from "":
            Text("latest", |it, text| StartPoint::parse(text).map(|at| it.share.start = at)),
            "Where a share group starts in a topic: `latest`, `earliest` or `by_duration:PT1H`.";
        "share.delivery.count.limit": Count(2..=MAX_DELIVERIES, |it| &mut it.share.max_deliveries),
            "How many times a record is delivered before it is given up.";
        "share.heartbeat.interval.ms": Millis(1, |it| &mut it.share.heartbeat_interval),
            "The time between a share consumer's heartbeats, at most half of the session time-out.";
        "share.isolation.level" from "": Text("read_uncommitted", set_isolation),
            "With `read_committed`, only committed transactions are delivered.";
        "share.partition.max.record.locks": Count(1..=MAX_WINDOW, |it| &mut it.share.window),
            "The most records of one partition that are in flight.";
        "share.record.lock.duration.ms": Millis(MIN_LOCK_MS, |it| &mut it.share.lock),
            "How long a consumer has to acknowledge a record, or to renew its lock.";
        "share.renew.acknowledge.enable" from "": Switch(|it| &mut it.share.allows_renewal),
            "Whether a consumer may renew a lock.";
        "share.session.timeout.ms": Millis(1000, |it| &mut it.share.session_timeout),
            "How long a share consumer may send no heartbeat before it is removed.";
        "streams.assignment.interval.ms": Unused(Int, "1000"), AT_ONCE;
        "streams.assignor.name" from "group.streams.assignors":
            Text("sticky", |_, text| if text == "sticky" { Ok(()) } else { Err("sticky") }),
            "The assignor of a Streams group. There is only `sticky`.";
        "streams.heartbeat.interval.ms": Millis(1, |it| &mut it.streams_heartbeat_interval),
            "The time between a Streams member's heartbeats, at most half of the session time-out.";
        "streams.initial.rebalance.delay.ms":
            Millis(0, |it| &mut it.streams_initial_rebalance_delay),
            "How long an empty Streams group waits for more members after the first has joined.";
        "streams.num.standby.replicas": Count(0..=MAX_STANDBYS, |it| &mut it.streams_standbys),
            "How many other instances keep a copy of each task's state.";
        "streams.rack.aware.assignment.tags": Unused(List, ""),
            "No effect: standbys are spread over instances, whatever their tags.";
        "streams.session.timeout.ms": Millis(1000, |it| &mut it.streams_session_timeout),
            "How long a Streams member may send no heartbeat before it is removed.";
    }
};

fn set_isolation(settings: &mut GroupSettings, text: &str) -> Result<(), &'static str> {
    settings.share.committed_only = text == "read_committed";
    let is_known = settings.share.committed_only || text == "read_uncommitted";
    if is_known { Ok(()) } else { Err("read_uncommitted or read_committed") }
}

fn set_dead_letter_topic(settings: &mut GroupSettings, text: &str) -> Result<(), &'static str> {
    if text.starts_with("__") || (!text.is_empty() && check_topic_name(text).is_err()) {
        return Err("a topic's name that does not start with __");
    }
    settings.share.dead_letter_topic = text.into();
    Ok(())
}

impl GroupSetting {
    pub fn kind(&self) -> SettingKind {
        match self.value {
            Value::Millis(..) | Value::Count(..) => SettingKind::Int,
            Value::Switch(_) => SettingKind::Boolean,
            Value::Text(..) => SettingKind::String,
            Value::Unused(kind, _) => kind,
        }
    }

    /// What a group has if it does not set this.
    pub fn default_in(&self, defaults: &GroupSettings) -> String {
        match self.value {
            Value::Millis(_, field) => field(&mut defaults.clone()).as_millis().to_string(),
            Value::Count(_, field) => field(&mut defaults.clone()).to_string(),
            Value::Switch(field) => field(&mut defaults.clone()).to_string(),
            Value::Text(default, _) | Value::Unused(_, default) => default.into(),
        }
    }

    fn set(&self, settings: &mut GroupSettings, text: &str) -> Result<(), String> {
        let text = text.trim();
        let refuse = |allowed: &str| format!("{} cannot be {text:?}; use {allowed}", self.key);
        let number = |least: u64, most: u64| {
            let parsed = text.parse().ok().filter(|number| (least..=most).contains(number));
            parsed.ok_or_else(|| refuse(&format!("a whole number from {least} to {most}")))
        };
        match &self.value {
            Value::Millis(least, field) => {
                *field(settings) = Duration::from_millis(number(*least, i32::MAX as u64)?)
            }
            Value::Count(range, field) => {
                *field(settings) = number(*range.start(), *range.end())? as usize
            }
            Value::Switch(field) => {
                *field(settings) =
                    text.to_lowercase().parse().map_err(|_| refuse("true or false"))?
            }
            Value::Text(_, set) => set(settings, text).map_err(refuse)?,
            Value::Unused(SettingKind::Int, _) => drop(number(0, i32::MAX as u64)?),
            Value::Unused(..) => {}
        }
        Ok(())
    }
}

impl GroupSettings {
    /// These settings, changed by those of one group. One that was stored while it had no effect
    /// may be invalid, and keeps its default.
    pub fn with_own(&self, own: Option<&TopicSettings>) -> Cow<'_, GroupSettings> {
        let mut settings = Cow::Borrowed(self);
        own.into_iter().flatten().for_each(|(key, value)| drop(settings.to_mut().set(key, value)));
        settings
    }

    /// The error says what is wrong with one of `own`.
    pub fn check_own(&self, own: &TopicSettings) -> Result<(), String> {
        let mut it = self.clone();
        own.iter().try_for_each(|(key, value)| it.set(key, value))?;
        let pairs = [
            ("consumer", it.consumer_heartbeat_interval, it.consumer_session_timeout),
            ("share", it.share.heartbeat_interval, it.share.session_timeout),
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

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let unknown = || format!("{key:?} is not a group setting; describe a group to list them");
        GROUP_SETTINGS.iter().find(|it| it.key == key).ok_or_else(unknown)?.set(self, value)
    }
}
