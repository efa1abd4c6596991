//! An object store in a directory, and brokers that upload to it all the time.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::batch::now_ms;
use super::{Connection, Serve, Topic, corelog, requests, scratch_dir, wait_until};

/// The settings of a topic whose records leave the drive as soon as they are uploaded.
pub const OFFLOADED: [(&str, &str); 1] = [("local.retention.ms", "0")];

pub struct Store {
    pub path: PathBuf,
    _scratch: TempDir,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    paths.flat_map(|it| if it.is_dir() { files_in(&it) } else { vec![it] }).collect()
}

impl Store {
    pub fn new() -> Store {
        let scratch = scratch_dir();
        Store { path: scratch.path().join("the tier"), _scratch: scratch }
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.path.display())
    }

    pub const EAGER: [&str; 4] = [
        "--set",
        "corelog.tier.upload.interval.ms=50",
        "--set",
        "log.retention.check.interval.ms=50",
    ];

    pub fn serve(&self) -> Serve {
        Serve::monitored(2).args(&Store::EAGER).args(&["--tier", &self.url()])
    }

    pub fn objects(&self) -> Vec<PathBuf> {
        files_in(&self.path.join("data"))
    }

    /// Whether any file has this text.
    pub fn holds(&self, text: &str) -> bool {
        let has_it = |path: &PathBuf| {
            memchr::memmem::find(&fs::read(path).unwrap_or_default(), text.as_bytes()).is_some()
        };
        files_in(&self.path).iter().any(has_it)
    }

    /// The report, or what the command printed when it failed.
    pub fn try_restore(&self, serve: &Serve, args: &[&str]) -> Result<Value, String> {
        let mut command = corelog();
        command
            .args(["restore", &self.url(), "--json", "--data-dir"])
            .args(&serve.data_dirs)
            .args(args);
        let output = command.output().unwrap();
        serde_json::from_slice(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).into())
    }

    /// The command line of a broker on the restored directory, which needs no `--tier`.
    #[track_caller]
    pub fn restore(&self, args: &[&str]) -> (Serve, Value) {
        let serve = Serve::new().args(&Store::EAGER);
        let report = self.try_restore(&serve, args).unwrap();
        (serve, report)
    }

    /// Waits until a restore would have all that `broker` has now.
    #[track_caller]
    pub fn wait_until_restorable(&self, broker: &super::Broker) {
        let began = now_ms();

        wait_until("a restore point", || {
            let passed = (now_ms() - began) as f64 / 1000.0;
            broker.scrape().sum("corelog_tier_lag_seconds") < passed
        });
    }
}

pub fn local_start(client: &mut Connection, topic: &Topic) -> i64 {
    client.call(8, &requests::list_offsets(topic, [(0, -4)])).topics[0].partitions[0].offset
}

/// Waits until the records of partition 0 before `end` are only in the store.
#[track_caller]
pub fn wait_for_offload(client: &mut Connection, topic: &Topic, end: i64) {
    wait_until("the records to leave the drive", || local_start(client, topic) >= end);
}
