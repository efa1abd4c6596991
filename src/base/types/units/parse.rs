//! Parsing sizes, durations and CPU lists, and showing durations in a form that parses.
//!
//! Parsing is exact: it uses no floating point, and refuses what would overflow.

use std::time::Duration;

use super::{GIB, KIB, MIB, TIB};

/// The most CPUs that Linux can be built for.
const CPU_LIMIT: usize = 8192;

const SECOND: u64 = 1_000_000_000;
const TIME_UNITS: [(u64, &[&str]); 7] = [
    (86_400 * SECOND, &["d", "day", "days"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (1_000, &["us", "\u{b5}s", "\u{3bc}s"]),
    (1, &["ns"]),
];

/// Text that is not a size, a duration or a CPU list.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} {problem}; write {form}")]
pub struct UnitError {
    value: String,
    problem: String,
    form: &'static str,
}

/// Parses `4096`, `512KiB`, `1.5 GiB` or `2 GB` into bytes, in any letter case.
///
/// `KB` is 1,000 bytes. `KiB`, `Ki` and a bare `K` are 1,024, as for Docker, fio and the JVM.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let form = "a size such as 4096, 512KiB or 1.5GiB";
    let fail = |problem: &str| UnitError { value: text.into(), problem: problem.into(), form };
    let (number, unit) = split_quantity(text).ok_or_else(|| fail("is not a size"))?;
    let scale = match unit.as_str() {
        "" | "b" | "byte" | "bytes" if number.fraction.is_empty() => 1,
        "" | "b" | "byte" | "bytes" => return Err(fail("is not a whole number of bytes")),
        "k" | "ki" | "kib" => KIB,
        "m" | "mi" | "mib" => MIB,
        "g" | "gi" | "gib" => GIB,
        "t" | "ti" | "tib" => TIB,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(fail("has an unknown unit")),
    };
    number.times(scale).ok_or_else(|| fail("is too large"))
}

/// Parses `500ms`, `2s`, `1.5 h` or `7d`, in any letter case. Only `0` needs no unit.
///
/// A bare `M` is refused: six months taken for six minutes would delete data.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let form = "a duration such as 500ms, 2s, 10m or 7d";
    let fail = |problem: &str| UnitError { value: text.into(), problem: problem.into(), form };
    let (number, unit) = split_quantity(text).ok_or_else(|| fail("is not a duration"))?;
    let scale = match TIME_UNITS.iter().find(|(_, names)| names.contains(&unit.as_str())) {
        Some(_) if unit == "m" && text.contains('M') => {
            return Err(fail("could be minutes or months"));
        }
        Some(&(scale, _)) => scale,
        None if text.trim() == "0" => 1,
        None if unit.is_empty() => return Err(fail("has no unit")),
        None => return Err(fail("has an unknown unit")),
    };
    number.times(scale).map(Duration::from_nanos).ok_or_else(|| fail("is too long"))
}

/// Shows a duration exactly, in the largest unit that divides it: `90s`, `7d`.
pub fn format_duration(duration: Duration) -> String {
    let nanos = duration.as_nanos();
    TIME_UNITS
        .iter()
        .map(|&(scale, names)| (u128::from(scale), names[0]))
        .find(|&(scale, _)| nanos >= scale && nanos.is_multiple_of(scale))
        .map_or_else(|| "0s".to_owned(), |(scale, unit)| format!("{}{unit}", nanos / scale))
}

/// Parses CPU ids and inclusive ranges, such as `0,1,4-7`, and keeps their order.
pub fn parse_cpu_list(text: &str) -> Result<Vec<usize>, UnitError> {
    let fail = |problem| UnitError { value: text.into(), problem, form: "CPU ids such as 0,1,4-7" };
    let parse_id = |id: &str| match id.trim().parse() {
        Ok(cpu) if cpu < CPU_LIMIT => Ok(cpu),
        Ok(cpu) => Err(fail(format!("names CPU {cpu}, but ids end at {}", CPU_LIMIT - 1))),
        Err(_) => Err(fail("is not a CPU list".to_owned())),
    };
    let (mut cpus, mut named) = (Vec::new(), [false; CPU_LIMIT]);
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (parse_id(first)?, parse_id(last)?);
        if first > last {
            return Err(fail(format!("has the backward range {first}-{last}")));
        }
        for (cpu, is_named) in (first..).zip(&mut named[first..=last]) {
            if std::mem::replace(is_named, true) {
                return Err(fail(format!("names CPU {cpu} twice")));
            }
            cpus.push(cpu);
        }
    }
    Ok(cpus)
}

/// The digits on either side of a decimal point.
struct Decimal<'a> {
    whole: &'a str,
    fraction: &'a str,
}

impl Decimal<'_> {
    /// The product, rounded down, or `None` if it overflows.
    fn times(&self, scale: u64) -> Option<u64> {
        let digit = |byte: u8| u64::from(byte - b'0');
        let whole =
            self.whole.bytes().try_fold(0u64, |n, d| n.checked_mul(10)?.checked_add(digit(d)))?;
        let fraction = self.fraction.bytes().rev().fold(0, |n, d| (n + digit(d) * scale) / 10);
        whole.checked_mul(scale)?.checked_add(fraction)
    }
}

/// Splits `1.5 GiB` into its number and its unit, in lower case.
fn split_quantity(text: &str) -> Option<(Decimal<'_>, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    let is_number = digits.peek().is_some() && digits.all(|byte| byte.is_ascii_digit());
    is_number.then(|| (Decimal { whole, fraction }, unit.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::units::format_cpu_list;

    #[test]
    fn sizes_take_binary_and_decimal_units_in_any_case() {
        for (text, bytes) in [
            ("4096", 4096),
            ("512KiB", 512 * KIB),
            (" 2 GB ", 2_000_000_000),
            ("2gib", 2 * GIB),
            ("64M", 64 * MIB),
            ("1.5Gi", 3 * GIB / 2),
            ("0.1kb", 100),
            (".5MIB", MIB / 2),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_size_is_named_with_its_fault() {
        for (text, problem) in [
            ("", "is not a size"),
            ("-1", "is not a size"),
            ("1,5GiB", "is not a size"),
            ("1.2.3k", "is not a size"),
            ("1.000", "is not a whole number of bytes"),
            ("2 gigs", "has an unknown unit"),
            ("18446744073709551616", "is too large"),
            ("16777216TiB", "is too large"),
        ] {
            let expected =
                format!("{text:?} {problem}; write a size such as 4096, 512KiB or 1.5GiB");
            assert_eq!(parse_size(text).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn durations_are_read_and_shown_exactly() {
        for (text, millis, shown) in [
            ("500ms", 500, "500ms"),
            ("2S", 2_000, "2s"),
            ("1.5 min", 90_000, "90s"),
            ("7d", 604_800_000, "7d"),
            ("36 HRS", 129_600_000, "36h"),
            ("2MIN", 120_000, "2m"),
            ("250\u{a0}Milliseconds", 250, "250ms"),
            ("0", 0, "0s"),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
            assert_eq!(format_duration(Duration::from_millis(millis)), shown);
        }
    }

    #[test]
    fn a_duration_needs_a_known_unit_and_a_bound() {
        let problem = |text| parse_duration(text).unwrap_err().problem;
        assert_eq!(problem("5"), "has no unit");
        assert_eq!(problem("5y"), "has an unknown unit");
        assert_eq!(problem("6M"), "could be minutes or months");
        assert_eq!(problem("999999d"), "is too long");
    }

    #[test]
    fn cpu_lists_keep_their_order() {
        let cpus = parse_cpu_list("9, 0,1,4 - 7").unwrap();
        assert_eq!(cpus, [9, 0, 1, 4, 5, 6, 7]);
        assert_eq!(format_cpu_list(&cpus), "9,0-1,4-7");
    }

    #[test]
    fn a_bad_cpu_list_is_named_with_its_fault() {
        for (text, problem) in [
            ("", "is not a CPU list"),
            ("0-3,2", "names CPU 2 twice"),
            ("7-4", "has the backward range 7-4"),
            ("0-4000000000", "names CPU 4000000000, but ids end at 8191"),
        ] {
            assert_eq!(parse_cpu_list(text).unwrap_err().problem, problem);
        }
    }
}
