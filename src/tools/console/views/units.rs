//! Numbers as the pages show them.

use crate::base::types::Timestamp;
use crate::base::types::units::format_size;

/// With commas between thousands.
pub fn count(number: i64) -> String {
    let mut digits = number.unsigned_abs().to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|place| digits.insert(place, ','));
    if number < 0 { format!("-{digits}") } else { digits }
}

pub fn rounded(number: f64) -> String {
    if number > 0.0 && number < 9.95 {
        format!("{number:.1}")
    } else {
        count(number.round() as i64)
    }
}

pub fn per_second(number: f64) -> String {
    rounded(number) + "/s"
}

pub fn bytes_per_second(bytes: f64) -> String {
    format_size(bytes as u64) + "/s"
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn latency(seconds: f64) -> String {
    match seconds {
        0.0 => "idle".into(),
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{} ms", rounded(seconds * 1e3)),
        _ => format!("{seconds:.1} s"),
    }
}

/// In UTC, and marked so, because a time that is pasted without a zone counts as local.
pub fn time(time: Timestamp) -> String {
    let known = jiff::Timestamp::from_millisecond(time.0).ok().filter(|_| time.0 >= 0);
    known.map_or("none".into(), |it| it.strftime("%F %T%.3fZ").to_string())
}

#[test]
fn thousands_are_grouped() {
    assert_eq!(
        [0, 999, 1000, -123_456, 1_234_567].map(count),
        ["0", "999", "1,000", "-123,456", "1,234,567"]
    );
}
