//! Where `consume` starts: the start, the end, an offset or a time.

use std::str::FromStr;

use jiff::tz::TimeZone;

use crate::types::{Offset, Timestamp, units};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Beginning,
    End,
    Offset(Offset),
    Time(Timestamp),
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Start, &'static str> {
        let text = text.trim();
        let word = text.to_ascii_lowercase();
        if ["start", "beginning", "earliest"].contains(&word.as_str()) {
            Ok(Start::Beginning)
        } else if ["end", "latest"].contains(&word.as_str()) {
            Ok(Start::End)
        } else if let Ok(offset @ 0..) = text.parse() {
            Ok(Start::Offset(Offset(offset)))
        } else if let Ok(age) = units::parse_duration(word.trim_end_matches("ago")) {
            Ok(Start::Time(Timestamp(Timestamp::now().0 - age.as_millis() as i64)))
        } else {
            parse_time(text).map(Start::Time).ok_or(
                "write start, end, an offset such as 42, a time such as 2026-01-31T09:00:00Z, or \
                 an age such as 15m",
            )
        }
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
    fn an_age_counts_back_from_now() {
        let before = Timestamp::now().0;
        let Ok(Start::Time(time)) = "2m ago".parse() else { panic!("not a time") };
        assert!((before..=Timestamp::now().0).contains(&(time.0 + 120_000)));
    }
}
