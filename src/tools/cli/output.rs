//! Writing results to stdout: text, tables, JSON, and bytes that are safe on a terminal.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use comfy_table::{Table, presets};

use crate::base::types::printable;
pub use crate::tools::text::{cell, counted, write_escaped};

pub const DRY_RUN: &str = "Nothing was changed, as this is a dry run.";

/// A failed write to stdout. Only this kind of broken pipe ends a command quietly.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to stdout: {0}; check where it is redirected")]
pub struct OutputError(pub io::Error);

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|OutputError(cause)| cause.kind() == io::ErrorKind::BrokenPipe)
}

pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}").map_err(OutputError)?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(safe_json(&serde_json::to_string_pretty(value)?))
}

pub fn print_json_or(json: bool, value: &impl serde::Serialize, text: impl Display) -> Result<()> {
    if json { print_json(value) } else { print(text) }
}

/// DEL and the C1 controls, which JSON allows in a string and terminals act on.
pub fn is_unescaped_control(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}')
}

/// Escapes the control characters that JSON leaves as they are.
pub fn safe_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match is_unescaped_control(c) {
            true => text.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => text.push(c),
        }
    }
    text
}

/// A table's heading, and how to get the cell below it from a row.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// Prints aligned columns without borders, so that `awk` and `cut` can read them too.
pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print(table.trim_fmt())
}

/// Fails if a file cannot be written. It neither changes an existing file nor leaves a new one.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let is_new = path.symlink_metadata().is_err();
    fs::OpenOptions::new().append(true).create(true).open(path)?;
    if is_new { fs::remove_file(path) } else { Ok(()) }
}

/// Shows a name from a client or a file as one word, in quotes and with escapes if it needs them.
pub fn word(name: &str) -> String {
    let quoted = format!("{name:?}");
    let is_plain = !name.is_empty() && !name.contains(' ') && quoted.len() == name.len() + 2;
    if is_plain { name.to_owned() } else { quoted }
}

/// A path, with its control characters escaped.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
