//! Repairing damaged batches, and the care that every repair takes.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{ENDINGS, LARGE, Site, edit, snapshot, text, without};
use crate::support::{Batch, corelog, wait_until};

#[test]
fn only_the_damaged_records_go_and_the_originals_are_kept() {
    for end in ENDINGS {
        let mut site = Site::new(2);
        site.append(0, 0..24, LARGE);
        site.append(0, 24..27, 100);
        site.append(1, 0..3, 100);
        end(&mut site.broker);
        let (corrupted, _) = (site.corrupt(0, 2), site.corrupt(0, 22));
        fs::remove_file(site.segment(0, 7)).unwrap();
        let original = fs::read(&corrupted).unwrap();

        site.repair_and_start()
            .says(&["offsets 2 to 2 are given up", "offsets 7 to 13 are given up"]);

        site.append(0, 27..28, 100);
        assert_eq!(site.offsets(0), without(0..28, &[2, 7, 8, 9, 10, 11, 12, 13, 22]));
        assert_eq!(site.offsets(1), [0, 1, 2]);
        let kept =
            site.path("repair.originals/1").join(corrupted.strip_prefix(site.path("")).unwrap());
        assert!(fs::read(kept).unwrap() == original);
        end(&mut site.broker);
        site.run("verify").expect(0);
    }
}

#[test]
fn the_offsets_of_a_lost_last_batch_are_not_issued_again_and_producers_go_on() {
    let mut site = Site::new(1);
    let producer = site.broker.connect().new_producer_id();
    let batch = |sequence| Batch::of([format!("/0/{sequence}>")]).sequenced(producer, 0, sequence);
    let send =
        |site: &Site, sequence| site.broker.connect().produce(&site.topic, 0, &batch(sequence));
    assert_eq!([send(&site, 0), send(&site, 1)], [Ok(0), Ok(1)]);
    site.broker.stop();
    edit(&site.segment(0, 0), |bytes| bytes.truncate(bytes.len() - 3));

    site.repair_and_start();

    assert_eq!([send(&site, 0), send(&site, 2)], [Ok(0), Ok(2)]);
    assert_eq!(site.offsets(0), [0, 2]);
}

#[test]
fn nothing_changes_without_consent() {
    let mut site = Site::new(1);
    site.append(0, 0..3, LARGE);
    site.broker.kill();
    let corrupted = site.corrupt(0, 1);
    let before = snapshot(&site.path(""));

    site.run("repair").expect(1).says(&["offsets 1 to 1 are given up", "--yes"]);
    let plan = site.run("repair --dry-run --yes --json").expect(0).json();

    assert_eq!(plan["repaired"], false);
    assert_eq!(plan["steps"][0]["path"], text(&corrupted));
    assert_eq!(plan["steps"][0]["lost"], json!({"first": 1, "last": 1}));
    assert!(snapshot(&site.path("")) == before);
}

#[test]
fn on_a_terminal_it_asks() {
    let mut site = Site::new(1);
    site.append(0, 0..3, 100);
    site.broker.stop();
    site.corrupt(0, 1);
    for (answer, code) in [("\n", 1), ("y\n", 0)] {
        let mut command = Command::new("script");
        command.args(["-qec", "\"$BINARY\" repair \"$DATA\"", "/dev/null"]);
        command.env("BINARY", corelog().get_program()).env("DATA", site.path(""));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(answer.as_bytes()).unwrap();

        let output = child.wait_with_output().unwrap();

        assert!(String::from_utf8_lossy(&output.stdout).contains("Repair as shown? [y/N]"));
        assert_eq!(output.status.code(), Some(code));
        site.run("verify").expect(code);
    }
}

#[test]
fn a_repair_that_is_killed_at_any_stage_is_finished_by_the_next() {
    let stages = ["repair.staging", "repair.staging/drop", "repair.pending", "repair.originals"];
    for stage in stages {
        let mut site = Site::new(8);
        (0..8).for_each(|partition| site.append(partition, 0..3, LARGE));
        site.broker.kill();
        (0..7).for_each(|partition| drop(site.corrupt(partition, 1)));
        let original = fs::read(site.segment(3, 0)).unwrap();

        let mut command = corelog();
        command.args(["repair", "--yes"]).arg(site.path("")).stdout(Stdio::null());
        let mut child = command.spawn().unwrap();
        while !site.path(stage).exists() && child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        child.kill().unwrap();
        wait_until("the repair to end", || child.try_wait().unwrap().is_some());
        if site.path("repair.pending").exists() {
            assert!(site.broker.serve.refusal().contains("run `corelog repair` to finish it"));
            site.run("repair").expect(1).says(&["--yes"]);
        }
        site.run("repair --yes").expect(0);

        site.run("verify").expect(0);
        assert!(snapshot(&site.path("repair.originals/1")).values().any(|kept| *kept == original));
        site.broker.start_again();
        (0..7).for_each(|partition| assert_eq!(site.offsets(partition), [0, 2], "{stage}"));
        assert_eq!(site.offsets(7), [0, 1, 2]);
    }
}
