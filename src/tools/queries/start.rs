//! Where `consume` starts, or a group is reset to: the start, the end, an offset or a time.

use std::ops::Range;
use std::str::FromStr;

use jiff::tz::TimeZone;

use crate::base::types::{Offset, Timestamp, units};
use crate::storage::table::AsOf;
use crate::tools::client::{ClientError, Cluster, OffsetSpec};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    Time(Timestamp),
}

impl Start {
    /// For each of `partitions`, the offsets from the nearest one that it has to its end.
    pub fn locate(
        self,
        cluster: &mut Cluster,
        topic: &str,
        partitions: &[i32],
    ) -> Result<Vec<Range<Offset>>, ClientError> {
        // The ends are read first: a time that matches nothing falls back on them, and must not
        // skip a record that arrives in between.
        let ends = cluster.offsets(topic, partitions, OffsetSpec::End)?;
        let starts = match self {
            Start::End => ends.clone(),
            Start::Time(time) => cluster.offsets(topic, partitions, OffsetSpec::Time(time))?,
            Start::Beginning | Start::Offset(_) => {
                cluster.offsets(topic, partitions, OffsetSpec::Start)?
            }
        };
        let located = starts.into_iter().zip(ends).map(|(start, end)| {
            let end = end.unwrap_or_default();
            let mut offset = start.unwrap_or(end);
            if let Start::Offset(wanted) = self {
                offset = offset.max(wanted.min(end));
            }
            offset..end
        });
        Ok(located.collect())
    }
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Start, &'static str> {
        let text = text.trim();
        let word = text.to_ascii_lowercase();
        // Its case is kept, so that `6M`, which may mean months, is refused.
        let age = &text[..word.strip_suffix("ago").unwrap_or(&word).len()];
        if ["start", "beginning", "earliest"].contains(&word.as_str()) {
            Ok(Start::Beginning)
        } else if ["end", "latest"].contains(&word.as_str()) {
            Ok(Start::End)
        } else if let Ok(offset @ 0..) = text.parse() {
            Ok(Start::Offset(Offset(offset)))
        } else if let Ok(age) = units::parse_duration(age) {
            Ok(Start::Time(Timestamp(Timestamp::now().0 - age.as_millis() as i64)))
        } else {
            parse_time(text).map(Start::Time).ok_or(
                "write start, end, an offset such as 42, a time such as 2026-01-31T09:00:00Z, or \
                 an age such as 15m",
            )
        }
    }
}

/// Reads the point at which a table is read.
pub fn parse_point(text: &str) -> Result<AsOf, &'static str> {
    if let Some(Ok(millis)) = text.strip_prefix('@').map(str::parse) {
        return Ok(AsOf::Time(Timestamp(millis)));
    }
    match text.parse() {
        Ok(Start::Offset(offset)) => Ok(AsOf::Offset(offset)),
        Ok(Start::Time(time)) => Ok(AsOf::Time(time)),
        _ => Err(
            "write an offset such as 42, a time such as 2026-01-31T09:00:00Z, or an age such as \
             15m",
        ),
    }
}

/// Reads an ISO 8601 date or time. One without a zone is local.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(local)?;
    Some(Timestamp(time.as_millisecond()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_number_is_an_offset_and_a_date_is_a_time() {
        assert_eq!("END".parse(), Ok(Start::End));
        assert_eq!("20260131".parse(), Ok(Start::Offset(Offset(20260131))));
        assert_eq!("1970-01-01T01:00:02.5+01:00".parse(), Ok(Start::Time(Timestamp(2500))));
        assert!(matches!("2026-01-31".parse(), Ok(Start::Time(_))));
        assert!("-1".parse::<Start>().is_err() && "01/02/2026".parse::<Start>().is_err());
    }

    #[test]
    fn an_age_that_may_be_months_is_refused() {
        let ages = ["6M", "6M ago", "6m", "6 MIN AGO", "6H"];
        assert_eq!(ages.map(|age| age.parse::<Start>().is_ok()), [false, false, true, true, true]);
    }

    #[test]
    fn an_age_counts_back_from_now() {
        let before = Timestamp::now().0;
        let Ok(Start::Time(time)) = "2m ago".parse() else { panic!("not a time") };
        assert!((before..=Timestamp::now().0).contains(&(time.0 + 120_000)));
    }
}
