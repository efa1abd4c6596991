//! The shape of the source: who may import whom, where `unsafe` may appear, and how wide a line
//! may be.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module may import only from the rows above its own.
const ROWS: &[&[&str]] = &[
    &["base"],
    &["runtime"],
    &["storage"],
    &["settings"],
    &["wire"],
    &["cluster"],
    &["broker"],
    &["tools"],
    &["testing"],
];

const UNSAFE_MODULES: &[&[&str]] = &[&["runtime", "io"], &["tools", "bench", "disk"]];

/// rustfmt leaves comments and strings as they are, and gives up on code around a long string.
const MAX_COLUMNS: usize = 100;

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

struct Source {
    path: PathBuf,
    /// Empty for `lib.rs` and `main.rs`.
    module: Vec<String>,
    text: String,
    tokens: Vec<String>,
}

impl Source {
    /// `path` is relative to `src`.
    fn new(path: &Path, text: &str) -> Self {
        let stem = path.with_extension("");
        let mut module: Vec<_> =
            stem.iter().map(|name| name.to_str().unwrap().to_owned()).collect();
        if module == ["lib"] || module == ["main"] || stem.ends_with("mod") {
            module.pop();
        }
        Self { path: path.to_owned(), module, text: text.into(), tokens: tokenize(text) }
    }

    /// The names that this file takes from the crate's root, by `crate::` or by enough `super::`.
    fn imports(&self) -> Vec<&str> {
        let tokens: Vec<_> = self.tokens.iter().map(String::as_str).collect();
        let mut imports = Vec::new();
        // For each open brace, whether it starts an inline module.
        let mut braces = Vec::new();
        for at in 0..tokens.len() {
            let depth = self.module.len() + braces.iter().filter(|&&is_module| is_module).count();
            let to_root = ["super", "::"].repeat(depth);
            match &tokens[at..] {
                ["{", ..] => braces.push(at >= 2 && tokens[at - 2] == "mod"),
                ["}", ..] => drop(braces.pop()),
                ["crate", "::", rest @ ..] => imports.extend(first_segments(rest)),
                rest if depth > 0 && rest.starts_with(&to_root) => {
                    imports.extend(first_segments(&rest[to_root.len()..]));
                }
                _ => {}
            }
        }
        imports
    }

    /// The imports that break the layering. That includes the root's re-exports, which would hide
    /// where a name comes from. Only the last row, to which everything is open, may use those.
    fn forbidden_imports(&self) -> Vec<&str> {
        let Some(own) = self.module.first() else { return Vec::new() };
        if row(own) == Some(ROWS.len() - 1) {
            return Vec::new();
        }
        let is_allowed =
            |name: &str| name == own || row(name).is_some_and(|it| Some(it) < row(own));
        self.imports().into_iter().filter(|name| !is_allowed(name)).collect()
    }
}

/// The first name of a path, or of each path in a `{...}` group.
fn first_segments<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    if tokens[0] != "{" {
        return vec![tokens[0]];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        if depth == 0 {
            break;
        }
        if depth == 1 && matches!(pair[0], "{" | ",") && pair[1] != "}" {
            names.push(pair[1]);
        }
    }
    names
}

fn tokenize(text: &str) -> Vec<String> {
    fn flatten(stream: TokenStream, tokens: &mut Vec<String>) {
        for tree in stream {
            match tree {
                TokenTree::Group(group) => {
                    let is_brace = group.delimiter() == Delimiter::Brace;
                    tokens.push(if is_brace { "{" } else { "(" }.to_owned());
                    flatten(group.stream(), tokens);
                    tokens.push(if is_brace { "}" } else { ")" }.to_owned());
                }
                TokenTree::Punct(colon)
                    if colon.as_char() == ':' && tokens.last().is_some_and(|last| last == ":") =>
                {
                    tokens.last_mut().unwrap().push(':');
                }
                other => tokens.push(other.to_string()),
            }
        }
    }
    let mut tokens = Vec::new();
    flatten(text.parse().expect("the source is Rust"), &mut tokens);
    tokens
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    let mut dirs = vec![root.clone()];
    while let Some(dir) = dirs.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                dirs.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                sources.push(Source::new(path.strip_prefix(&root).unwrap(), &text));
            }
        }
    }
    sources
}

#[track_caller]
fn assert_none(what: &str, offences: impl Iterator<Item = String>) {
    let offences: Vec<_> = offences.collect();
    assert!(offences.is_empty(), "{what}:\n  {}", offences.join("\n  "));
}

#[test]
fn every_top_level_module_has_a_row() {
    let unknown = sources()
        .into_iter()
        .filter(|source| source.module.first().is_some_and(|module| row(module).is_none()));

    assert_none("give these a place in ROWS", unknown.map(|it| it.path.display().to_string()));
}

#[test]
fn modules_import_only_from_the_rows_above_their_own() {
    let sources = sources();

    let offences = sources.iter().flat_map(|source| {
        let imports = source.forbidden_imports().into_iter();
        imports.map(|name| format!("{} uses crate::{name}", source.path.display()))
    });

    assert_none("these are not modules of a higher row", offences);
}

#[test]
fn unsafe_code_stays_in_the_modules_that_talk_to_the_kernel() {
    let offenders = sources().into_iter().filter(|source| {
        let module: Vec<_> = source.module.iter().map(String::as_str).collect();
        source.tokens.iter().any(|token| token == "unsafe")
            && !UNSAFE_MODULES.iter().any(|allowed| module.starts_with(allowed))
    });

    assert_none("these use unsafe", offenders.map(|it| it.path.display().to_string()));
}

#[test]
fn lines_are_no_wider_than_rustfmt_would_make_them() {
    // A row of a table, and an example in a command's help, cannot be broken.
    let unbreakable = ["//! |", "/// |", "corelog "];
    let is_too_wide = |line: &str| {
        line.chars().count() > MAX_COLUMNS
            && !unbreakable.iter().any(|start| line.trim_start().starts_with(start))
    };
    let sources = sources();

    let offences = sources.iter().flat_map(|source| {
        let wide = (1..).zip(source.text.lines()).filter(|(_, line)| is_too_wide(line));
        wide.map(|(number, _)| format!("{}:{number}", source.path.display()))
    });

    assert_none("break these lines", offences);
}

#[test]
fn the_check_sees_every_way_to_name_a_module() {
    let text = r#"
        use crate::{base::{Offset, Timestamp}, wire::Request, storage::Segment};
        use super::super::broker::Server;
        use super::Sibling;
        /// See [`crate::cli`].
        pub(crate) fn f() { crate::Reexport::new("crate::cli"); }
        mod tests {
            use super::super::Sibling;
            use super::super::super::tools;
        }
    "#;

    let source = Source::new(Path::new("storage/index.rs"), text);

    assert_eq!(source.forbidden_imports(), ["wire", "broker", "Reexport", "tools"]);
}
