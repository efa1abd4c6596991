//! The choices that `produce` and `consume` share about records as text.

/// How records are written as text.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Each line is one record's value
    Lines,
    /// Each line is a JSON object with a record's key, value, headers and time
    #[value(alias = "json")]
    Jsonl,
}

/// Reads `--key-separator`, in which `\t` stands for a tab because shells make one hard to type.
pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() {
        return Err("it is empty; write a separator such as : or \\t");
    }
    Ok(text.replace("\\t", "\t"))
}
