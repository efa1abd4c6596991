//! What `inspect` shows of each kind of file.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{ENDINGS, LARGE, Site, edit, flip, run, snapshot};
use crate::support::{Batch, Codec, corelog};

/// Some `fields` of each item of a `kind`.
#[track_caller]
fn shown(arguments: &str, path: &Path, kind: &str, fields: &[&str]) -> Value {
    let items = run(&format!("{arguments} --json"), &[path]).expect(0).json();
    let items = items.as_array().unwrap().iter().filter(|item| item["type"] == kind);
    items.map(|item| fields.iter().map(|field| item[field].clone()).collect::<Value>()).collect()
}

#[test]
fn directories_show_their_topics_partitions_and_segments() {
    for end in ENDINGS {
        let mut site = Site::new(2);
        site.append(0, 0..9, LARGE);
        site.append(1, 0..2, 100);
        end(&mut site.broker);
        let (data, partition) = (site.path(""), site.path(&format!("{}-0", site.topic.name)));

        let topics = shown("inspect", &data, "topic", &["topic", "partitions"]);
        assert_eq!(topics, json!([[site.topic.name, 2]]));
        let ends = shown("inspect", &data, "partition", &["partition", "end_offset"]);
        assert_eq!(ends, json!([[0, 9], [1, 2]]));
        let segments = shown("inspect", &partition, "segment", &["first_offset", "end_offset"]);
        assert_eq!(segments, json!([[0, 7], [7, 9]]));
        let records = shown("inspect --records", &data, "record", &["offset"]);
        assert_eq!(records.as_array().unwrap().len(), 11);
    }
}

#[test]
fn a_segment_shows_the_batches_on_both_sides_of_damage() {
    let mut site = Site::new(1);
    site.append(0, 0..4, 100);
    site.broker.stop();
    let segment = site.corrupt(0, 1);
    edit(&segment, |bytes| bytes.truncate(bytes.len() - 10));

    assert_eq!(shown("inspect", &segment, "batch", &["first_offset"]), json!([[0], [2]]));
    assert_eq!(
        shown("inspect", &segment, "damage", &["first_offset", "last_offset"]),
        json!([[1, 1]])
    );
    run("inspect", &[segment]).expect(0).says(&["no whole batch"]);
}

#[test]
fn records_are_decompressed_and_cannot_drive_a_terminal() {
    let mut site = Site::new(1);
    let batch = Batch::of([&b"a\x1b[2J\xc2\x9b\nb"[..], b"\xff\x00"]).compressed(Codec::Zstd);
    site.broker.connect().produce(&site.topic, 0, &batch).unwrap();
    site.broker.stop();
    let segment = site.segment(0, 0);

    let values = shown("inspect --records", &segment, "record", &["value", "value_base64"]);

    assert_eq!(values, json!([["a\u{1b}[2J\u{9b}\nb", null], [null, "/wA="]]));
    for arguments in ["inspect --records", "inspect --records --json"] {
        let printed = run(arguments, &[&segment]).says(&["zstd"]).stdout;
        assert!(printed.chars().all(|c| c == '\n' || !c.is_control()), "{printed:?}");
    }
}

#[test]
fn a_journal_shows_its_frames_and_entries_around_damage() {
    let mut site = Site::new(1);
    site.append(0, 0..4, 100);
    site.broker.kill();
    let (journal, at) = site.find("journal", 0, 2);
    flip(&journal, at);

    let (mut appends, mut damage) = (Vec::new(), 0);
    for file in snapshot(&site.path("journal")).keys() {
        appends.extend(
            shown("inspect", file, "append", &["first_offset"]).as_array().unwrap().clone(),
        );
        damage += shown("inspect", file, "damage", &[]).as_array().unwrap().len();
    }

    appends.sort_by_key(|fields| fields[0].as_i64());
    assert_eq!((Value::from(appends), damage), (json!([[0], [1], [3]]), 1));
}

#[test]
fn indexes_and_documents_are_shown_even_if_damaged() {
    let mut site = Site::new(1);
    site.append(0, 0..4, LARGE);
    site.broker.stop();
    let (index, metadata) = (site.segment(0, 0).with_extension("index"), site.path("metadata"));
    flip(&index, 40);
    edit(&metadata, |bytes| bytes[20] = if bytes[20] == b'0' { b'1' } else { b'0' });

    assert_eq!(shown("inspect", &index, "entry", &["offset"]), json!([[1], [3]]));
    assert_eq!(
        shown("inspect", &metadata, "damage", &["detail"]),
        json!([["its checksum does not match"]])
    );
    assert_eq!(
        shown("inspect", &metadata, "topic", &["settings"]),
        json!([[{"segment.bytes": "1048576"}]])
    );
    assert_eq!(
        shown("inspect", &site.path("partitions.state"), "partition", &["end_offset"]),
        json!([[4]])
    );
    run("inspect", &[site.path("corelog.id")]).expect(0).says(&["cluster_id="]);
    run("inspect", &[site.path("corelog.pid")]).expect(1).says(&["give a data directory"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut site = Site::new(1);
    site.append(0, 0..4, LARGE);
    site.broker.stop();
    let mut command = corelog();
    command.args(["inspect", "--records"]).arg(site.segment(0, 0));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
