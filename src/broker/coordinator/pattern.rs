//! Clients' regular expressions, which choose among names.

use regex::bytes::{Regex, RegexBuilder};

use crate::settings::java_regex;

const MAX_PATTERN_BYTES: usize = 16 << 10;
/// Bounds the memory of a compiled pattern, and with it the time that a match takes.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// Compiles `pattern` to match whole names, or says what is wrong with it.
pub fn whole_match(pattern: &str, unicode: bool) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let pattern = &java_regex::translate(pattern);
    let build = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_COMPILED_BYTES);
        let built = builder.unicode(unicode).build();
        built.map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())
    };
    // Alone first, because the brackets below would make `a)|(b` valid.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}

#[test]
fn a_pattern_matches_whole_names_and_is_bounded() {
    let regex = whole_match("a|b.", true).unwrap();

    let matches = ["a", "bü", "ab", "b"].map(|it| regex.is_match(it.as_bytes()));
    assert_eq!(matches, [true, true, false, false]);
    assert!(whole_match("a)|(b", true).is_err());
    let too_long = whole_match(&"a".repeat(16_385), true);
    assert_eq!(too_long.unwrap_err(), "it is longer than 16384 bytes");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_java_has_quoted_matches_only_itself() {
        let regex = whole_match(r"\Qshop.orders\E-[\w-]+", false).unwrap();

        assert_eq!(
            ["shop.orders-eu-1", "shop_orders-eu"].map(|it| regex.is_match(it.as_bytes())),
            [true, false]
        );
    }
}
