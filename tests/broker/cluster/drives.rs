//! A node with two drives, of which one is damaged or lost.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::slice;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use serde_json::{Value, json};

use super::damage::{fill, flip, wait_for_log};
use crate::support::requests::{CREATE_TOPICS, create_topics, new_topic};
use crate::support::{Batch, Cluster, Serve, Topic, corelog, wait_until};

/// Each replicated topic starts with this many bytes, in one record.
const BULK: usize = 200_000;

/// A cluster whose node 1 has two drives, and has been killed with records in both journals.
struct Site {
    cluster: Cluster,
    drives: [PathBuf; 2],
    /// For each drive, a topic of three replicas.
    topics: [Topic; 2],
    values: Vec<String>,
    /// Each topic's first segment. While it is open, no other file can get its inode.
    segments: [File; 2],
    /// A topic that only node 1 has, and its values.
    single: Option<(Topic, Vec<String>)>,
    replicated_before: f64,
}

impl Site {
    fn new(drive_of_single: Option<usize>) -> Site {
        let mut cluster = Cluster::plan(3, &[]);
        cluster.launch(cluster.serve(1).data_dirs(&["first", "second"]));
        (2..=3).for_each(|id| cluster.launch(cluster.serve(id)));
        (1..=3).for_each(|id| cluster.wait_until_ready(id));
        let drives: [PathBuf; 2] = cluster.node(1).serve.data_dirs.clone().try_into().unwrap();

        // The drives take new partitions in turns.
        let topics = [0; 2].map(|_| create_on(&cluster, &[2, 3, 1]));
        let single = drive_of_single.map(|drive| {
            (0..drive).for_each(|_| drop(create_on(&cluster, &[2, 3, 1])));
            create_on(&cluster, &[1])
        });
        let bulk = "x".repeat(BULK);
        for topic in topics.iter().chain(&single) {
            cluster.produce(2, topic, 0, &Batch::of([bulk.clone()]));
        }
        cluster.node_mut(1).stop();
        let segments = [0, 1].map(|at| File::open(segment(&drives[at], &topics[at])).unwrap());
        for (topic, drive) in single.iter().zip(drive_of_single) {
            assert!(segment(&drives[drive], topic).exists());
        }
        cluster.revive(1);

        let fill = |topic| [slice::from_ref(&bulk), &fill(&cluster, 2, topic, 1..10)[1..]].concat();
        let [values, _] = topics.each_ref().map(fill);
        let single = single.as_ref().map(|topic| (topic.clone(), fill(topic)));
        cluster.node_mut(1).kill();
        let replicated_before = replicated_bytes(&cluster);
        Site { cluster, drives, topics, values, segments, single, replicated_before }
    }

    fn damage_journal(&self, drive: usize) {
        let journals = fs::read_dir(self.drives[drive].join("journal")).unwrap();
        assert!(journals.filter_map(|file| flip(&file.unwrap().path(), "value 005")).count() > 0);
    }

    /// Leaves an empty mount point, and returns where the drive has gone.
    fn unmount(&self, drive: usize) -> PathBuf {
        let away = self.cluster.node(1).serve.path("away");
        fs::rename(&self.drives[drive], &away).unwrap();
        fs::create_dir(&self.drives[drive]).unwrap();
        away
    }

    fn adopt(&self, flags: &str) -> Result<String, String> {
        adopt(&self.cluster.node(1).serve.data_dirs, flags)
    }

    /// Starts node 1, and checks that it has every record, and has copied only `copied`.
    #[track_caller]
    fn assert_repaired(&mut self, copied: &[usize]) {
        self.cluster.revive(1);
        for (drive, topic) in self.topics.iter().enumerate() {
            self.cluster.wait_for_partition(1, topic, 0, |it| it.isr_nodes.len() == 3);
            assert_eq!(own_values(&self.cluster, topic, 10), self.values);
            if !copied.contains(&drive) {
                let now = fs::metadata(segment(&self.drives[drive], topic)).unwrap();
                assert_eq!(now.ino(), self.segments[drive].metadata().unwrap().ino());
            }
        }
        let sent = replicated_bytes(&self.cluster) - self.replicated_before;
        assert_eq!(sent as usize / BULK, copied.len(), "{sent} bytes were sent");
        assert_eq!(self.cluster.node(1).scrape().values("corelog_drive_failed", &[]), [0.0, 0.0]);
    }

    #[track_caller]
    fn assert_single_is_served(&self) {
        let (topic, values) = self.single.as_ref().unwrap();
        assert_eq!(&self.cluster.read_values(1, topic, 0), values);
    }

    /// Checks that the single replica's partition is offline, and gives it a leader.
    #[track_caller]
    fn force_single(&self) -> &Topic {
        let (topic, _) = self.single.as_ref().unwrap();
        self.cluster.wait_for_partition(1, topic, 0, |it| it.leader_id.0 == -1);
        self.cluster.node(1).stdout_of(&format!("cluster force-leader {} 0 --yes", topic.name));
        topic
    }

    /// The tools must find no damage in the repaired node, and must start again as any other.
    #[track_caller]
    fn assert_restarts(&mut self) {
        self.cluster.node_mut(1).stop();
        let dirs = &self.cluster.node(1).serve.data_dirs;
        let verified = corelog().arg("verify").args(dirs).output().unwrap();
        assert!(verified.status.success(), "{verified:?}");
        self.cluster.revive(1);
        for topic in &self.topics {
            assert_eq!(own_values(&self.cluster, topic, 10), self.values);
        }
    }
}

fn create_on(cluster: &Cluster, nodes: &[i32]) -> Topic {
    let (name, nodes) = (Topic::unused().name, nodes.iter().copied().map(BrokerId).collect());
    let assignment = CreatableReplicaAssignment::default().with_broker_ids(nodes);
    let topic =
        new_topic(&name, -1, &[]).with_replication_factor(-1).with_assignments(vec![assignment]);
    let created = cluster.node(1).connect().call(CREATE_TOPICS, &create_topics([topic])).topics;
    assert_eq!(created[0].error_code, 0, "{:?}", created[0].error_message);
    Topic { name, id: created[0].topic_id }
}

fn segment(drive: &Path, topic: &Topic) -> PathBuf {
    drive.join(format!("{}-0/{:020}.log", topic.name, 0))
}

fn replicated_bytes(cluster: &Cluster) -> f64 {
    (2..=3).map(|id| cluster.node(id).scrape().sum("corelog_replicated_bytes_total")).sum()
}

/// What node 1 has of the partition, once it has `count` records.
fn own_values(cluster: &Cluster, topic: &Topic, count: i64) -> Vec<String> {
    let mut client = cluster.node(1).connect();
    wait_until("the records", || client.fetch(topic, 0, 0).high_watermark == count);
    client.read_values(topic, 0)
}

/// The command's stdout, or its stderr if it fails.
fn adopt(dirs: &[PathBuf], flags: &str) -> Result<String, String> {
    let mut command = corelog();
    command.args(["cluster", "adopt-drive"]).args(flags.split_whitespace());
    dirs.iter().for_each(|dir| _ = command.arg("--data-dir").arg(dir));
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

#[test]
fn a_damaged_journal_costs_only_the_replicas_on_its_drive() {
    for (damaged, healthy) in [(0, 1), (1, 0)] {
        let mut site = Site::new(Some(healthy));
        site.damage_journal(damaged);

        site.assert_repaired(&[damaged]);

        site.assert_single_is_served();
        let aside = site.drives[damaged].join("set-aside/1");
        assert!(segment(&aside, &site.topics[damaged]).exists() && aside.join("journal").exists());
        assert!(!aside.join("quorum").exists() && !aside.join("metadata").exists());
        assert!(!site.drives[healthy].join("set-aside").exists());
        // The cluster has all that is in those files.
        let [a, b] = site.drives.each_ref().map(|dir| dir.display());
        let recover = format!("cluster recover --dry-run --data-dir {a} --data-dir {b}");
        let report = site.cluster.node(2).stdout_of(&recover);
        assert!(!report.contains("set-aside/1"), "{report}");
        site.assert_restarts();
    }
}

#[test]
fn damaged_state_files_or_a_damaged_identity_cost_only_the_replicas_on_their_drive() {
    let states = ["partitions.state", "partitions.state.copy"].as_slice();
    for (damaged, names) in [(1, states), (0, &["corelog.id"]), (1, &["corelog.id"])] {
        let mut site = Site::new(Some(1 - damaged));
        names.iter().for_each(|name| fs::write(site.drives[damaged].join(name), "?").unwrap());

        site.assert_repaired(&[damaged]);

        site.assert_single_is_served();
        site.assert_restarts();
    }
}

#[test]
fn a_damaged_drive_with_a_partition_s_only_copy_stays_as_it_is_until_that_is_not_needed() {
    let mut site = Site::new(Some(1));
    let single = site.single.as_ref().unwrap().0.name.clone();
    site.damage_journal(1);

    site.cluster.node_mut(1).start_again();
    wait_for_log(&site.cluster, 1, &format!("no other replica of {single}-0"));
    assert_eq!(site.cluster.node(1).scrape().values("corelog_drive_failed", &[]), [0.0, 1.0]);
    assert!(site.drives.iter().all(|dir| !dir.join("set-aside").exists()));
    assert_eq!(own_values(&site.cluster, &site.topics[0], 10), site.values);

    assert_eq!(site.cluster.node(2).connect().delete_topic(&single), None);
    site.cluster.node_mut(1).kill();
    site.assert_repaired(&[1]);
}

#[test]
fn damaged_metadata_is_rebuilt_and_nothing_is_copied() {
    let mut site = Site::new(Some(1));
    flip(&site.drives[0].join("metadata"), "drive").unwrap();

    // Without the metadata, an unmounted drive must not pass for a new one.
    let away = site.unmount(1);
    assert_has(&site.cluster.node(1).serve.refusal(), "corelog cluster adopt-drive");
    fs::rename(away, &site.drives[1]).unwrap();
    site.assert_repaired(&[]);

    site.assert_single_is_served();
    site.assert_restarts();
}

#[test]
fn a_topic_that_was_made_anew_does_not_get_the_old_one_s_files_from_rebuilt_metadata() {
    let mut site = Site::new(None);
    let (name, other) = (site.topics[1].name.clone(), site.cluster.node(2));
    site.cluster.wait_for_partition(2, &site.topics[1], 0, |it| it.isr_nodes.len() == 2);
    assert_eq!(other.connect().delete_topic(&name), None);
    let assignment =
        CreatableReplicaAssignment::default().with_broker_ids([2, 3, 1].map(BrokerId).into());
    let request =
        new_topic(&name, -1, &[]).with_replication_factor(-1).with_assignments(vec![assignment]);
    let created = other.connect().call(CREATE_TOPICS, &create_topics([request])).topics.remove(0);
    assert_eq!(created.error_code, 0, "{:?}", created.error_message);
    let topic = Topic { name, id: created.topic_id };
    let values = fill(&site.cluster, 2, &topic, 0..3);
    fs::remove_file(site.drives[0].join("metadata")).unwrap();

    site.cluster.revive(1);

    assert_eq!(own_values(&site.cluster, &topic, 3), values);
    assert!(segment(&site.drives[1].join("set-aside/1"), &topic).exists());
    let kept = fs::metadata(segment(&site.drives[0], &site.topics[0])).unwrap();
    assert_eq!(kept.ino(), site.segments[0].metadata().unwrap().ino());
}

#[test]
fn a_node_that_has_lost_its_membership_keeps_its_records() {
    let mut site = Site::new(None);
    flip(&site.drives[0].join("quorum/member"), "seat").unwrap();

    site.assert_repaired(&[]);

    assert!(site.drives[0].join("set-aside/1/quorum/member").exists());
    site.assert_restarts();
    // It votes again.
    site.cluster.node_mut(2).kill();
    create_on(&site.cluster, &[1]);
}

#[test]
fn an_empty_drive_stops_start_up_until_it_is_adopted() {
    let mut site = Site::new(Some(0));
    let (away, [first, second]) = (site.unmount(1), site.drives.clone());
    let refusal = |site: &Site| site.cluster.node(1).serve.refusal();
    let (a, b) = (first.display(), second.display());
    let command = format!("corelog cluster adopt-drive --data-dir {a} --data-dir {b}");
    assert_has(&refusal(&site), &command);

    assert_has(&site.adopt("--dry-run").unwrap(), "1 of 1");
    assert_has(&site.adopt("").unwrap_err(), "add --yes");
    assert_has(&adopt(&site.drives[..1], "--yes").unwrap_err(), "was not given");
    assert_has(&adopt(&site.drives[1..], "--yes").unwrap_err(), "give all its data directories");
    assert_has(&adopt(&[first, away.clone()], "--yes").unwrap_err(), "nothing to adopt");
    fs::write(second.join("notes"), "").unwrap();
    assert_has(&site.adopt("--yes").unwrap_err(), "is not empty");
    fs::remove_file(second.join("notes")).unwrap();
    assert_eq!(fs::read_dir(&second).unwrap().count(), 0);
    assert_has(&refusal(&site), &command);

    let outcome: Value = serde_json::from_str(&site.adopt("--yes --json").unwrap()).unwrap();
    let replicas = json!([{"topic": site.topics[1].name, "partition": 0, "fate": "copied_back"}]);
    assert_eq!(
        outcome,
        json!({"adopted": true, "directories": [second], "first_drive": false, "replicas": replicas})
    );
    site.assert_repaired(&[1]);
    site.assert_single_is_served();
    assert_has(&site.adopt("--yes").unwrap_err(), "stop it first");
    site.assert_restarts();

    // The old drive is out of date, be it beside its replacement or in its place.
    site.cluster.node_mut(1).stop();
    let serve = &site.cluster.node(1).serve;
    assert_has(&serve.clone().data_dirs(&["first", "second", "away"]).refusal(), "gone on without");
    assert_has(&serve.clone().data_dirs(&["first", "away"]).refusal(), "missing or empty");
}

#[test]
fn adoption_names_a_partition_that_had_no_other_copy_and_it_stays_offline_until_it_is_forced() {
    let mut site = Site::new(Some(1));
    site.unmount(1);
    // The replacement is mounted elsewhere.
    let serve = &mut site.cluster.node_mut(1).serve;
    *serve = serve.clone().data_dirs(&["first", "new"]);

    let report = site.adopt("--yes").unwrap();
    let single = &site.single.as_ref().unwrap().0.name;
    assert_has(&report, &format!("{single}-0 had no other copy: all its records are lost"));
    site.assert_repaired(&[1]);

    assert_eq!(site.cluster.read_values(1, site.force_single(), 0), [""; 0]);
}

#[test]
fn the_first_drive_is_adopted_and_the_second_keeps_its_records() {
    let mut site = Site::new(Some(1));
    site.unmount(0);
    let mut command = corelog();
    let output =
        command.args(["cluster", "recover", "--data-dir"]).arg(&site.drives[1]).output().unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8(output.stdout).unwrap(), "first drive; give it as --data-dir");
    assert_has(&site.cluster.node(1).serve.refusal(), "corelog cluster adopt-drive");

    assert_has(&site.adopt("--yes").unwrap(), "This was the first drive");
    site.assert_repaired(&[0]);

    let single = &site.single.as_ref().unwrap().0.name;
    wait_for_log(&site.cluster, 1, &format!("{single}-0 has no other replica in sync"));
    site.force_single();
    site.assert_single_is_served();
    site.assert_restarts();
    site.cluster.node_mut(1).stop();
    let with_old = site.cluster.node(1).serve.clone().data_dirs(&["away", "second"]);
    assert_has(&with_old.refusal(), "belongs to another broker");
}

#[test]
fn a_broker_on_its_own_cannot_adopt_a_drive() {
    let mut broker = Serve::new().data_dirs(&["first", "second"]).start();
    broker.stop();
    for dir in &broker.serve.data_dirs {
        let away = broker.serve.path("away");
        fs::rename(dir, &away).unwrap();

        let refusal = adopt(&broker.serve.data_dirs, "--yes").unwrap_err();

        assert_has(&refusal, "broker on its own");
        assert_has(&refusal, "restore a backup");
        assert!(!dir.exists() && !broker.serve.refusal().contains("adopt-drive"));
        fs::rename(&away, dir).unwrap();
    }
}

#[test]
fn a_repair_that_is_interrupted_is_finished_by_the_next_start() {
    let mut site = Site::new(Some(0));
    site.damage_journal(1);
    let (serve, drive) = (&site.cluster.node(1).serve, &site.drives[1]);

    // A file in the way stops it at its last step. The renames on that drive are then undone, up
    // to the middle of those that take the old files away.
    fs::write(drive.join("set-aside"), "").unwrap();
    assert_has(&serve.refusal(), "replace the files of");
    fs::remove_file(drive.join("set-aside")).unwrap();
    let staged = |name: &str| drive.join("replacement").join(name);
    for name in ["corelog.id", "partitions.state", "partitions.state.copy"] {
        fs::rename(drive.join(name), staged("new").join(name)).unwrap();
    }
    fs::create_dir(staged("drop")).unwrap();
    for entry in fs::read_dir(staged("old")).unwrap() {
        fs::write(staged("drop").join(entry.unwrap().file_name()), "").unwrap();
    }
    fs::rename(staged("old/journal"), drive.join("journal")).unwrap();

    let verified = corelog().arg("verify").args(&site.drives).output().unwrap();
    assert_has(&String::from_utf8_lossy(&verified.stderr), "cut short");
    assert_has(&serve.clone().data_dirs(&["first"]).refusal(), "mount and list them all");
    site.assert_repaired(&[1]);

    site.assert_single_is_served();
    let aside = site.drives[1].join("set-aside/1");
    assert!(segment(&aside, &site.topics[1]).exists() && aside.join("journal").exists());
    site.assert_restarts();
}

#[test]
fn an_adoption_that_is_interrupted_is_finished_by_the_next_start() {
    let mut site = Site::new(None);
    site.unmount(0);
    let (serve, [first, second]) = (&site.cluster.node(1).serve, &site.drives);
    (0..2).for_each(|_| drop(site.adopt("--yes").unwrap()));

    // It stops before it has committed anything.
    fs::write(second.join("replacement"), "").unwrap();
    assert_has(&serve.refusal(), "prepare new files in");
    assert!(first.join("replacement").exists() && !first.join("corelog.id").exists());
    fs::remove_file(second.join("replacement")).unwrap();

    // It stops with the first drive done. The second is then made to name the old one again.
    let old_identity = fs::read(second.join("corelog.id")).unwrap();
    fs::create_dir(second.join("stray-0")).unwrap();
    fs::write(second.join("set-aside"), "").unwrap();
    assert_has(&serve.refusal(), "replace the files of");
    fs::remove_file(second.join("set-aside")).unwrap();
    fs::rename(second.join("corelog.id"), second.join("replacement/new/corelog.id")).unwrap();
    fs::write(second.join("corelog.id"), old_identity).unwrap();
    assert_has(&site.adopt("--yes").unwrap_err(), "start the node");

    site.assert_repaired(&[0]);
    site.assert_restarts();
}

#[test]
fn setting_all_files_aside_is_finished_by_the_next_start_if_it_is_interrupted() {
    let mut site = Site::new(None);

    // The first drive has lost its part of the quorum, and the second is untouched.
    let pending = site.drives[0].join("set-aside/pending");
    fs::create_dir_all(&pending).unwrap();
    fs::rename(site.drives[0].join("quorum"), pending.join("quorum")).unwrap();
    site.assert_repaired(&[0, 1]);

    assert!(!pending.exists() && site.drives[0].join("set-aside/1/quorum/member").exists());
    assert!(site.drives.iter().all(|dir| dir.join("set-aside/1/journal").exists()));
}
