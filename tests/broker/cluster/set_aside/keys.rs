//! Recovering a compacted topic never replaces a newer value, or brings back a deleted key.

use super::{Rewound, keyed, total};
use crate::support::transactions::{Generation, Transactor};
use crate::support::{Record, wait_until};

#[test]
fn a_key_that_the_cluster_has_written_since_keeps_that_value() {
    // The shorter side is held in memory, so each is made the shorter once.
    [0, 10].into_iter().for_each(recover_keys_after);
}

fn recover_keys_after(other_records: usize) {
    let mut it = Rewound::start(&[("cleanup.policy", "compact")]);
    it.produce(&[keyed("lost", "shared")]);
    let old = it.snapshot();
    let begun = keyed("begun", "begun 1");
    it.produce(&[begun.clone(), keyed("changed", "stale"), keyed("deleted", "stale")]);
    it.produce(&[keyed("lost", "lost 1"), keyed("begun", "begun 2"), keyed("lost", "lost 2")]);
    let tail = it.tail(1);
    it.rewind(&old);
    it.produce(&[keyed("changed", "fresh"), Record { value: None, ..keyed("deleted", "") }, begun]);
    (0..other_records).for_each(|_| it.produce(&[keyed("other", "other")]));
    it.place(&tail);

    let report = it.recover("");

    assert_eq!(["recovered", "present", "superseded"].map(|it| total(&report, it)), [3, 1, 2]);
    let records = it.client().read_all(&it.topic, 0);
    assert_eq!(
        Vec::from_iter(records[4 + other_records..].iter().map(Record::text)),
        ["lost 1", "begun 2", "lost 2"]
    );
}

#[test]
fn a_value_that_the_node_had_compacted_away_does_not_supersede_its_successor() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let at_once = |key, value| Record { timestamp: 1, ..keyed(key, value) };
    it.produce(&[at_once("cold", "cold")]);
    it.produce(&[at_once("key", "older")]);
    let old = it.snapshot();
    it.produce(&[at_once("key", "newer")]);
    wait_until("the older value to go", || {
        it.produce(&[keyed("filler", "filler")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        !it.values().contains(&"older".into())
    });
    let tail = it.tail(0);
    it.rewind(&old);
    let file = it.place(&tail);

    assert!(it.refusal("").contains("may have deleted 1 record, replaced") && file.exists());
    assert_eq!(total(&it.recover("--force"), "recovered"), 1);
    assert_eq!(it.values().last().unwrap(), "newer");
}

#[test]
fn a_key_whose_tombstone_the_node_has_removed_is_deleted_again() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ]);
    for key in ["certain", "rewritten", "kept", "unclear"] {
        it.produce(&[keyed(key, key)]);
    }
    let old = it.snapshot();
    for key in ["certain", "rewritten", "unclear"] {
        it.produce(&[Record { value: None, ..keyed(key, "") }]);
    }
    wait_until("the tombstones to go", || {
        it.produce(&[keyed("filler", "filler")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        !it.tail(0).batches.windows(7).any(|part| part == b"unclear")
    });
    it.rewind(&old).copy_to(&it.aside("1"));
    it.produce(&[keyed("rewritten", "since")]);
    let table = |it: &Rewound| {
        let (node, name) = (it.cluster.node(1), &it.topic.name);
        node.stdout_of(&format!("topic alter {name} --set corelog.table=true"));
        ["certain", "rewritten", "kept", "unclear"]
            .map(|key| node.stdout_of(&format!("scan {name}")).contains(key))
    };

    assert!(it.refusal("").contains("that this node has probably deleted"));
    assert_eq!(table(&it), [false, true, true, true]);
    it.recover("--force");
    assert_eq!(table(&it), [false, true, true, false]);
}

#[test]
fn a_key_is_not_superseded_by_an_open_transaction_or_by_a_record_from_before_it() {
    let mut it = Rewound::start(&[("cleanup.policy", "compact")]);
    let old = it.snapshot();
    let lost = keyed("key", "lost");
    it.produce(std::slice::from_ref(&lost));
    let tail = it.tail(0);
    it.rewind(&old);
    let file = it.place(&tail);
    let (client, topic) = (&mut it.client(), &it.topic);
    let mut open = Transactor::named(client, "open", Generation::First, 120_000);
    open.write(client, topic, 0, keyed("key", "aborted")).unwrap();

    assert!(it.refusal("").contains("still open in the cluster") && file.exists());

    Transactor::named(client, "open", Generation::First, 120_000);
    it.produce(&[Record { timestamp: lost.timestamp - 1, ..keyed("key", "recovered earlier") }]);
    assert!(it.refusal("").contains("add --force") && file.exists());
    it.recover("--force");
    assert_eq!(it.values(), ["recovered earlier", "lost"]);
}

#[test]
fn a_key_whose_tombstone_may_be_gone_is_recovered_only_by_force() {
    let mut it = Rewound::start(&[
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ]);
    let old = it.snapshot();
    it.produce(&[keyed("deleted", "stale")]);
    let tail = it.tail(0);
    it.rewind(&old);
    it.produce(&[Record { value: None, ..keyed("deleted", "") }]);
    wait_until("the tombstone to go", || {
        it.produce(&[keyed("kept", "kept")]);
        std::thread::sleep(std::time::Duration::from_millis(150));
        let batches = it.tail(0).batches;
        !batches.windows(7).any(|part| part == b"deleted")
    });
    let file = it.place(&tail);

    assert!(it.refusal("").contains("may have deleted 1 record"));
    assert!(file.exists() && !it.values().contains(&"stale".into()));
    assert_eq!(total(&it.recover("--force"), "recovered"), 1);
}
