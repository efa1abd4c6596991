//! Repairing a journal with a frame that was durable and cannot be read.

use std::fs;

use super::{LARGE, Site, edit, flip, snapshot, text, without};

#[test]
fn the_records_before_and_after_a_corrupted_frame_are_kept() {
    let mut site = Site::new(1);
    let idle = site.broker.connect().create_topic(1);
    site.fill(&idle, 0, 0..2, 100);
    site.append(0, 0..9, 100);
    site.broker.kill();
    let (journal, at) = site.find("journal", 0, 4);
    flip(&journal, at);
    let refusal = site.broker.serve.refusal();
    assert!(refusal.contains(text(&journal)) && refusal.contains("corelog repair"), "{refusal}");
    let original = fs::read(&journal).unwrap();

    let printed = site.repair_and_start().says(&["offsets 4 to 4 are given up"]).stdout;

    assert!(!printed.contains("may have lost"), "{printed}");
    assert_eq!((site.offsets(0), site.end(0)), (without(0..9, &[4]), 9));
    site.fill(&idle, 0, 2..3, 100);
    assert_eq!(site.offsets_of(&idle, 0), [0, 1, 2]);
    assert!(snapshot(&site.path("repair.originals")).values().any(|kept| *kept == original));
}

#[test]
fn a_partition_with_a_later_state_loses_nothing() {
    let mut site = Site::new(2);
    // This keeps the journal's first file from being given up at the trim.
    site.append(1, 0..1, 100);
    site.append(0, 0..5, 100);
    assert_eq!(site.broker.connect().trim(&site.topic, 0, 1), Ok(1));
    site.append(0, 5..7, 100);
    site.broker.kill();
    let (journal, at) = first_append_of(&site, 0, 2);
    flip(&journal, at);

    let printed = site.repair_and_start().stdout;

    assert!(!printed.contains("given up"), "{printed}");
    assert_eq!(site.offsets(0), [1, 2, 3, 4, 5, 6]);
}

/// Where a small record is in the frame that appended it, which is the only batch there.
fn first_append_of(site: &Site, partition: i32, offset: i64) -> (std::path::PathBuf, usize) {
    let mark = format!("/{partition}/{offset}>");
    for (path, bytes) in snapshot(&site.path("journal")) {
        for (number, block) in bytes.chunks(4096).enumerate() {
            if let Some(at) = block[..250].windows(mark.len()).position(|w| w == mark.as_bytes()) {
                return (path, number * 4096 + at);
            }
        }
    }
    panic!("no frame has {mark}");
}

#[test]
fn records_that_reached_their_segment_are_kept_though_their_frames_are_gone() {
    let mut site = Site::new(2);
    // This keeps the journal's first file from being given up at the roll.
    site.append(1, 0..1, 100);
    site.append(0, 0..3, 100);
    site.append(0, 3..12, LARGE);
    site.append(0, 12..14, 100);
    site.broker.kill();
    // Every frame between the first three appends and the last two goes, and with them a roll.
    let kept = [0, 1, 2, 12, 13].map(|offset| first_append_of(&site, 0, offset));
    let files = snapshot(&site.path("journal"));
    let place =
        |(path, at): &(std::path::PathBuf, usize)| (files[path][16..24].to_vec(), at / 4096);
    for (path, bytes) in files.iter().filter(|(_, bytes)| bytes.starts_with(b"CLJF")) {
        let is_lost = |at: &usize| {
            let here = place(&(path.clone(), *at));
            place(&kept[2]) < here && here < place(&kept[3])
        };
        let lost: Vec<_> = (0..bytes.len()).step_by(4096).filter(is_lost).collect();
        edit(path, |bytes| lost.iter().for_each(|at| bytes[*at..at + 4096].fill(0)));
    }

    site.repair_and_start();

    // The end of the last large batch was only in the journal.
    assert_eq!((site.offsets(0), site.end(0)), (without(0..14, &[11]), 14));
}

#[test]
fn a_large_batch_after_the_damage_is_joined_from_its_segment_and_the_journal() {
    let mut site = Site::new(1);
    site.append(0, 0..3, LARGE);
    site.append(0, 3..6, 100);
    site.append(0, 6..7, LARGE);
    site.append(0, 7..9, 100);
    site.broker.kill();
    let (journal, at) = first_append_of(&site, 0, 4);
    flip(&journal, at);

    site.repair_and_start();

    assert_eq!((site.offsets(0), site.end(0)), (without(0..9, &[]), 9));
}

#[test]
fn a_partition_that_may_have_lost_its_last_records_is_named_and_skips_their_offsets() {
    let mut site = Site::new(2);
    site.append(0, 0..3, 100);
    site.append(1, 0..3, 100);
    site.broker.kill();
    let (journal, at) = site.find("journal", 0, 2);
    edit(&journal, |bytes| bytes[at / 4096 * 4096..][..4096].fill(0));

    let warning =
        format!("{}-0: it may have lost its last records, from offset 2 on", site.topic.name);
    site.repair_and_start().says(&[&warning]);

    site.append(0, 1_000_002..1_000_003, 100);
    assert_eq!(site.offsets(0), [0, 1, 1_000_002]);
    assert_eq!((site.offsets(1), site.end(1)), (vec![0, 1, 2], 3));
}

#[test]
fn without_any_journal_the_segments_are_kept() {
    let mut site = Site::new(1);
    site.append(0, 0..9, LARGE);
    site.broker.kill();
    fs::remove_dir_all(site.path("journal")).unwrap();

    site.repair_and_start().says(&["may have lost its last records, from offset 8 on"]);

    assert_eq!(site.offsets(0), without(0..8, &[]));
    assert!(site.end(0) > 9);
}

#[test]
fn records_in_segments_that_a_lost_journal_no_longer_leads_to_are_kept() {
    let mut site = Site::new(1);
    let topic = site.broker.connect().create_topic_with(1, &[("segment.bytes", "1048576")]);
    site.fill(&topic, 0, 0..5, 600_000);
    site.broker.kill();
    for entry in fs::read_dir(site.path("journal")).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
    }
    assert!(site.broker.serve.refusal().contains("is missing after a crash"));

    site.repair_and_start();

    assert_eq!(site.offsets_of(&topic, 0)[..4], [0, 1, 2, 3]);
}
