//! Counts, ages and bytes as text, for the commands and the console.

use std::io::{self, Write};

/// `1 record`, `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes `bytes` with everything that could drive a terminal, or is not UTF-8, as an escape.
pub fn write_escaped(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() && c != '\t' {
                write!(out, "{}", c.escape_default())?;
            } else {
                write!(out, "{c}")?;
            }
        }
        write!(out, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

/// A table's cell: the values with commas between them, or a dash for none.
pub fn cell<T: ToString>(values: impl IntoIterator<Item = T>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    if values.is_empty() { "-".to_owned() } else { values.join(",") }
}

/// In its two largest units, at most.
pub fn age(millis: i64) -> String {
    let seconds = millis / 1000;
    match seconds {
        _ if millis == 0 => "0s".to_owned(),
        0 => format!("{millis}ms"),
        ..60 => format!("{seconds}s"),
        60..3_600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3_600..86_400 => format!("{}h{}m", seconds / 3_600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3_600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_are_escaped() {
        let mut shown = Vec::new();
        write_escaped(&mut shown, b"caf\xc3\xa9\t\x1b[2J\n\xc2\x9b\xff").unwrap();
        assert_eq!(String::from_utf8(shown).unwrap(), "café\t\\u{1b}[2J\\n\\u{9b}\\xff");
    }

    #[test]
    fn an_age_is_shown_in_its_largest_units() {
        let shown = [0, 250, 59_999, 61_000, 7_380_000, 93_600_000].map(age);
        assert_eq!(shown, ["0s", "250ms", "59s", "1m1s", "2h3m", "1d2h"]);
    }
}
