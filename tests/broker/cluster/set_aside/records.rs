//! Each missing record is recovered once, unchanged and in order, unless it has been deleted.

use std::fs;

use serde_json::json;

use super::{Rewound, keyed, recover, total};
use crate::support::{Batch, Codec, Record, Topic};

#[test]
fn records_are_recovered_as_they_were_and_once_however_often_it_is_run() {
    let mut it = Rewound::start(&[]);
    assert!(recover(&it.cluster, 1, 1, "").1.contains("Nothing is set aside"));
    let duplicate = Record::new("duplicate");
    it.produce(std::slice::from_ref(&duplicate));
    let old = it.snapshot();
    let headers = vec![("a".into(), Some("1".into())), ("a".into(), None)];
    let full = Record { headers, timestamp: 1234, ..keyed("key", "full") };
    let large = Record::new(vec![b'x'; 2 << 20]);
    let lost = [
        duplicate.clone(),
        duplicate.clone(),
        full,
        Record { value: None, ..keyed("", "") },
        large,
    ];
    it.cluster.produce(1, &it.topic, 0, &Batch::new(&lost).compressed(Codec::Zstd));
    let tail = it.tail(1);
    let later = it.rewind(&old);
    // The cluster goes on, and a run that was interrupted has stored the first record.
    let since = Record::new("since");
    it.produce(&[since.clone(), duplicate.clone()]);
    let file = it.place(&tail);

    let foreseen = it.recover("--dry-run");
    assert_eq!(["missing", "present", "recovered"].map(|it| total(&foreseen, it)), [4, 1, 0]);
    assert!(file.exists() && it.client().end_offset(&it.topic, 0) == 3);
    let (succeeded, report) = recover(&it.cluster, 1, 1, "");
    assert!(succeeded && report.contains("Recovered 4 records. They have new offsets"), "{report}");
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 0);

    // Other nodes hold the same records.
    it.place(&tail);
    later.copy_to(&it.aside("1"));
    let again = it.recover("");
    assert_eq!(["present", "recovered"].map(|it| total(&again, it)), [10, 0]);
    assert_eq!(again["deletable"], json!([it.aside("1")]));
    assert!(it.client().read_all(&it.topic, 0) == [&[duplicate, since], &lost[..]].concat());
    it.recover("--discard --yes");
    assert!(!it.aside("1").exists());
}

#[test]
fn a_topic_with_log_append_time_gets_each_once() {
    let mut it = Rewound::start(&[("message.timestamp.type", "LogAppendTime")]);
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    it.rewind(&old).copy_to(&it.aside("1"));

    assert_eq!([0; 2].map(|_| total(&it.recover(""), "recovered")), [1, 0]);
    assert_eq!(it.values(), ["lost"]);
}

#[test]
fn more_records_than_are_compared_at_a_time_keep_their_order() {
    let mut it = Rewound::start(&[("segment.bytes", "1048576")]);
    let records = Vec::from_iter((0..230_000).map(|number| Record::new(number.to_string())));
    it.produce(&records[..10_000]);
    let old = it.snapshot();
    records[10_000..].chunks(10_000).for_each(|some| it.produce(some));
    it.rewind(&old).copy_to(&it.aside("1"));
    records[10_000..220_000].chunks(10_000).for_each(|some| it.produce(some));

    assert_eq!(total(&it.recover(""), "recovered"), 10_000);
    assert!(it.client().read_all(&it.topic, 0) == records);
}

#[test]
fn records_that_the_cluster_has_deleted_stay_deleted() {
    let mut it = Rewound::start(&[]);
    ["deleted", "shared"].iter().for_each(|value| it.produce(&[Record::new(value)]));
    let old = it.snapshot();
    it.produce(&[Record::new("lost")]);
    let tail = it.tail(2);
    it.rewind(&old).copy_to(&it.aside("1"));
    it.client().trim(&it.topic, 0, 1).unwrap();

    assert!(it.refusal("--discard --yes").contains("it is kept") && it.aside("1").exists());
    assert_eq!(total(&it.recover(""), "recovered"), 1);
    assert_eq!(it.values(), ["shared", "lost"]);

    it.client().trim(&it.topic, 0, 3).unwrap();
    assert!(it.refusal("").contains("may have deleted 3 records"));
    assert_eq!(it.values(), [""; 0]);

    // Another topic by the same name gets nothing of the old one.
    fs::remove_dir_all(it.aside("1")).unwrap();
    it.topic.id = Topic::unused().id;
    let file = it.place(&tail);
    assert!(it.refusal("").contains("no longer has the topic"));
    assert!(it.refusal("--discard").contains("add --yes") && file.exists());
    assert_eq!(it.recover("--discard --yes")["deleted"], json!([file]));
    assert!(!file.exists() && it.client().end_offset(&it.topic, 0) == 3);
}
