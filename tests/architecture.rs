//! The shape of the source: who may import whom, where `unsafe` may appear, and how wide a line
//! may be.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Within each of these folders, a module may import only those that are listed before it.
const STACKS: &[(&str, &str)] = &[
    ("", "base runtime storage settings wire cluster broker tools testing"),
    ("storage", "volume journal log table metadata engine"),
    (
        "storage/log",
        "files limits state remote integrity commit cache resources context spill segment \
         replica producer read partition cleaner recovery",
    ),
];

/// The most files that may import each other, directly or not.
const MAX_CYCLE: usize = 4;

const UNSAFE_MODULES: &[&[&str]] = &[&["runtime", "io"], &["tools", "bench", "disk"]];

/// rustfmt leaves comments and strings as they are, and gives up on code around a long string.
const MAX_COLUMNS: usize = 100;

/// A module or an item, from the crate's root.
type Name = Vec<String>;

struct Import {
    name: Name,
    /// Whether it is a `pub use`.
    is_reexport: bool,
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

    /// Every path in this file that starts at `crate`, at `super` or at one of its own modules.
    fn imports(&self) -> Vec<Import> {
        let tokens: Vec<_> = self.tokens.iter().map(String::as_str).collect();
        let children =
            Vec::from_iter(tokens.windows(2).filter(|it| it[0] == "mod").map(|it| it[1]));
        // For each open brace, the inline module that it starts, if any.
        let (mut imports, mut braces, mut is_reexport) = (Vec::new(), Vec::new(), false);
        for at in 0..tokens.len() {
            let before = |count| at.checked_sub(count).map_or("", |at| tokens[at]);
            match &tokens[at..] {
                ["{", ..] => braces.push((before(2) == "mod").then(|| before(1).to_owned())),
                ["}", ..] => drop(braces.pop()),
                ["use", ..] => is_reexport = matches!(before(1), "pub" | ")"),
                [";", ..] => is_reexport = false,
                [first, "::", ..]
                    if before(1) != "::"
                        && (["crate", "super", "self"].contains(first)
                            || children.contains(first)) =>
                {
                    let here = self.module.iter().chain(braces.iter().flatten()).cloned().collect();
                    let names = expand(here, &mut &tokens[at..]);
                    imports.extend(names.into_iter().map(|name| Import { name, is_reexport }));
                }
                _ => {}
            }
        }
        imports
    }

    /// The imports that go the wrong way in a stack. That includes those through the folder's own
    /// re-exports, which would hide where a name comes from. Only the last module may use those.
    fn forbidden_imports(&self) -> Vec<String> {
        let mut forbidden = Vec::new();
        for (folder, stack) in STACKS {
            let folder = Vec::from_iter(folder.split_terminator('/').map(String::from));
            let Some([own, ..]) = self.module.strip_prefix(&folder[..]) else { continue };
            let place = |name: &str| stack.split_whitespace().position(|it| it == name);
            let is_last = stack.ends_with(own);
            for Import { name, .. } in self.imports() {
                let Some([other, ..]) = name.strip_prefix(&folder[..]) else { continue };
                let is_allowed = match (place(other), place(own)) {
                    (Some(other), Some(own)) => other <= own,
                    (None, Some(_)) => is_last,
                    (_, None) => false,
                };
                forbidden.extend((!is_allowed).then(|| name.join("::")));
            }
        }
        forbidden
    }
}

/// The names that the path or `use` tree at the front of `tokens` stands for, seen from `name`.
fn expand(mut name: Name, tokens: &mut &[&str]) -> Vec<Name> {
    loop {
        match *tokens.split_off_first().unwrap() {
            "crate" => name.clear(),
            "super" => drop(name.pop()),
            "self" => {}
            "{" => {
                let mut names = Vec::new();
                while tokens[0] != "}" {
                    names.extend(expand(name.clone(), tokens));
                    let end = tokens.iter().position(|it| [",", "}"].contains(it)).unwrap();
                    *tokens = &tokens[end + usize::from(tokens[end] == ",")..];
                }
                *tokens = &tokens[1..];
                return names;
            }
            segment => name.push(segment.into()),
        }
        match tokens.strip_prefix(&["::"]) {
            Some(rest) => *tokens = rest,
            None => return vec![name],
        }
    }
}

/// The module that defines `name`, behind any re-exports.
fn home<'a>(name: &[String], imports: &'a BTreeMap<Name, Vec<Import>>) -> &'a Name {
    let mut prefixes = (0..=name.len()).rev().map(|len| &name[..len]);
    let (module, own) = prefixes.find_map(|prefix| imports.get_key_value(prefix)).unwrap();
    let item = name.get(module.len());
    let is_source = |it: &&Import| item.is_some() && it.name.last() == item && it.name != name;
    own.iter().find(is_source).map_or(module, |source| home(&source.name, imports))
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
fn modules_import_only_those_before_them_in_their_stack() {
    let sources = sources();

    let offences = sources.iter().flat_map(|source| {
        let imports = source.forbidden_imports().into_iter();
        imports.map(|name| format!("{} uses crate::{name}", source.path.display()))
    });

    assert_none("these go against STACKS, or are missing there", offences);
}

#[test]
fn no_more_than_four_files_import_each_other() {
    let sources = sources().into_iter().filter(|it| it.path != Path::new("main.rs"));
    let imports: BTreeMap<_, _> = sources.map(|it| (it.module.clone(), it.imports())).collect();
    let mut files = DiGraphMap::<&Name, ()>::new();
    for (module, own) in &imports {
        for import in own.iter().filter(|it| !it.is_reexport) {
            files.add_edge(module, home(&import.name, &imports), ());
        }
    }

    let cycles = tarjan_scc(&files).into_iter().filter(|cycle| cycle.len() > MAX_CYCLE);

    assert!(files.edge_count() > 2 * imports.len(), "the imports were not found");
    assert_none(
        "break these cycles",
        cycles.map(|cycle| format!("{:?}", Vec::from_iter(cycle.iter().map(|it| it.join("/"))))),
    );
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
        use crate::{base::{Offset, Timestamp}, wire::Request, storage::engine::Engine};
        use super::super::broker::Server;
        use super::volume::Volume;
        /// See [`crate::cli`].
        pub(crate) fn f() { crate::Reexport::new("crate::cli"); }
        mod tests {
            use super::super::journal;
            use super::super::super::tools;
        }
    "#;

    let source = Source::new(Path::new("storage/table.rs"), text);

    assert_eq!(
        source.forbidden_imports(),
        ["wire::Request", "broker::Server", "Reexport::new", "tools", "storage::engine::Engine"]
    );
}
