//! Copies of a node's files, as a backup or a disk snapshot makes them, and putting them back.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Broker, scratch_dir, wait_until};

/// A copy of each of a node's data directories.
pub struct Snapshot(TempDir);

impl Broker {
    /// Copies the files. A broker that is running is paused meanwhile, so that they agree.
    pub fn snapshot(&mut self) -> Snapshot {
        let (snapshot, is_running) = (scratch_dir(), self.process.exit_status().is_none());
        if is_running {
            self.process.signal(libc::SIGSTOP);
            let stat = format!("/proc/{}/stat", self.process.pid());
            wait_until("the pause", || fs::read_to_string(&stat).unwrap().contains(") T "));
        }
        for (place, dir) in self.serve.data_dirs.iter().enumerate() {
            copy(dir, &snapshot.path().join(place.to_string()));
        }
        if is_running {
            self.process.signal(libc::SIGCONT);
        }
        Snapshot(snapshot)
    }

    /// Replaces the files of a broker that has ended.
    pub fn restore(&self, Snapshot(snapshot): &Snapshot) {
        for (place, dir) in self.serve.data_dirs.iter().enumerate() {
            fs::remove_dir_all(dir).unwrap();
            copy(&snapshot.path().join(place.to_string()), dir);
        }
    }
}

impl Snapshot {
    /// Copies the first data directory to a new one.
    pub fn copy_to(&self, dir: &Path) {
        fs::create_dir_all(dir.parent().unwrap()).unwrap();
        copy(&self.0.path().join("0"), dir);
    }
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}
