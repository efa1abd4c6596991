//! Someone else's text, such as a key, a path or a broker's message, made safe to show.

/// `text` with each control character, which could drive a terminal or end a line, as an escape.
pub fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// The start of a client's text, in quotes, for the log.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(200).collect::<String>())
}

#[test]
fn only_control_characters_are_escaped() {
    assert_eq!(printable("café \"a\"\t\x1b[2J\n\u{9b}"), r#"café "a"\t\u{1b}[2J\n\u{9b}"#);
}
