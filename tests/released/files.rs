//! An unpacked archive, and the checks that need no broker.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::expected::Expected;
use crate::support::security::outcome;
use crate::support::{corelog, scratch_dir};

pub struct Files(TempDir);

/// Files that a broker makes again if it cannot read them, so that no answer would show it.
/// Each is held open, which keeps a replacement from getting its inode.
pub struct Derived(Vec<(PathBuf, File, Vec<u8>)>);

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path())
}

impl Files {
    pub fn unpack(archive: &Path) -> (Files, Expected) {
        let files = Files(scratch_dir());
        let mut tar = Command::new("tar");
        tar.arg("-xmJf").arg(archive).arg("-C").arg(files.0.path());
        outcome(tar, b"").expect("tar and xz unpack the archive");
        let expected = fs::read(files.path("expected.json")).unwrap();
        (files, serde_json::from_slice(&expected).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn json_of(&self, command: &str, dirs: &[String]) -> Value {
        let mut line = corelog();
        line.current_dir(self.0.path()).args([command, "--json"]).args(dirs);
        serde_json::from_str(&outcome(line, b"").unwrap()).unwrap()
    }

    /// No broker starts on a repair that was interrupted.
    pub fn finish_repairs(&self, expected: &Expected) {
        let is_pending = |drive: &String| self.path(drive).join("repair.pending").exists();
        for dirs in expected.nodes.iter().filter(|dirs| dirs.iter().any(is_pending)) {
            let mut line = corelog();
            line.current_dir(self.0.path()).args(["repair", "--yes"]).args(dirs);
            outcome(line, b"").unwrap();
        }
    }

    pub fn verify(&self, expected: &Expected) {
        for dirs in &expected.nodes {
            let verdict = self.json_of("verify", dirs);
            let findings = verdict["findings"].as_array().unwrap();
            assert!(findings.iter().all(|it| it["severity"] == "note"), "{verdict:#}");
        }
    }

    /// A running broker forgets a producer after a year at most.
    pub fn check_producers(&self, expected: &Expected) {
        for dirs in expected.nodes.iter().filter(|_| !expected.is_backup()) {
            let shown: Vec<_> = dirs.chunks(1).map(|dir| self.json_of("inspect", dir)).collect();
            let items = shown.iter().flat_map(|it| it.as_array().unwrap());
            let own = items.filter(|it| it["type"] == "partition" && it["topic"] == "idempotent");
            assert_eq!(Vec::from_iter(own.map(|it| it["producers"].as_u64())), [Some(1)]);
        }
    }

    /// Not those of the internal topics, which compaction may replace at any time.
    pub fn hold_derived(&self, expected: &Expected) -> Derived {
        let paths = expected.nodes.iter().flatten().flat_map(|drive| {
            let path = move |(topic, index, _)| self.path(drive).join(format!("{topic}-{index}"));
            expected.partitions().map(path).filter(|it| it.is_dir())
        });
        let derived = paths.flat_map(|it| entries(&it)).filter(|path| {
            path.extension().is_some_and(|it| it == "index" || it == "aborted" || it == "keys")
        });
        let hold = |it: PathBuf| (it.clone(), File::open(&it).unwrap(), fs::read(&it).unwrap());
        let held: Vec<_> = derived.map(hold).collect();
        assert!(!held.is_empty() || expected.is_backup());
        Derived(held)
    }

    /// The quorum stores its nodes' addresses, and other programs may have those ports by now.
    pub fn readdress(&self, home: &str, moves: &BTreeMap<&str, String>) {
        for path in entries(&self.path(home).join("quorum")) {
            let text = fs::read_to_string(&path).unwrap();
            // A kill may have left a temporary segment.
            let [kind, _checksum, body] = Vec::from_iter(text.splitn(3, '\n'))[..] else {
                continue;
            };
            let moved = |it| moves.get(it).map_or(it, String::as_str);
            let body = Vec::from_iter(body.split('"').map(moved)).join("\"");
            let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, body.as_bytes());
            fs::write(&path, format!("{kind}\n{checksum:08x}\n{body}")).unwrap();
        }
    }
}

impl Derived {
    pub fn assert_kept(&self) {
        for (path, file, contents) in &self.0 {
            let inode = fs::metadata(path).ok().map(|it| it.ino());
            assert_eq!(inode, Some(file.metadata().unwrap().ino()), "{path:?} was made again");
            // Recovery may add to the index of the last segment.
            assert!(fs::read(path).unwrap().starts_with(contents), "{path:?} has changed");
        }
    }
}
