//! Only the records of committed transactions are recovered.

use serde_json::json;

use super::{Rewound, total};
use crate::support::Record;
use crate::support::transactions::{Generation, Transactor};

#[test]
fn committed_transactions_are_recovered_whole_and_others_not_at_all() {
    let mut it = Rewound::start(&[]);
    let (client, topic) = (&mut it.client(), &it.topic.clone());
    let [mut straddling, mut other] =
        ["straddling", "other"].map(|id| Transactor::named(client, id, Generation::First, 120_000));
    straddling.run(client, topic, Record::new("aborted before"), false);
    straddling.write(client, topic, 0, Record::new("early")).unwrap();
    other.write(client, topic, 0, Record::new("aborted early")).unwrap();
    let (first, old) = (client.end_offset(topic, 0), it.snapshot());
    straddling.run(client, topic, Record::new("late"), true);
    other.run(client, topic, Record::new("aborted late"), false);
    other.run(client, topic, Record::new("committed"), true);
    it.produce(&[Record::new("plain")]);
    assert_eq!(it.values(), ["early", "late", "committed", "plain"]);
    other.write(client, topic, 0, Record::new("unfinished")).unwrap();
    let tail = it.tail(first);
    let later = it.rewind(&old);
    it.place(&tail);

    assert!(it.refusal("").contains("is still open in the cluster"));
    for id in ["straddling", "other"] {
        Transactor::named(&mut it.client(), id, Generation::First, 120_000);
    }
    assert_eq!(it.values(), [""; 0]);
    let report = it.recover("");
    assert_eq!(["recovered", "uncommitted"].map(|it| total(&report, it)), [4, 2]);

    later.copy_to(&it.aside("1"));
    let again = it.recover("");
    assert_eq!(["present", "recovered"].map(|it| total(&again, it)), [4, 0]);
    assert_eq!(again["internal_topics"], json!(["__transaction_state"]));
    assert_eq!(it.values(), ["early", "late", "committed", "plain"]);
}

#[test]
fn records_whose_transaction_the_cluster_has_committed_without_them_are_kept() {
    let mut it = Rewound::start(&[]);
    let (client, topic) = (&mut it.client(), &it.topic.clone());
    let mut transactor = Transactor::named(client, "late", Generation::First, 120_000);
    transactor.write(client, topic, 0, Record::new("early")).unwrap();
    let old = it.snapshot();
    transactor.write(client, topic, 0, Record::new("lost")).unwrap();
    let tail = it.tail(1);
    it.rewind(&old);
    transactor.end(&mut it.client(), true).unwrap();
    assert_eq!(it.values(), ["early"]);
    let file = it.place(&tail);

    assert!(it.refusal("").contains("add --force") && file.exists());
    it.recover("--force");
    assert_eq!(it.values(), ["early", "lost"]);
}
