//! What `verify` takes for damage, and what it does not.

use std::fs;

use serde_json::json;

use super::{ENDINGS, LARGE, Site, edit, flip, run, snapshot, text};
use crate::support::{Batch, Record, Serve, scratch_dir, wait_until};

#[test]
fn whole_files_pass_and_stay_as_they_are_after_a_stop_and_after_a_kill() {
    for end in ENDINGS {
        let mut site = Site::new(3);
        site.append(0, 0..10, LARGE);
        site.append(0, 10..20, 100);
        site.append(1, 0..5, 100);
        assert_eq!(site.broker.connect().trim(&site.topic, 0, 8), Ok(8));
        end(&mut site.broker);
        fs::write(site.segment(0, 7).with_file_name("compacting.tmp"), "half a segment").unwrap();
        let before = snapshot(&site.path(""));

        let verdict = site.run("verify --json").expect(0).json();

        assert_eq!(
            (&verdict["damaged"], &verdict["checked"]["records"]),
            (&json!(false), &json!(18))
        );
        assert!(verdict["findings"].as_array().unwrap().iter().all(|f| f["severity"] == "note"));
        assert!(snapshot(&site.path("")) == before);
    }
}

#[test]
fn a_compacted_log_passes_and_keeps_its_records_when_its_states_are_rebuilt() {
    let broker = Serve::new().args(&["--set", "log.cleaner.backoff.ms=20"]).start();
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "1048576"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = broker.connect().create_topic_with(1, &settings);
    for offset in 0..15 {
        let key = if offset == 3 { "kept" } else { "replaced" };
        let value = format!("/0/{offset}>{}", ".".repeat(LARGE));
        let record = Record { key: Some(key.into()), ..Record::new(value) };
        broker.connect().produce(&topic, 0, &Batch::new(&[record])).unwrap();
    }
    let mut site = Site { broker, topic };
    wait_until("the sealed segments to be compacted", || site.offsets(0) == [3, 13, 14]);
    site.broker.kill();

    site.run("verify").expect(0).says(&["3 records"]);
    for name in ["partitions.state", "partitions.state.copy"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    site.repair_and_start();

    assert_eq!((site.offsets(0), site.end(0)), (vec![3, 13, 14], 15));
}

#[test]
fn all_damage_is_reported_with_its_file_and_offsets() {
    for end in ENDINGS {
        let mut site = Site::new(2);
        site.append(0, 0..24, LARGE);
        site.append(1, 0..9, LARGE);
        end(&mut site.broker);
        let (corrupted, missing, short) =
            (site.corrupt(0, 2), site.segment(0, 7), site.segment(1, 0));
        let active = site.corrupt(0, 22);
        site.corrupt(0, 5);
        fs::remove_file(&missing).unwrap();
        edit(&short, |bytes| bytes.truncate(5 * LARGE + LARGE / 2));

        site.run("verify").expect(1).says(&[text(&corrupted), "offsets 2 to 2", "4 damaged files"]);
        let verdict = site.run("verify --json").expect(1).json();

        let findings = verdict["findings"].as_array().unwrap().iter();
        let found: Vec<_> = (findings.filter(|f| f["severity"] == "damaged"))
            .map(|f| json!([f["path"], f["offsets"]["first"], f["offsets"]["last"]]))
            .collect();
        let expected = [
            (&corrupted, 2, 2),
            (&corrupted, 5, 5),
            (&missing, 7, 13),
            (&active, 22, 22),
            (&short, 5, 6),
        ];
        assert_eq!(found, expected.map(|place| json!(place)));
    }
}

#[test]
fn a_torn_last_frame_is_not_damage() {
    let mut site = Site::new(1);
    site.append(0, 0..3, 100);
    site.broker.kill();
    let (journal, at) = site.find("journal", 0, 2);
    edit(&journal, |bytes| bytes[at..].fill(0));
    // The empty frame of an idle journal may have started another file.
    let files = snapshot(&site.path("journal"));
    let generation = |path| files[path].get(16..24);
    let journals = files.keys().filter(|path| path.extension() == journal.extension());
    let later = journals.filter(|path| generation(*path) > generation(&journal));
    later.for_each(|path| edit(path, |bytes| bytes.fill(0)));

    site.run("verify").expect(0).says(&["2 records", "did not stop cleanly"]);
}

#[test]
fn a_bad_index_is_reported_as_rebuildable_and_a_repair_removes_it() {
    let mut site = Site::new(1);
    site.append(0, 0..5, LARGE);
    site.broker.stop();
    let index = site.segment(0, 0).with_extension("index");
    flip(&index, 40);

    site.run("verify").expect(0).says(&["rebuildable", text(&index)]);
    site.run("repair --yes").expect(0);

    assert!(!index.exists());
    site.broker.start_again();
    assert_eq!(site.offsets(0), [0, 1, 2, 3, 4]);
}

#[test]
fn a_directory_in_use_is_refused() {
    let site = Site::new(1);
    let holder = format!("is in use by process {}", site.broker.process.pid());
    for command in ["verify", "repair --yes"] {
        site.run(command).expect(1).says(&[&holder]);
    }
}

#[test]
fn a_directory_that_is_not_a_brokers_is_refused() {
    let dir = scratch_dir();
    fs::write(dir.path().join("notes"), "mine").unwrap();
    for command in ["verify", "repair --yes"] {
        run(command, &[dir.path()]).expect(1).says(&["is not a corelog data directory"]);
        run(command, &[dir.path().join("absent")]).expect(1).says(&["does not exist"]);
        run(command, &[dir.path().join("notes")]).expect(1).says(&["is a file"]);
    }
    assert_eq!(snapshot(dir.path()).len(), 1);
}

#[test]
fn one_drive_of_several_is_checked_as_far_as_it_can_be() {
    for end in ENDINGS {
        let mut site = Site::on(&["a", "b"], 2);
        site.append(0, 0..2, LARGE);
        site.append(1, 0..3, LARGE);
        end(&mut site.broker);
        let (a, b) = (site.broker.serve.path("a"), site.broker.serve.path("b"));

        run("verify", &[&a]).expect(0).says(&["not checked", text(&b), "2 records"]);
        run("verify", &[&b]).expect(0).says(&["not checked", text(&a), "3 records"]);
        flip(&site.segment(1, 0), 1000);
        run("verify", &[&b]).expect(1).says(&[text(&site.segment(1, 0)), "offsets 0 to 0"]);
        run("repair --yes", &[&b]).expect(1).says(&[text(&a), "list it with the other"]);

        site.repair_and_start();
        assert_eq!((site.offsets(0), site.offsets(1)), (vec![0, 1], vec![1, 2]));
    }
}
