//! The settings of share groups.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

pub const MAX_DELIVERIES: u64 = 1000;
pub const MAX_WINDOW: u64 = 100_000;
pub const MIN_LOCK_MS: u64 = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct ShareSettings {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_size: usize,
    pub max_sessions: usize,
    pub lock: Duration,
    pub max_deliveries: usize,
    /// The most records of a partition that are in flight.
    pub window: usize,
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub start: StartPoint,
    pub committed_only: bool,
    pub allows_renewal: bool,
    pub key_order: bool,
    /// Empty if there is none.
    pub dead_letter_topic: String,
    pub copies_dead_letters: bool,
    /// These two are the broker's, as they were at start-up.
    pub creates_dead_letter_topics: bool,
    pub dead_letter_prefix: String,
}

/// Where a group starts in a topic that is new to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartPoint {
    Latest,
    Earliest,
    Ago(Duration),
}

impl Default for ShareSettings {
    /// The numbers get their defaults from the broker's table of settings.
    fn default() -> ShareSettings {
        let (time, count) = (Duration::ZERO, 0);
        ShareSettings {
            session_timeout: time,
            heartbeat_interval: time,
            max_size: count,
            max_sessions: count,
            lock: time,
            max_deliveries: count,
            window: count,
            backoff: time,
            max_backoff: time,
            start: StartPoint::Latest,
            committed_only: false,
            allows_renewal: true,
            key_order: false,
            dead_letter_topic: String::new(),
            copies_dead_letters: false,
            creates_dead_letter_topics: false,
            dead_letter_prefix: String::new(),
        }
    }
}

impl ShareSettings {
    /// How long a record waits after it has failed `deliveries` times.
    pub fn backoff_after(&self, deliveries: u16) -> Duration {
        let doubled = 2u32.saturating_pow(deliveries.saturating_sub(1).into());
        self.backoff.saturating_mul(doubled).min(self.max_backoff.max(self.backoff))
    }
}

impl StartPoint {
    /// The error says what is allowed.
    pub fn parse(text: &str) -> Result<StartPoint, &'static str> {
        let ago = || {
            let span: Span = text.strip_prefix("by_duration:")?.parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        match text {
            "latest" => Ok(StartPoint::Latest),
            "earliest" => Ok(StartPoint::Earliest),
            _ => {
                ago().map(StartPoint::Ago).ok_or("latest, earliest or the like of by_duration:PT1H")
            }
        }
    }
}
