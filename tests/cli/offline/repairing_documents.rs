//! Repairing the state files, the metadata and the identity.

use std::fs;

use super::{ENDINGS, LARGE, Site, flip, snapshot, text, without};
use crate::Cli;
use crate::support::{Batch, Topic};

const STATE_FILES: [&str; 2] = ["partitions.state", "partitions.state.copy"];

#[test]
fn a_damaged_state_file_is_rebuilt_from_its_other_copy() {
    for (end, name) in ENDINGS.into_iter().zip(STATE_FILES) {
        let mut site = Site::new(1);
        site.append(0, 0..3, 100);
        end(&mut site.broker);
        flip(&site.path(name), 32);

        site.repair_and_start().says(&[text(&site.path(name)), "nothing is given up"]);

        assert_eq!(site.offsets(0), [0, 1, 2]);
    }
}

#[test]
fn both_state_files_are_rebuilt_from_the_segments_and_the_journal() {
    for end in ENDINGS {
        let mut site = Site::new(3);
        site.append(0, 0..16, LARGE);
        assert_eq!(site.broker.connect().trim(&site.topic, 0, 7), Ok(7));
        site.broker.restart();
        site.append(1, 0..9, LARGE);
        site.append(2, 0..3, 100);
        end(&mut site.broker);
        flip(&site.path(STATE_FILES[0]), 32);
        fs::remove_file(site.path(STATE_FILES[1])).unwrap();
        site.corrupt(0, 9);
        assert!(site.broker.serve.refusal().contains("corelog verify"));

        site.repair_and_start().says(&["idempotent producers", "offsets 9 to 9 are given up"]);

        for (partition, end) in [(0, 16), (1, 9), (2, 3)] {
            site.append(partition, end..end + 1, 100);
        }
        assert_eq!(site.offsets(0), without(7..17, &[9]));
        assert_eq!((site.offsets(1), site.offsets(2)), (without(0..10, &[]), vec![0, 1, 2, 3]));
    }
}

#[test]
fn damaged_metadata_stops_start_up_and_changes_no_file() {
    for end in ENDINGS {
        let mut site = Site::new(1);
        site.append(0, 0..2, LARGE);
        end(&mut site.broker);
        flip(&site.path("metadata"), 60);
        let before = snapshot(&site.path(""));

        let refusal = site.broker.serve.refusal();

        assert!(refusal.contains(text(&site.path("metadata"))), "{refusal}");
        assert!(refusal.contains("`corelog verify` and `corelog repair`"), "{refusal}");
        assert!(snapshot(&site.path("")) == before);
    }
}

#[test]
fn metadata_is_rebuilt_with_the_topics_their_ids_and_the_groups() {
    for end in ENDINGS {
        let mut site = Site::on(&["a", "b"], 2);
        let cli = Cli(site.broker.address());
        let other = site.broker.connect().create_topic_with(2, &[("segment.bytes", "1048576")]);
        for (topic, partition) in [(&site.topic, 0), (&site.topic, 1), (&other, 0), (&other, 1)] {
            site.fill(topic, partition, 0..2, LARGE);
        }
        cli.run(&format!("group reset readers --to 1 --topic {}", other.name));
        let producer = site.broker.connect().new_producer_id();
        site.broker.restart();
        site.append(0, 2..4, 100);
        site.fill(&other, 0, 2..3, 100);
        end(&mut site.broker);
        flip(&site.path("metadata"), 60);

        site.repair_and_start().says(&["retention.ms=-1"]);

        assert_eq!((site.offsets(0), site.offsets(1)), (vec![0, 1, 2, 3], vec![0, 1]));
        assert_eq!(site.offsets_of(&other, 0), [0, 1, 2]);
        assert_eq!(site.broker.connect().describe(&other.name).topic_id, other.id);
        assert_eq!(site.broker.connect().own_settings(&other), ["retention.ms=-1"]);
        assert!(site.broker.connect().new_producer_id() > producer + 1_000_000);
        assert_eq!(cli.json("group describe readers")[0]["lag"], 3);
    }
}

#[test]
fn records_that_only_the_journal_has_are_kept_under_a_new_name() {
    let mut site = Site::new(1);
    site.append(0, 0..3, 100);
    site.broker.kill();
    fs::remove_file(site.path("metadata")).unwrap();
    let name = format!("recovered-{}", site.topic.id.simple());

    site.repair_and_start().says(&[&name]);

    assert_eq!(site.offsets_of(&Topic { name, id: site.topic.id }, 0), [0, 1, 2]);
}

#[test]
fn metadata_is_not_rebuilt_if_journaled_records_could_go_to_the_wrong_topic() {
    let mut site = Site::new(1);
    let (other, same) = (site.broker.connect().create_topic(1), Batch::filler(4096 * 40));
    for topic in [&site.topic, &other] {
        site.broker.connect().produce(topic, 0, &same).unwrap();
    }
    site.broker.restart();
    site.append(0, 1..2, 100);
    site.fill(&other, 0, 1..2, 100);
    site.broker.kill();
    flip(&site.path("metadata"), 60);
    let before = snapshot(&site.path(""));

    site.run("repair --yes").expect(1).says(&["cannot be rebuilt", &site.topic.name, &other.name]);

    assert!(snapshot(&site.path("")) == before);
}

#[test]
fn an_identity_is_rebuilt_from_the_other_drive_or_with_a_new_cluster_id() {
    for (damaged, remark) in [
        (&["a"][..], "nothing is given up"),
        (&["b"], "nothing is given up"),
        (&["a", "b"], "new cluster id"),
    ] {
        let mut site = Site::on(&["a", "b"], 2);
        (0..2).for_each(|partition| site.append(partition, 0..2, 100));
        site.broker.kill();
        damaged.iter().for_each(|dir| flip(&site.broker.serve.path(dir).join("corelog.id"), 40));

        site.repair_and_start().says(&[remark]);

        assert_eq!((site.offsets(0), site.offsets(1)), (vec![0, 1], vec![0, 1]));
    }
}

#[test]
fn the_segments_alone_are_enough() {
    let mut site = Site::new(2);
    site.append(0, 0..9, LARGE);
    site.append(1, 0..2, 100);
    site.broker.stop();
    fs::remove_dir_all(site.path("journal")).unwrap();
    for name in ["corelog.id", "metadata"].iter().chain(&STATE_FILES) {
        fs::write(site.path(name), "").unwrap();
    }

    site.repair_and_start().says(&["gets a new id"]);

    site.topic.id = site.broker.connect().describe(&site.topic.name).topic_id;
    site.append(1, 2..3, 100);
    assert_eq!((site.offsets(0), site.offsets(1)), (without(0..9, &[]), vec![0, 1, 2]));
}
