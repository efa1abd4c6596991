//! The mount table.

use std::path::PathBuf;

use super::Tree;

pub struct Mount {
    /// `major:minor`.
    pub device: String,
    /// The directory of the file system that appears at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub file_system: String,
    pub source: String,
    /// Those of the mount, then those of the file system.
    pub options: Vec<String>,
}

/// The mounts in the kernel's order, in which a later one covers an earlier one.
pub fn read(tree: &Tree) -> Vec<Mount> {
    tree.text("/proc/self/mountinfo").unwrap_or_default().lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Mount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let [mount, file_system] = [mount, file_system].map(|it| it.split(' ').collect::<Vec<_>>());
    let ([_, _, device, root, point, own, ..], [kind, source, shared, ..]) =
        (&mount[..], &file_system[..])
    else {
        return None;
    };
    Some(Mount {
        device: device.to_string(),
        root: unescape(root).into(),
        point: unescape(point).into(),
        file_system: kind.to_string(),
        source: unescape(source),
        options: own.split(',').chain(shared.split(',')).map(Into::into).collect(),
    })
}

fn unescape(field: &str) -> String {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.into(), |text: String, (code, plain)| text.replace(code, plain))
}
