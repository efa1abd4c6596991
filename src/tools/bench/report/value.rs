//! A measured or chosen value: a plain number in JSON, and a number with its unit for people.

use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::base::types::units::{format_cpu_list, format_size};
use crate::tools::bench::Latency;

/// What a number counts, which decides how it is shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// `1.25`, `46.1k`
    Number,
    /// `512KiB`
    Bytes,
    /// `1.50 GB/s`, in powers of ten as drives are sold.
    BytesPerSecond,
    /// `157 µs`
    Seconds,
}

impl Unit {
    pub fn show(self, number: f64) -> String {
        let (mut scaled, suffixes) = match self {
            Unit::Bytes => return format_size(number.round() as u64),
            _ if number == 0.0 => return "0".to_owned(),
            _ if !number.is_finite() => return "-".to_owned(),
            Unit::Number => (number, ["", "k", "M", "G"]),
            Unit::BytesPerSecond => (number, [" B/s", " kB/s", " MB/s", " GB/s"]),
            Unit::Seconds => (number * 1e9, [" ns", " µs", " ms", " s"]),
        };
        let mut suffix = 0;
        while scaled >= 999.5 && suffix + 1 < suffixes.len() {
            (scaled, suffix) = (scaled / 1e3, suffix + 1);
        }
        let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
        format!("{scaled:.decimals$}{}", suffixes[suffix])
    }
}

/// Text, whole numbers, flags, durations and latencies convert with `into`.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    Flag(bool),
    Count(u64),
    Bytes(u64),
    /// A ratio, or a rate of anything but bytes.
    Number(f64),
    BytesPerSecond(f64),
    /// Seconds in JSON.
    Time(#[serde(serialize_with = "as_seconds")] Duration),
    /// An array of ids in JSON, and `0,4-7` for people.
    Cpus(Vec<usize>),
    /// An object in JSON, and a column for each percentile in a table.
    Latency(Box<Latency>),
    /// Anything else, for [`Row::detail`](super::Row::detail).
    Json(serde_json::Value),
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&match self {
            Value::Text(text) => text.clone(),
            Value::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
            Value::Count(count) => count.to_string(),
            Value::Bytes(bytes) => format_size(*bytes),
            Value::Number(number) => Unit::Number.show(*number),
            Value::BytesPerSecond(rate) => Unit::BytesPerSecond.show(*rate),
            Value::Time(time) => Unit::Seconds.show(time.as_secs_f64()),
            Value::Cpus(ids) => format_cpu_list(ids),
            Value::Latency(latency) => Value::Time(latency.percentile(50.0)).to_string(),
            Value::Json(json) => json.to_string(),
        })
    }
}

fn as_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

/// A choice as the command line spells it.
pub fn name(choice: impl clap::ValueEnum) -> String {
    choice.to_possible_value().expect("no choice is hidden").get_name().to_owned()
}

macro_rules! convert {
    ($($from:ty => $make:expr,)*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Value {
                $make(value)
            }
        }
    )*};
}

convert! {
    String => Value::Text,
    &str => |text: &str| Value::Text(text.to_owned()),
    bool => Value::Flag,
    u64 => Value::Count,
    usize => |count| Value::Count(count as u64),
    f64 => Value::Number,
    Duration => Value::Time,
    &Latency => |latency: &Latency| Value::Latency(Box::new(latency.clone())),
    serde_json::Value => Value::Json,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_shown_to_three_digits_with_their_unit() {
        assert_eq!(Unit::BytesPerSecond.show(1.5e9), "1.50 GB/s");
        assert_eq!(Unit::Number.show(999_900.0), "1.00M");
        assert_eq!(Unit::Number.show(46_120.0), "46.1k");
        assert_eq!(Unit::Seconds.show(157.2e-6), "157 µs");
        assert_eq!(Unit::Seconds.show(f64::NAN), "-");
    }
}
