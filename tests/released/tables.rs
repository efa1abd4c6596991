//! Lookups by key, now and at earlier points.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::expected::{Expected, Partition, Record};
use crate::site::Site;

/// A key, the offset of its record, and its value.
type Row = (String, i64, Option<String>);

fn row(record: &Record) -> Row {
    (record.key.clone().unwrap(), record.offset, record.value.clone())
}

/// In the order of the keys.
fn present_rows(partition: &Partition) -> Vec<Row> {
    let latest: BTreeMap<_, _> = partition.committed().map(|it| (&it.key, it)).collect();
    latest.into_values().filter(|it| it.value.is_some()).map(row).collect()
}

#[track_caller]
fn assert_rows(site: &Site, line: &str, expected: &[Row]) {
    let parse = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| row[field].as_str().map(str::to_owned);
        (text("key").unwrap(), row["offset"].as_i64().unwrap(), text("value"))
    };
    let output = site.broker().stdout_of(&format!("{line} --json"));
    for (row, expected) in output.lines().map(parse).zip(expected) {
        assert_eq!(&row, expected, "{line:.40}");
    }
    assert_eq!(output.lines().count(), expected.len(), "{line:.40}");
}

pub fn check(site: &Site, expected: &Expected) {
    for name in ["table", "compacted"] {
        let rows = present_rows(&expected.topics[name].partitions[0]);
        assert_rows(site, &format!("scan {name}"), &rows);
        // Unlike a scan, a lookup relies on the stored filters.
        let keys = Vec::from_iter(rows.iter().map(|(key, ..)| key.as_str())).join(" ");
        assert_rows(site, &format!("get {name} {keys}"), &rows);
    }
    let refusal = site.broker().try_run("get compacted a --as-of 0").unwrap_err();
    assert!(refusal.contains("the earliest is"), "{refusal}");

    let table = &expected.topics["table"].partitions[0];
    for key in ["ada", "bo", "cy", "di", "ed"] {
        let versions = || table.committed().filter(|it| it.key.as_deref() == Some(key));
        assert_rows(site, &format!("history table {key}"), &Vec::from_iter(versions().map(row)));
        for version in versions() {
            let rows = Vec::from_iter(version.value.is_some().then(|| row(version)));
            assert_rows(site, &format!("scan table {key} --as-of {}", version.offset), &rows);
            // A point in time ends at the first marker, which is younger than every record.
            if key == "bo" {
                let time = version.timestamp;
                assert_rows(site, &format!("scan table {key} --as-of @{time}"), &rows);
            }
        }
    }
}
