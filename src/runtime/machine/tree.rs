//! Reading the kernel's small text files under a root.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::base::types::units::parse_cpu_list;

/// A root directory with `sys` and `proc` in it. Paths go in and come out as seen from that root.
#[derive(Clone, Debug)]
pub struct Tree(PathBuf);

impl Tree {
    pub fn host() -> Tree {
        Tree::new("/")
    }

    pub fn new(root: impl AsRef<Path>) -> Tree {
        Tree(root.as_ref().canonicalize().unwrap_or_else(|_| root.as_ref().into()))
    }

    fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// A file's contents, trimmed, unless it is missing, unreadable or blank.
    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.locate(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn number<T: FromStr>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    pub fn cpu_list(&self, path: impl AsRef<Path>) -> Option<Vec<usize>> {
        parse_cpu_list(&self.text(path)?).ok()
    }

    /// The value on the first line that reads `key: value`.
    pub fn field(&self, path: &str, key: &str) -> Option<String> {
        let text = self.text(path)?;
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
    }

    /// The paths in a directory, sorted.
    pub fn list(&self, dir: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.locate(&dir)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| dir.as_ref().join(entry.file_name())).collect();
        paths.sort();
        paths
    }

    /// The path without symbolic links, if it exists.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let real = self.locate(path).canonicalize().ok()?;
        Some(Path::new("/").join(real.strip_prefix(&self.0).ok()?))
    }
}

/// The last component of a path, as text.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
