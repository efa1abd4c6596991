//! The bounds on durations that several commands' flags share.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::base::types::units::parse_duration;

pub fn parse_positive_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(duration >= Duration::from_millis(1), "it is too short; write 1ms or more");
    Ok(duration)
}

/// The time between two reports.
pub fn parse_period(text: &str) -> Result<Duration> {
    let period = parse_duration(text)?;
    let allowed = Duration::from_millis(10)..=Duration::from_secs(300);
    // A longer silence could make the broker close the connection as idle.
    ensure!(allowed.contains(&period), "it is out of range; write 10ms to 5m");
    Ok(period)
}
