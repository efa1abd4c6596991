//! Regular expressions as Java and RE2/J read them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Rewrites the escapes that mean something else in Java, whose classes have only ASCII.
pub fn translate(java: &str) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\Q(.*?)(?:\\E|$)|\\p\{\w+\}|\\.").expect("it is valid"));
    let translated = ESCAPE.replace_all(java, |found: &Captures| match (found.get(1), &found[0]) {
        (Some(quoted), _) => regex::escape(quoted.as_str()),
        (None, escape) => String::from(match escape {
            r"\w" => "[[:word:]]",
            r"\W" => "[[:^word:]]",
            r"\d" | r"\p{Digit}" => "[[:digit:]]",
            r"\D" => "[[:^digit:]]",
            r"\s" | r"\p{Space}" => "[[:space:]]",
            r"\S" => "[[:^space:]]",
            r"\p{Alpha}" => "[[:alpha:]]",
            r"\p{Alnum}" => "[[:alnum:]]",
            r"\p{Lower}" => "[[:lower:]]",
            r"\p{Upper}" => "[[:upper:]]",
            r"\p{Punct}" => "[[:punct:]]",
            r"\<" => "<",
            r"\>" => ">",
            same => same,
        }),
    });
    translated.into()
}
