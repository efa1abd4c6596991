//! `verify`, `inspect` and `repair`, on the files that a real broker leaves.

mod inspecting;
mod repairing_documents;
mod repairing_journals;
mod repairing_segments;
mod verifying;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use crate::support::{Batch, Broker, Serve, StoredBatch, Topic, corelog};

/// How a broker's run ends.
const ENDINGS: [fn(&mut Broker); 2] = [Broker::stop, Broker::kill];
/// A batch of this size bypasses the journal, and seven of them fill a segment.
const LARGE: usize = 140_000;

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn expect(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stdout)
    }

    #[track_caller]
    fn says(self, parts: &[&str]) -> Ran {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(parts.iter().all(|part| all.contains(part)), "expected {parts:?} in:\n{all}");
        self
    }
}

fn run(arguments: &str, paths: &[impl AsRef<Path>]) -> Ran {
    let mut command = corelog();
    command.args(arguments.split(' ')).args(paths.iter().map(AsRef::as_ref));
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    Ran { code: output.status.code(), stdout, stderr }
}

/// A broker with one shard and small journal files, and a topic with small segments.
struct Site {
    broker: Broker,
    topic: Topic,
}

impl Site {
    fn new(partitions: i32) -> Site {
        Site::on(&["data"], partitions)
    }

    fn on(drives: &[&str], partitions: i32) -> Site {
        let mut serve = Serve::new().data_dirs(drives);
        serve.cores.truncate(1);
        let journal = ["corelog.journal.max.bytes=16MiB", "corelog.journal.bypass.bytes=128KiB"];
        let broker = serve.set(&journal).start();
        let topic = broker.connect().create_topic_with(partitions, &[("segment.bytes", "1048576")]);
        Site { broker, topic }
    }

    /// Appends a batch of one record for each offset. A value starts with its offset.
    fn fill(&self, topic: &Topic, partition: i32, offsets: Range<i64>, bytes: usize) {
        let mut connection = self.broker.connect();
        for offset in offsets {
            let value = format!("<{}/{partition}/{offset}>", topic.name);
            let batch = Batch::of([value.clone() + &".".repeat(bytes.saturating_sub(value.len()))]);
            assert_eq!(connection.produce(topic, partition, &batch), Ok(offset));
        }
    }

    fn append(&self, partition: i32, offsets: Range<i64>, bytes: usize) {
        self.fill(&self.topic, partition, offsets, bytes);
    }

    fn run(&self, arguments: &str) -> Ran {
        run(arguments, &self.broker.serve.data_dirs)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.broker.serve.data_dirs[0].join(name)
    }

    fn segment(&self, partition: i32, base: i64) -> PathBuf {
        let name = format!("{}-{partition}/{base:020}.log", self.topic.name);
        let mut paths = self.broker.serve.data_dirs.iter().map(|dir| dir.join(&name));
        paths.find(|path| path.exists()).expect("the segment exists")
    }

    /// The first file under `directory` that has a record, and the record's place in it.
    fn find(&self, directory: &str, partition: i32, offset: i64) -> (PathBuf, usize) {
        let mark = format!("<{}/{partition}/{offset}>", self.topic.name);
        let place = |(path, bytes): (PathBuf, Vec<u8>)| {
            let at = bytes.windows(mark.len()).position(|window| window == mark.as_bytes())?;
            Some((path, at))
        };
        snapshot(&self.path(directory)).into_iter().find_map(place).expect("it is there")
    }

    /// Flips a bit of a record in its segment.
    fn corrupt(&self, partition: i32, offset: i64) -> PathBuf {
        let (path, at) = self.find(&format!("{}-{partition}", self.topic.name), partition, offset);
        flip(&path, at);
        path
    }

    /// Repairs, expects a clean check, and starts the broker. Returns what the repair printed.
    #[track_caller]
    fn repair_and_start(&mut self) -> Ran {
        self.run("verify").expect(1);
        let repaired = self.run("repair --yes").expect(0).says(&["Repaired."]);
        self.run("verify").expect(0).says(&[": no damage.", "repair.originals"]);
        self.run("repair").expect(0).says(&["Nothing needs repair."]);
        self.broker.start_again();
        repaired
    }

    /// The offsets of the records that are served, each of which must be the one appended there.
    #[track_caller]
    fn offsets_of(&self, topic: &Topic, partition: i32) -> Vec<i64> {
        let mut connection = self.broker.connect();
        let (mut next, mut offsets) = (connection.start_offset(topic, partition), Vec::new());
        while next < connection.end_offset(topic, partition) {
            let fetched = connection.fetch(topic, partition, next);
            assert_eq!(fetched.error_code, 0, "at offset {next}");
            for batch in StoredBatch::decode_compacted(fetched.records.unwrap()) {
                for record in batch.records.iter().filter(|_| batch.base_offset >= next) {
                    let mark = format!("/{partition}/{}>", batch.base_offset);
                    assert!(record.text().contains(&mark), "{mark}");
                    offsets.push(batch.base_offset);
                }
                next = batch.next_offset();
            }
        }
        offsets
    }

    #[track_caller]
    fn offsets(&self, partition: i32) -> Vec<i64> {
        self.offsets_of(&self.topic, partition)
    }

    fn end(&self, partition: i32) -> i64 {
        self.broker.connect().end_offset(&self.topic, partition)
    }
}

fn without(all: Range<i64>, lost: &[i64]) -> Vec<i64> {
    all.filter(|offset| !lost.contains(offset)).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn flip(path: &Path, at: usize) {
    edit(path, |bytes| bytes[at] ^= 1);
}

fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(snapshot(&path)),
            false => drop(files.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    files
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
