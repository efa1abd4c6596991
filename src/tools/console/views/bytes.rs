//! Keys, values and headers: as JSON, as text or in hexadecimal, and cut to a bound.

use std::fmt::Write;

use maud::{Markup, html};

use super::parts::table;
use crate::base::record::Header;
use crate::base::types::units::format_size;
use crate::tools::console::params::hex;

const PREVIEW_BYTES: usize = 160;
const PREVIEW_BINARY_BYTES: usize = 24;
const TEXT_BYTES: usize = 128 << 10;
const BINARY_BYTES: usize = 8 << 10;
const MOST_HEADERS: usize = 200;
const DEEPEST_INDENT: usize = 24;

/// Up to `most` of the first bytes, if they are text that a page shows as it is.
fn text(bytes: &[u8], most: usize) -> Option<&str> {
    let some = &bytes[..bytes.len().min(most)];
    let text = some.utf8_chunks().next().map_or("", |it| it.valid());
    // A cut may fall within a character.
    let is_whole =
        text.len() == some.len() || (some.len() < bytes.len() && text.len() + 4 > some.len());
    let is_plain = !text.contains(|it: char| it.is_control() && !matches!(it, '\n' | '\r' | '\t'));
    (is_whole && is_plain).then_some(text)
}

/// One line.
pub fn preview(bytes: Option<&[u8]>) -> Markup {
    html! {
        @match bytes.map(|all| (all, text(all, PREVIEW_BYTES))) {
            None => span.faint { "null" },
            Some(([], _)) => span.faint { "empty" },
            Some((all, Some(text))) => span.data { (text) @if text.len() < all.len() { "…" } },
            Some((all, None)) => {
                span.tag { "binary" } " "
                span.data {
                    (hex(&all[..all.len().min(PREVIEW_BINARY_BYTES)]))
                    @if all.len() > PREVIEW_BINARY_BYTES { "…" }
                }
            }
        }
    }
}

/// Adds line breaks to valid JSON. Parsing it would reorder its fields and round its numbers.
fn indent(json: &str) -> String {
    let (mut out, mut depth, mut rest) = (String::new(), 0_usize, json.trim());
    while let Some(first) = rest.chars().next() {
        let mut len = first.len_utf8();
        if first == '"' {
            while rest.as_bytes()[len] != b'"' {
                len += if rest.as_bytes()[len] == b'\\' { 2 } else { 1 };
            }
            len += 1;
        }
        let (token, after) = rest.split_at(len);
        let follows_opening = out.ends_with(['{', '[']);
        let is_closing = matches!(first, '}' | ']');
        depth -= usize::from(is_closing);
        if follows_opening != is_closing || out.ends_with(',') {
            out.extend(["\n", &"  ".repeat(depth.min(DEEPEST_INDENT))]);
        }
        out.extend([token, if first == ':' { " " } else { "" }]);
        depth += usize::from(matches!(first, '{' | '['));
        rest = after.trim_start();
    }
    out
}

fn dump(bytes: &[u8]) -> String {
    let mut out = String::new();
    for (row, some) in bytes.chunks(16).enumerate() {
        let digits = Vec::from_iter(some.chunks(1).map(hex)).join(" ");
        let letters =
            some.iter().map(|it| if it.is_ascii_graphic() { char::from(*it) } else { '.' });
        let _ = writeln!(out, "{:06x}  {digits:47}  {}", 16 * row, String::from_iter(letters));
    }
    out
}

/// A section with as much as a page can hold.
pub fn block(title: &str, bytes: Option<&[u8]>) -> Markup {
    let Some(bytes) = bytes else { return html! { h2 { (title) " " span.tag { "null" } } } };
    let is_json = |it: &str| {
        it.starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(it).is_ok()
    };
    let (kind, len, shown) = match text(bytes, TEXT_BYTES) {
        Some(it) if it.len() == bytes.len() && is_json(it.trim_start()) => {
            ("JSON", it.len(), indent(it))
        }
        Some(it) => ("text", it.len(), it.to_owned()),
        None => {
            ("binary", bytes.len().min(BINARY_BYTES), dump(&bytes[..bytes.len().min(BINARY_BYTES)]))
        }
    };
    html! {
        h2 { (title) " " span.tag { (kind) } " " span.tag { (format_size(bytes.len() as u64)) } }
        // Browsers drop a line break that comes first.
        pre tabindex="0" { "\n" (shown) }
        @if len < bytes.len() {
            p.faint { "Only the first " (format_size(len as u64)) " are shown." }
        }
    }
}

pub fn headers(all: &[Header]) -> Markup {
    html! {
        @if !all.is_empty() {
            h2 { "Headers" }
            (table(&["Name", "Value"], html! {
                @for it in all.iter().take(MOST_HEADERS) {
                    tr {
                        td { (preview(Some(it.name.as_bytes()))) }
                        @let short = it.value.as_deref().filter(|it| it.len() <= BINARY_BYTES);
                        @match short.and_then(|it| text(it, BINARY_BYTES)) {
                            Some(text) => td { span.data { (text) } },
                            None => td { (preview(it.value.as_deref())) },
                        }
                    }
                }
            }))
            @if all.len() > MOST_HEADERS { p.faint { "There are " (all.len()) " in all." } }
        }
    }
}

#[test]
fn json_keeps_its_order_its_numbers_and_its_strings() {
    let json = r#"{"z":[1.10, 12345678901234567890123,{ }],"a" : "é,{\":\\"}"#;
    let lines = [
        "{",
        r#"  "z": ["#,
        "    1.10,",
        "    12345678901234567890123,",
        "    {}",
        "  ],",
        r#"  "a": "é,{\":\\""#,
        "}",
    ];
    assert_eq!(indent(json), lines.join("\n"));
}

#[test]
fn a_cut_within_a_character_leaves_text() {
    assert_eq!(
        [text("aéé".as_bytes(), 4), text(b"a\xff", 4), text(b"a\0", 4)],
        [Some("aé"), None, None]
    );
}
